//! When a member of a group starts a server, and how far in it is.
//!
//! ```text
//! no server ── recover the position ── wait for the record ─┬─ found the group, once
//!     ▲                                                     └─ join it
//!     └──────────── it exits, or the record has another era ◄── steps: reader or writer
//! ```

mod steps;

use std::collections::BTreeMap;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use quorate_api::{Group, History, Ordinal, Settings, Source};
use quorate_engines::{Error, GroupEngine, GroupEntry};
use quorate_protocol::{Assignment, GroupState, Membership, Position};
use tokio::time::{Instant, timeout};

pub(crate) use self::steps::attend;
use crate::agent::{Agent, Facts};
use crate::process::Children;
use crate::volume::Volume;

/// One that has found no component after this long keeps no other member from its turn.
const SEARCH: Duration = Duration::from_secs(10);

/// How long a crashed member gives the others to drop its last server.
const FAREWELL: Duration = Duration::from_secs(1);

/// What the agent knows of its member's part in the group.
#[derive(Default)]
pub(crate) struct Part {
    /// What the data holds, from when that was found until a server has exited.
    pub(crate) recovered: Option<History>,
    /// Since when it has tried to get in.
    trying_since: Option<Instant>,
    /// The era of the last server that was started, and whom that was told of.
    entered: Option<(u64, BTreeMap<Ordinal, quorate_api::Address>)>,
    /// Whether that server has been in a component.
    was_inside: bool,
    /// Whether it was in a long schema change when it was last read.
    changes_schema: bool,
    /// How many servers in a row have found a component and not got in.
    failed_joins: u32,
    /// Its last reading.
    seen: Option<(GroupState, BTreeMap<Source, Ordinal>)>,
}

impl Part {
    /// The era of the last server that was started.
    fn era(&self) -> Option<u64> {
        self.entered.as_ref().map(|(era, _)| *era)
    }
}

/// Whether a server is to run, and if so whether it founds the group.
fn order(assignment: &Assignment, volume: &Volume) -> Option<bool> {
    let group = assignment.order.group.as_ref()?;
    if group.bootstrap_disk? == volume.disk() && !volume.was_in_era(group.generation) {
        return Some(true);
    }
    assignment.order.may_join.then_some(false)
}

fn era(assignment: &Assignment) -> Option<u64> {
    assignment.order.group.as_ref().map(|group| group.generation)
}

/// A server that knocks while the others drop its forerunner holds their writes up for seconds.
async fn await_expulsion(agent: &Agent) {
    let Some(last) = agent.volume.borrow().last_server().cloned() else { return };
    let group = || agent.assignment().and_then(|it| it.order.group.clone());
    for wanted in [true, false] {
        let is_so =
            |it: Group| it.bootstrap_disk.is_none() || it.expelled.contains(&last) == wanted;
        agent.until(|| group().is_none_or(is_so)).await;
    }
}

/// The command for the next server, once the record allows one. There is none if the agent stops
/// first, or gets other settings.
pub(crate) async fn prepare(
    agent: &Rc<Agent>,
    engine: &dyn GroupEngine,
    settings: &Settings,
) -> Result<Option<Command>, Error> {
    let (data, assigned) = (agent.volume.borrow().data(), agent.settings());
    let is_moot = || agent.is_stopping() || agent.settings() != assigned;
    let ordered = async {
        agent.note(|facts| facts.part.recovered = None);
        let runner = Children(agent);
        let recovery = engine.recover_position(&runner, &data, settings);
        let held = tokio::join!(recovery, timeout(FAREWELL, await_expulsion(agent))).0?;
        if agent.engine.holds_data(&data)? {
            agent.volume.borrow_mut().note_data()?;
        }
        agent.note(|facts| {
            facts.part.recovered = Some(held.clone());
            facts.part.trying_since.get_or_insert_with(Instant::now);
        });
        let ordered = || {
            let assignment = agent.assignment()?;
            Some((order(&assignment, &agent.volume.borrow())?, assignment))
        };
        if ordered().is_none() {
            // It has not failed under the record that lets it start.
            agent.note(|facts| facts.start_problem = None);
            agent.until(|| ordered().is_some()).await;
            agent.note(|facts| facts.part.trying_since = Some(Instant::now()));
        }
        Ok::<_, Error>(ordered().map(|it| (held, it)))
    };
    let outcome = tokio::select! {
        biased;
        () = agent.until(is_moot) => None,
        outcome = ordered => outcome?,
    };
    let Some((held, (founds, assignment))) = outcome else { return Ok(None) };
    let Some(group) = &assignment.order.group else { return Ok(None) };
    let mut peers = Vec::from_iter(assignment.peers.clone());
    peers.retain(|(peer, _)| *peer != agent.member);
    // The writer gives a copy last, and the one that would take over from it last but one.
    let writer = assignment.order.last_primary.as_ref().map(|reign| reign.member);
    peers.sort_by_key(|(peer, _)| (Some(*peer) == writer, std::cmp::Reverse(*peer)));
    // Only voters were compared with the founder. Another may have used its numbers for other things.
    let is_unjudged = assignment.order.voters().all(|voter| voter != agent.member)
        && !agent.volume.borrow().was_in_era(group.generation);
    let entry = GroupEntry {
        group: format!("{}-{}", group.bootstrap_disk.unwrap_or(assignment.disk), group.generation),
        member: agent.member,
        bootstraps: founds,
        held: if founds && group.starts_new_history || is_unjudged {
            History::default()
        } else {
            held
        },
        peers,
        detect_after: assignment.detect_after,
    };
    tracing::info!(
        era = group.generation,
        "{} the group",
        if founds { "founding" } else { "joining" }
    );
    let command = engine.serve(&data, settings, &entry)?;
    agent.note(|facts| {
        (facts.part.seen, facts.part.was_inside) = (None, false);
        facts.part.entered = Some((group.generation, assignment.peers.clone()));
    });
    Ok(Some(command))
}

/// Whether a server that ended with these words, before it took logins, will likely do better next
/// time: there was nobody to join, or its donor may have failed.
pub(crate) fn is_excused(agent: &Agent, words: &str) -> bool {
    let Some(engine) = agent.grouped() else { return false };
    agent.note(|facts| facts.part.failed_joins += u32::from(engine.has_found_component()));
    engine.found_no_component(words)
        || engine.has_found_component() && agent.facts().part.failed_joins < 2
}

/// What an observation says of a member of a group.
pub(crate) struct Sighting {
    pub(crate) membership: Membership,
    /// What its data holds, while no server can have changed that.
    pub(crate) position: Option<Position>,
}

/// `answers` says whether the server has been read lately.
pub(crate) fn sight(agent: &Agent, facts: &Facts, answers: bool) -> Option<Sighting> {
    let (engine, volume, part) = (agent.grouped()?, agent.volume.borrow(), &facts.part);
    let assignment = volume.assignment();
    let order = assignment.as_ref().and_then(|assignment| order(assignment, &volume));
    let is_of_era = part.era() == assignment.as_deref().and_then(era);
    let runs = facts.life.is_some();
    let seen = part.seen.clone().filter(|_| answers && is_of_era);
    let has_found = runs && engine.has_found_component();
    let is_on_the_way = (facts.report().is_none() || !is_of_era)
        && (has_found || part.trying_since.is_none_or(|since| since.elapsed() < SEARCH));
    let standing = match (order, &seen) {
        (Some(true), _) => GroupState::Bootstrapping,
        (_, Some((standing, _))) => *standing,
        (None, _) if !runs && part.recovered.is_some() => GroupState::Halted,
        _ if is_on_the_way => GroupState::Joining,
        _ => GroupState::Outside,
    };
    let ended = volume.last_server().filter(|_| !runs || !part.was_inside).cloned();
    let position =
        part.recovered.clone().filter(|_| volume.has_data() && !has_found).map(|applied| {
            Position {
                source: Source::Server(String::new()),
                applied,
                received: History::default(),
            }
        });
    let component = seen.map(|(_, component)| component).unwrap_or_default();
    let superseded = engine.superseded_at(&volume.data());
    let changes_schema = part.changes_schema && !component.is_empty();
    Some(Sighting {
        membership: Membership { state: standing, component, ended, changes_schema, superseded },
        position,
    })
}
