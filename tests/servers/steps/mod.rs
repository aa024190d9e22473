//! What tests of several modules do alike.

pub mod archives;
pub mod drill;
pub mod keys;
pub mod kubernetes;
mod place;
mod quarantine;
mod rollout;

use std::env;
use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use quorate_harness::{Cluster, Engine, Folder};

use self::place::{CALM, Place};
pub use self::quarantine::{MARKER, expect_quarantine, saved, strand_a_row};
pub use self::rollout::expect_rollout;
use crate::BINARY;

pub fn in_folder(engine: Engine, story: impl FnOnce(&mut Folder) -> Result<()>) -> Result<()> {
    static MARIADB: LazyLock<Result<()>> =
        LazyLock::new(quorate_harness::programs::install_mariadb);
    let (_place, _calm) = (Place::take(), CALM.read());
    if let Some(Err(error)) = (engine == Engine::MariaDb).then(|| &*MARIADB) {
        ensure!(env::var_os("CI").is_none(), "there is no MariaDB: {error:#}");
        // Not `eprintln!`, which the test harness hides when a test passes.
        return Ok(writeln!(io::stderr(), "\nSKIPPED: there is no MariaDB: {error:#}")?);
    }
    Folder::with(Path::new(BINARY), engine, story)
}

/// Runs a story on a new cluster named shop, with these lines added to its spec.
pub fn with_shop(
    engine: Engine,
    spec: &[&str],
    story: impl FnOnce(&Folder, &Cluster) -> Result<()>,
) -> Result<()> {
    in_folder(engine, |folder| story(folder, &folder.create("shop", spec)?))
}

/// The agents' metrics are those of a cluster that is Ready.
pub fn agents_tell_of_one_leader(cluster: &Cluster) -> Result<()> {
    let members = cluster.status()?.members.len();
    for metric in ["quorate_member_up", "quorate_member_ready"] {
        assert_eq!(cluster.samples(metric)?, vec![1.0; members], "{metric}");
    }
    assert_eq!(cluster.samples("quorate_member_primary")?.iter().sum::<f64>(), 1.0);
    assert_eq!(cluster.samples("quorate_member_volume_free_bytes")?.len(), members);
    Ok(())
}
