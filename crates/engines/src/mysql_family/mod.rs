//! MySQL and MariaDB. They share a protocol, an option file and most SQL, but replicate differently.
//!
//! Each driver imports from [`shared`], and never from the other.

pub(crate) mod mariadb;
pub(crate) mod mysql;
pub(crate) mod shared;
