//! What the MySQL and MariaDB drivers have in common.

pub(crate) mod accounts;
pub(crate) mod check_tables;
pub(crate) mod comparison;
pub(crate) mod connection;
pub(crate) mod databases;
pub(crate) mod events;
pub(crate) mod full_disk;
pub(crate) mod maintenance;
pub(crate) mod options;
pub(crate) mod parameters;
pub(crate) mod privileges;
pub(crate) mod programs;
pub(crate) mod storage_engines;
mod switchover;
pub(crate) mod time_zones;
pub(crate) mod values;
pub(crate) mod variables;
