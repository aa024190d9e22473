//! One reconciler for each concern. `cluster` drives the others, except for `databases`.

mod backups;
pub(crate) mod cluster;
mod credentials;
pub(crate) mod databases;
mod ensemble;
mod members;
mod routes;
mod transfer;
mod volumes;
