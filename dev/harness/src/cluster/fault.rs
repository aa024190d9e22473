//! What can happen to a member.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{Cluster, Platform};
use crate::{Engine, Process, ROWS_TABLE, Session, eventually};

/// A member that stays away until the outage is ended. A killed agent would be started again, so
/// the agent is always frozen.
#[must_use = "the member stays away until the outage is ended"]
pub struct Outage {
    /// The member's agent.
    pub agent: Process,
    /// The member's server at the start of the outage.
    pub server: Process,
}

impl Outage {
    /// Kills the server: its port refuses connections, and what it had not yet read is gone.
    pub fn kill_server(&self) -> Result<()> {
        // Frozen first, or its children would have time to tidy up.
        self.server.freeze_family()?;
        let family = self.server.family();
        family.iter().try_for_each(|process| process.kill())?;
        family.into_iter().try_for_each(Process::wait_for_exit)
    }

    /// Lets the member go on. If its server was killed, its agent starts another.
    pub fn end(self) -> Result<()> {
        // The server first: a dead one cannot be reaped while its agent is frozen.
        self.server.resume_family()?;
        self.agent.resume()
    }

    /// Brings the member back with nothing on its `volume`.
    pub fn end_with_wiped_disk(self, volume: &Path) -> Result<()> {
        self.kill_server()?;
        // The folder stays, or the platform would start the next agent by itself, too early.
        for entry in fs::read_dir(volume)? {
            let path = entry?.path();
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        self.agent.kill()
    }
}

impl<P: Platform> Cluster<'_, P> {
    /// Keeps a replica from applying new rows, for as long as the session that this gives lasts.
    pub fn block_applier(&self, replica: &str) -> Result<Session> {
        let mut session = self.direct(replica)?.connect()?;
        if self.platform().engine() == Engine::MySql {
            return session.execute(&format!("LOCK TABLES {ROWS_TABLE} READ")).map(|()| session);
        }
        // A standby takes the primary's exclusive locks too, and waits for its readers.
        let mut primary = self.read_write()?.connect()?;
        primary.execute("CREATE TABLE IF NOT EXISTS testbed.latch ()")?;
        eventually("the replica to have the table", || session.execute("TABLE testbed.latch"))?;
        session.execute("BEGIN; TABLE testbed.latch")?;
        primary.execute("TRUNCATE testbed.latch").map(|()| session)
    }

    /// The process that replays a PostgreSQL standby's WAL, on this machine.
    pub fn replay_process(&self, standby: &str) -> Result<Process> {
        let sql = "SELECT pid::bigint FROM pg_stat_activity WHERE backend_type = 'startup'";
        self.direct(standby)?.connect()?.value(sql).map(Process)
    }

    /// Freezes a member's agent, which leaves its server running unwatched.
    pub fn freeze_agent(&self, member: &str) -> Result<Outage> {
        let server = self.server(member)?;
        let agent = server.parent()?;
        agent.freeze()?;
        Ok(Outage { agent, server })
    }

    /// Freezes a member's agent and server.
    pub fn freeze(&self, member: &str) -> Result<Outage> {
        let outage = self.freeze_agent(member)?;
        outage.server.freeze_family()?;
        Ok(outage)
    }

    /// Kills a member's server, and keeps its agent from starting another.
    pub fn stop(&self, member: &str) -> Result<Outage> {
        let outage = self.freeze_agent(member)?;
        outage.kill_server()?;
        Ok(outage)
    }
}
