//! The decisions for a primary and its replicas.

pub(crate) mod choice;
pub(crate) mod divergence;
pub(crate) mod members;
pub(crate) mod quarantine;
pub(crate) mod voters;
