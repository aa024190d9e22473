//! Inflicting each fault of a soak, and undoing it.

use std::thread;

use anyhow::{Result, bail};
use quorate_harness::kubernetes::Namespace;
use quorate_harness::{Cluster, Folder, Platform, Process};
use rustix::process::Signal;

use super::plan::{Blow, Kind, Spec};

/// A fault with its victim found. It says whether it struck: an earlier one may have taken the
/// victim away, or a command may be refused. An error is a fault that could not be undone.
pub type Aimed<'a> = Box<dyn FnOnce() -> Result<bool> + Send + 'a>;

/// The faults that differ between platforms.
pub trait Ground: Platform + Sync {
    const KINDS: &'static [Kind];
    const MOST_MEMBERS: u16;

    fn aim<'a>(&'a self, blow: Blow, member: &'a str) -> Result<Aimed<'a>>;
}

impl Ground for Folder {
    const KINDS: &'static [Kind] = Kind::LOCAL;
    const MOST_MEMBERS: u16 = 4;

    fn aim<'a>(&'a self, blow: Blow, _: &'a str) -> Result<Aimed<'a>> {
        let Kind::RestartOperator = blow.kind else { bail!("{:?} needs Kubernetes", blow.kind) };
        let operator = self.operator()?;
        Ok(Box::new(move || {
            operator.kill()?;
            operator.wait_for_exit()?;
            thread::sleep(blow.lasts / 2);
            self.run(&["up", "--detach"]).map(|_| true)
        }))
    }
}

impl Ground for Namespace<'_> {
    const KINDS: &'static [Kind] = Kind::KUBERNETES;
    /// One for each node.
    const MOST_MEMBERS: u16 = 3;

    fn aim<'a>(&'a self, blow: Blow, member: &'a str) -> Result<Aimed<'a>> {
        let (lab, node) = (self.test_cluster, self.node_of(member)?);
        Ok(Box::new(move || {
            match blow.kind {
                Kind::Partition => {
                    lab.isolate_node(&node)?;
                    thread::sleep(blow.lasts);
                    lab.heal_node(&node)?;
                }
                Kind::KillNode => {
                    lab.kill_node(&node)?;
                    thread::sleep(blow.lasts);
                    lab.boot_node(&node)?;
                }
                Kind::DeletePod => drop(self.kubectl(&format!("delete pod {member}"))?),
                Kind::RestartOperator => self.replace_operator()?,
                other => bail!("{other:?} is the same on both platforms"),
            }
            Ok(true)
        }))
    }
}

/// Whether the first of them got it.
fn signal(processes: &[Process], signal: Signal) -> bool {
    Vec::from_iter(processes.iter().map(|it| it.signal(signal).is_ok())).first() == Some(&true)
}

pub fn aim<'a, G: Ground>(
    cluster: &'a Cluster<G>,
    blow: Blow,
    member: &'a str,
    spec: Spec,
) -> Result<Aimed<'a>> {
    let server = cluster.server(member)?;
    let agent = server.parent()?;
    let kill = |victims: Vec<Process>| -> Aimed {
        Box::new(move || Ok(signal(&victims, Signal::STOP) & signal(&victims, Signal::KILL)))
    };
    let freeze = |agent: Option<Process>, server: Option<Process>| -> Aimed {
        Box::new(move || {
            let heads = Vec::from_iter(agent.into_iter().chain(server));
            let struck = signal(&heads, Signal::STOP);
            let all = [server.map(Process::family).unwrap_or_default(), heads].concat();
            signal(&all, Signal::STOP);
            thread::sleep(blow.lasts);
            signal(&all, Signal::CONT);
            Ok(struck)
        })
    };
    Ok(match blow.kind {
        Kind::KillServer => kill(vec![server]),
        Kind::KillAgent => kill(vec![agent]),
        Kind::KillBoth => kill(vec![agent, server]),
        Kind::FreezeServer => freeze(None, Some(server)),
        Kind::FreezeAgent => freeze(Some(agent), None),
        Kind::FreezeBoth => freeze(Some(agent), Some(server)),
        Kind::Switchover => Box::new(|| {
            // One that another fault breaks off has struck too.
            let before = cluster.events("SwitchoverStarted")?;
            let done = cluster.run("switchover", &[]).is_ok();
            Ok(done || cluster.events("SwitchoverStarted")? != before)
        }),
        Kind::ChangeSpec => Box::new(move || {
            cluster.edit(&[&spec.lines(cluster.platform().engine())]).map(|()| true)
        }),
        _ => cluster.platform().aim(blow, member)?,
    })
}
