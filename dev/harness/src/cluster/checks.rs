//! What must hold after any fault.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use quorate_api::{ClusterStatus, Phase};

use super::{Cluster, Platform};
use crate::{Ledger, Login, eventually};

impl<P: Platform> Cluster<'_, P> {
    /// Waits until the cluster is Ready with the same rows on every member and only its primary is
    /// writable, then checks that no acknowledged row is missing.
    pub fn verify(&self, ledger: &Ledger) -> Result<ClusterStatus> {
        let status = self.settle()?;
        self.verify_rows(ledger)?;
        Ok(status)
    }

    /// Writes some rows, and returns their ledger.
    pub fn write_some(&self) -> Result<Ledger> {
        self.writer(1)?.finish()
    }

    /// Waits until the cluster takes no writes and says that it waits for each of `members`.
    pub fn wait_until_unavailable_for(&self, members: &[&str]) -> Result<ClusterStatus> {
        self.wait_until(&format!("it to say that it waits for {members:?}"), |status| {
            status.phase == Phase::Unavailable
                && members.iter().all(|member| status.message.contains(member))
        })
    }

    /// Checks that the primary has every acknowledged row.
    pub fn verify_rows(&self, ledger: &Ledger) -> Result<()> {
        ensure!(!ledger.is_empty(), "nothing was acknowledged, so nothing can be checked");
        let lost = ledger.missing_from(&self.read_write()?.connect()?.rows()?);
        ensure!(lost.is_empty(), "{} acknowledged rows are lost: {lost:?}", lost.len());
        Ok(())
    }

    /// Waits until the cluster is Ready with the same rows on every member and only its primary is
    /// writable. Nothing may be writing.
    pub fn settle(&self) -> Result<ClusterStatus> {
        // A status can be older than the fault, so the servers have to confirm it.
        let (status, writable) = eventually("a Ready cluster with equal data", || {
            let status = self.status()?;
            ensure!(status.phase == Phase::Ready, "it is {:?}: {}", status.phase, status.message);
            let writable = read_members(self.platform(), &status, &self.read_write()?)?;
            ensure!(!writable.is_empty(), "no member is writable");
            self.platform().check_routes(self, &status)?;
            ensure!(self.status()?.record == status.record, "the record is still changing");
            Ok((status, writable))
        })?;
        let primary = &status.primary;
        ensure!(
            writable == primary.as_slice(),
            "{writable:?} take writes, and the primary is {primary:?}"
        );
        Ok(status)
    }
}

/// Names the writable members, provided that all members have the same rows.
fn read_members(
    platform: &impl Platform,
    status: &ClusterStatus,
    login: &Login,
) -> Result<Vec<String>> {
    let mut contents = BTreeSet::new();
    let mut writable = Vec::new();
    for member in &status.members {
        let address = platform.reach(member.address.clone().context("a member has no address")?)?;
        let mut session = Login { address, ..login.clone() }.connect()?;
        contents.insert(session.rows()?);
        if session.is_writable()? {
            writable.push(member.name.clone());
        }
    }
    let sizes: Vec<_> = contents.iter().map(BTreeSet::len).collect();
    ensure!(contents.len() == 1, "the members differ, with {sizes:?} rows");
    Ok(writable)
}
