//! The faults of a drill. Each ends by itself, so none outlasts a drill that is killed.

use std::rc::Rc;
use std::time::{Duration, Instant};

use quorate_engines::Error;
use quorate_protocol::DrillFault;
use rustix::process::{Pid, Signal, kill_process};

use crate::agent::Agent;
use crate::orphans::parentage;

/// The exit code of a process that was killed.
const KILLED: i32 = 137;

pub(crate) fn arrange(agent: &Rc<Agent>, mishap: DrillFault) -> Result<(), Error> {
    if matches!(mishap, DrillFault::Freeze(length) if length > DrillFault::LONGEST_FREEZE) {
        return Err(Error::Run(format!(
            "a freeze may last {:?} at most",
            DrillFault::LONGEST_FREEZE
        )));
    }
    let server = |agent: &Agent| Pid::from_raw(agent.facts().life.as_ref()?.pid?.cast_signed());
    server(agent).ok_or_else(|| Error::Run("its server is not running".into()))?;
    let agent = agent.clone();
    tokio::task::spawn_local(async move {
        tokio::time::sleep(DrillFault::NOTICE).await;
        // Asked again, because the ID of one that has exited may be another process's by now.
        let Some(server) = server(&agent) else { return };
        tracing::warn!("a drill asks for this: {mishap:?}");
        match mishap {
            DrillFault::Crash => drop(kill_process(server, Signal::KILL)),
            // The first process of a container cannot signal itself.
            DrillFault::Loss => {
                kill_process(server, Signal::KILL).ok();
                std::process::exit(KILLED)
            }
            DrillFault::Freeze(length) => freeze(server, length),
        }
    });
    Ok(())
}

/// The agent has one thread, so it stands as still as the server.
fn freeze(server: Pid, length: Duration) {
    let began = Instant::now();
    // Before the others are listed, so that it makes no more.
    kill_process(server, Signal::STOP).ok();
    let (all, mut frozen, mut next) = (Vec::from_iter(parentage()), Vec::new(), vec![server]);
    while let Some(process) = next.pop() {
        kill_process(process, Signal::STOP).ok();
        frozen.push(process);
        next.extend(all.iter().filter(|(_, parent)| *parent == process).map(|(child, _)| *child));
    }
    std::thread::sleep(length.saturating_sub(began.elapsed()));
    for process in frozen.into_iter().rev() {
        kill_process(process, Signal::CONT).ok();
    }
}
