//! The planner's decisions and words, one situation at a time.

mod backups;
mod databases;
mod failover;
mod group;
mod keys;
mod protection;
mod quarantine;
mod rollout;
mod scene;
mod seats;
mod shards;
mod words;
