//! The conformance suite on MariaDB Galera, and what is particular to it.

#[path = "../conformance/mod.rs"]
#[allow(clippy::duplicate_mod, reason = "every engine runs these tests")]
mod conformance;
#[path = "../mysql_family/mod.rs"]
#[allow(clippy::duplicate_mod, reason = "MySQL and MariaDB both run these tests")]
mod family;
mod kubernetes;
mod recovery;
mod roles;
mod settings;
mod transfers;

use anyhow::Result;
use quorate_harness::{Cluster, Engine};

const ENGINE: Engine = Engine::MariaDb;
const EXAMPLE: &str = include_str!("../../../examples/mariadb.yaml");

/// How many full copies a member has begun to receive.
fn copies(shop: &Cluster, member: &str) -> Result<usize> {
    Ok(shop.platform().run(&["logs", member])?.matches("receiving a full copy").count())
}
