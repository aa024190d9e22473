//! Injecting each fault of a soak, and undoing it.

use std::thread;

use anyhow::{Result, bail};
use quorate_harness::kubernetes::Namespace;
use quorate_harness::{Cluster, Engine, Folder, Platform, Process, ROWS_TABLE};
use rustix::process::Signal;

use super::plan::{Fault, Kind, Spec};

/// A fault that is ready to inject. It says whether it took effect: an earlier fault may have ended its
/// process, or a command may be refused. An error is a fault that could not be undone.
pub type Injection<'a> = Box<dyn FnOnce() -> Result<bool> + Send + 'a>;

const LARGE_MEGABYTES: u32 = 30;

/// The faults that differ between platforms.
pub trait SoakPlatform: Platform + Sync {
    const KINDS: &'static [Kind];
    const MOST_MEMBERS: u16;

    fn prepare<'a>(&'a self, fault: Fault, member: &'a str) -> Result<Injection<'a>>;
}

impl SoakPlatform for Folder {
    const KINDS: &'static [Kind] = Kind::LOCAL;
    const MOST_MEMBERS: u16 = 4;

    fn prepare<'a>(&'a self, fault: Fault, _: &'a str) -> Result<Injection<'a>> {
        let Kind::RestartOperator = fault.kind else { bail!("{:?} needs Kubernetes", fault.kind) };
        let operator = self.operator()?;
        Ok(Box::new(move || {
            operator.kill()?;
            operator.wait_for_exit()?;
            thread::sleep(fault.lasts / 2);
            self.run(&["up", "--detach"]).map(|_| true)
        }))
    }
}

impl SoakPlatform for Namespace<'_> {
    const KINDS: &'static [Kind] = Kind::KUBERNETES;
    /// One member for each node.
    const MOST_MEMBERS: u16 = 3;

    fn prepare<'a>(&'a self, fault: Fault, member: &'a str) -> Result<Injection<'a>> {
        let (test_cluster, node) = (self.test_cluster, self.node_of(member)?);
        Ok(Box::new(move || {
            match fault.kind {
                Kind::Partition => {
                    test_cluster.isolate_node(&node)?;
                    thread::sleep(fault.lasts);
                    test_cluster.heal_node(&node)?;
                }
                Kind::KillNode => {
                    test_cluster.kill_node(&node)?;
                    thread::sleep(fault.lasts);
                    test_cluster.boot_node(&node)?;
                }
                Kind::DeletePod => drop(self.kubectl(&format!("delete pod {member}"))?),
                Kind::RestartOperator => self.replace_operator()?,
                other => bail!("{other:?} is the same on both platforms"),
            }
            Ok(true)
        }))
    }
}

/// Signals each process, and says whether the first got the signal.
fn signal(processes: &[Process], signal: Signal) -> bool {
    Vec::from_iter(processes.iter().map(|process| process.signal(signal).is_ok())).first()
        == Some(&true)
}

pub fn prepare<'a, P: SoakPlatform>(
    cluster: &'a Cluster<P>,
    fault: Fault,
    member: &'a str,
    spec: Spec,
) -> Result<Injection<'a>> {
    let server = cluster.server(member)?;
    let agent = server.parent()?;
    let kill = |victims: Vec<Process>| -> Injection {
        Box::new(move || Ok(signal(&victims, Signal::STOP) & signal(&victims, Signal::KILL)))
    };
    let freeze = |agent: Option<Process>, server: Option<Process>| -> Injection {
        Box::new(move || {
            let heads = Vec::from_iter(agent.into_iter().chain(server));
            let injected = signal(&heads, Signal::STOP);
            let all = [server.map(Process::family).unwrap_or_default(), heads].concat();
            signal(&all, Signal::STOP);
            thread::sleep(fault.lasts);
            signal(&all, Signal::CONT);
            Ok(injected)
        })
    };
    Ok(match fault.kind {
        Kind::KillServer => kill(vec![server]),
        Kind::KillAgent => kill(vec![agent]),
        Kind::KillBoth => kill(vec![agent, server]),
        Kind::FreezeServer => freeze(None, Some(server)),
        Kind::FreezeAgent => freeze(Some(agent), None),
        Kind::FreezeBoth => freeze(Some(agent), Some(server)),
        Kind::Switchover => Box::new(|| {
            // A switchover that another fault breaks off counts too.
            let before = cluster.events("SwitchoverStarted")?;
            let done = cluster.run("switchover", &[]).is_ok();
            Ok(done || cluster.events("SwitchoverStarted")? != before)
        }),
        Kind::ChangeSpec => Box::new(move || {
            cluster.edit(&[&spec.lines(cluster.platform().engine())]).map(|()| true)
        }),
        Kind::LagReplica if cluster.platform().engine() == Engine::Postgres => {
            freeze(Some(cluster.replay_process(member)?), None)
        }
        Kind::LagReplica => {
            let mut reader = cluster.direct(member)?.connect()?;
            Box::new(move || {
                let is_locked = reader.execute(&format!("LOCK TABLES {ROWS_TABLE} READ")).is_ok();
                thread::sleep(fault.lasts);
                Ok(is_locked)
            })
        }
        Kind::LargeTransaction => {
            let mut session = cluster.read_write()?.connect()?;
            session.remove_large_rows()?;
            Box::new(move || {
                // One that another fault breaks off counts too.
                session.add_rows_in_one_transaction(LARGE_MEGABYTES).ok();
                Ok(true)
            })
        }
        _ => cluster.platform().prepare(fault, member)?,
    })
}
