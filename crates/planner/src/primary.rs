//! The steps that replicated clusters and groups share.

pub(crate) mod failover;
pub(crate) mod forecast;
pub(crate) mod origin;
pub(crate) mod progress;
pub(crate) mod rebuild;
pub(crate) mod report;
pub(crate) mod roles;
pub(crate) mod rollout;
pub(crate) mod stopping;
pub(crate) mod switchover;
