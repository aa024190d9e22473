//! What every kind of cluster uses.

pub(crate) mod agents;
pub(crate) mod canary;
pub(crate) mod events;
pub(crate) mod facts;
pub(crate) mod platform_actions;
pub(crate) mod requests;
pub(crate) mod view;
pub(crate) mod wait;
