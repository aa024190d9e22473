//! The planner's decisions and words, one situation at a time.

mod backups;
mod databases;
mod ensemble;
mod failover;
mod group;
mod keys;
mod operations;
mod protection;
mod quarantine;
mod resources;
mod rollout;
mod scene;
mod seats;
mod shards;
mod status;
mod words;
