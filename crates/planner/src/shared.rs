//! What the planners of all kinds use. Nothing here calls the code of a kind.

pub(crate) mod agents;
pub(crate) mod canary;
pub(crate) mod certificate;
pub(crate) mod events;
pub(crate) mod facts;
pub(crate) mod forecast;
pub(crate) mod origin;
pub(crate) mod outcome;
pub(crate) mod platform_actions;
pub(crate) mod report;
pub(crate) mod requests;
pub(crate) mod routes;
pub(crate) mod trouble;
pub(crate) mod updates;
pub(crate) mod view;
pub(crate) mod wait;
pub(crate) mod warnings;
