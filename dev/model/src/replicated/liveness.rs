//! Liveness: from a given state, stop the faults, run a fair schedule and see where it ends.

use quorate_api::{
    Cause, DesiredState, Durability, ErrantPolicy, OperationPhase, Quorum, Stage, Vote,
};
use quorate_protocol::{Role, Server};

use super::action::Action;
use super::ledger::followed_unknown_primary;
use super::operator::{Memo, Operator};
use super::reading::Timers;
use super::set::Set;
use super::spec::Parameters;
use super::stored::{Stored, fingerprint};
use super::world::World;
use crate::error::Violation;
use crate::members::index;

/// Far more swaps than forming and changing the largest cluster take. A run that needs more is in
/// a loop.
const MAX_STEPS: usize = 300;

/// Where a fair run ended.
#[derive(Clone)]
struct Ending {
    /// The promises that it broke on the way.
    violations: Vec<Violation>,
    commits: bool,
    restored: bool,
    /// What it left undone of the spec or the operation.
    undone: Option<Violation>,
    /// The members whose data only a user can judge.
    quarantined: Set,
    unresolved: bool,
}

impl World {
    /// Lets these members take every step that needs no timer, until none is left.
    pub fn run_promptly(&mut self, members: Set, on_step: &mut impl FnMut(&Action)) {
        loop {
            let mut steps = members.iter().flat_map(|m| self.steps_of(m));
            let next = steps.find(|step| match *step {
                // The operator sends only the stored record again.
                Action::Store(m, at) => {
                    self.allows(step) && self.record.as_ref() == Some(&self.members[m].inbox[at])
                }
                // A rollout ends servers on purpose, and their agents start them again.
                Action::Start(m) => {
                    self.platform.is_some() && !self.unreachable.has(m) && self.allows(step)
                }
                Action::Apply(_) | Action::LoseContact(_) => false,
                _ => self.allows(step),
            });
            drop(steps);
            let Some(step) = next else { return };
            on_step(&step);
            self.act(&step);
        }
    }

    /// Lets every member do all that it can.
    pub fn run_members(&mut self, on_step: &mut impl FnMut(&Action)) {
        let all = self.members_where(|_, _| true);
        self.run_promptly(all, on_step);
        for step in all.iter().map(Action::LoseContact) {
            self.try_act(&step, on_step);
        }
    }

    pub fn try_act(&mut self, action: &Action, on_step: &mut impl FnMut(&Action)) {
        if self.allows(action) {
            on_step(action);
            self.act(action);
        }
    }

    /// Ends every fault, except that the members in `gone` are never heard of again.
    fn end_faults(&mut self, gone: Set, on_step: &mut impl FnMut(&Action)) {
        (self.prepared, self.stale) = (None, Vec::new());
        self.try_act(&Action::Partition { partitioned: gone, unreachable: gone }, on_step);
        for m in self.members_where(|m, _| !gone.has(m)).iter() {
            self.try_act(&Action::Start(m), on_step);
            self.try_act(&Action::Apply(m), on_step);
        }
    }

    fn gone(&self) -> Set {
        self.members_where(|m, member| member.server == Server::Down || self.unreachable.has(m))
    }

    /// Whether the members that are neither gone nor quarantined are enough for the design's promise.
    fn must_recover(&self, gone: Set, quarantined: Set) -> bool {
        let uncreated = self.members_where(|_, member| member.server != Server::Empty) == Set::NONE;
        let Some(record) =
            self.last_record.as_ref().filter(|record| record.bootstrapped || !uncreated)
        else {
            return gone == Set::NONE;
        };
        let usable = self.members_where(|m, member| {
            !gone.has(m)
                && !quarantined.has(m)
                && !member.has_errant()
                && !member.has_quarantine_file
        });
        let intact = |m: usize| {
            let member = &self.members[m];
            // An order to erase costs the disk its vote, as a wipe does.
            let mut orders = member.inbox.iter().chain(&member.stored);
            usable.has(m)
                && !self.is_losing_volume(m)
                && record.entry(m).is_some_and(|entry| entry.disk == member.disk)
                && !orders.any(|order| matches!(order.role(m), Some(Role::Erase { .. })))
        };
        let voters = || record.voters().map(|(m, entry)| (index(m), entry));
        let counts = |vote| vote == Vote::Counted || self.ledger.majority_suffices;
        let counted = voters().filter(|&(m, entry)| counts(entry.vote) && intact(m)).count();
        let majority = voters().count() / 2 + 1;
        let last_primary = record.terms.last().is_some_and(|term| {
            voters().any(|(m, _)| m == index(term.member))
                && intact(index(term.member))
                && self.members[index(term.member)].disk == term.disk
        });
        let rebuilds =
            self.record.is_none() || record.stage == Stage::Fencing { cause: Cause::RecordLost };
        if (rebuilds || !record.bootstrapped) && gone != Set::NONE {
            return false;
        }
        // A lost disk may have been the last to know of a later primary.
        let doubtful = record.members.iter().filter(|(m, entry)| {
            !intact(index(**m)) || matches!(entry.vote, Vote::Lost | Vote::Probation)
        });
        if rebuilds && doubtful.count() > record.quorum.acks.min((voters().count() - 1) / 2) {
            return false;
        }
        // With nobody gone, empty disks can be filled to make up the majority.
        let helpers = match gone {
            Set::NONE => voters().filter(|&(m, _)| usable.has(m)).count(),
            _ => counted,
        };
        let needed = if self.ledger.majority_suffices { majority } else { record.read_quorum() };
        helpers >= majority && (counted >= needed || last_primary)
    }

    fn is_restored(&self, record: &Stored, quarantined: Set) -> bool {
        let Some(primary) = record.primary().map(index) else { return false };
        let desired = self.desired;
        let wanted = Quorum {
            acks: desired.members.count() / 2,
            synchronous: desired.durability != Durability::Async,
        };
        let in_place = |m: usize| {
            let member = &self.members[m];
            let follows = self.source_of(m) == Some(primary)
                && self.next_for(m).is_none()
                && !member.has_errant();
            member.confirmed && member.stored.as_ref() == Some(record) && (m == primary || follows)
        };
        let whole = record.stage == Stage::Serving { step: None }
            && record.bootstrapped
            && record.quorum == wanted
            && record.members.keys().copied().map(index).eq(desired.members.iter())
            && record.members.values().all(|entry| entry.vote == Vote::Counted);
        // A quarantined member waits for a user, and changes of the voters may wait with it.
        let mut wanted =
            desired.members.iter().filter(|&m| !quarantined.has(m) && !self.is_withheld(m));
        (whole || quarantined != Set::NONE) && wanted.all(in_place)
    }

    fn ending(&self, at_rest: bool) -> Ending {
        let record = self.record.as_ref();
        let quarantined = self.members_where(|m, member| {
            let unexplained = self.ledger.record_lost
                && member.next_number() > 1
                && record.is_some_and(|record| followed_unknown_primary(member, record));
            let entry = record.and_then(|record| record.entry(m));
            unexplained
                || entry.is_some_and(|entry| {
                    matches!(entry.desired_state, DesiredState::Quarantine { .. })
                })
        });
        let primary = record.and_then(|record| record.primary()).map(index);
        let commits =
            at_rest && primary.is_some_and(|m| !self.unreachable.has(m) && self.commits(m));
        Ending {
            violations: self.ledger.violations.clone(),
            commits,
            restored: commits && record.is_some_and(|record| self.is_restored(record, quarantined)),
            undone: (!self.has_converged()).then_some(Violation::NotConverged),
            quarantined,
            unresolved: self.has_unresolved_quarantine(),
        }
    }
}

/// Runs fair schedules, and remembers where they end.
#[derive(Default)]
pub struct FairScheduler {
    pub operator: Operator,
    endings: Memo<Ending>,
}

impl FairScheduler {
    /// Timers run out only when nothing else can happen, and an operation ends after that.
    fn operators_step(&self, world: &World) -> Option<Action> {
        if let Some(orders) = world.new_orders() {
            return Some(Action::Order(orders));
        }
        let mut timers = [Timers::Fresh, Timers::Expired].into_iter();
        let plan = timers.find_map(|timers| self.operator.informed_plan(world, timers));
        plan.map(Action::Swap).or(world.desired.action.map(|_| Action::EndRequest))
    }

    /// Runs until `done` or until nothing is left to do. Returns false if neither happened.
    pub fn run_until(
        &self,
        world: &mut World,
        done: impl Fn(&World) -> bool,
        on_step: &mut impl FnMut(&Action),
    ) -> bool {
        for _ in 0..MAX_STEPS {
            if done(world) {
                return true;
            }
            world.run_members(on_step);
            world.audit_outcome();
            let Some(step) = self.operators_step(world) else { return true };
            if step == Action::EndRequest
                && matches!(
                    world.operation_phase(),
                    Some(OperationPhase::Pending | OperationPhase::Running)
                )
                && !world.desired.spec.stopped
                && world.has_converged()
            {
                world.violate(Violation::NeverEnds);
            }
            world.try_act(&step, on_step);
        }
        false
    }

    /// What goes wrong if faults stop now: first with the members that are down or cut off gone
    /// for good, then with all of them back.
    pub fn verdict(&self, world: &World) -> Vec<Violation> {
        let gone = Some(world.gone()).filter(|&gone| gone != Set::NONE);
        gone.into_iter().chain([Set::NONE]).flat_map(|gone| self.judge(world, gone)).collect()
    }

    fn judge(&self, start: &World, gone: Set) -> Vec<Violation> {
        let mut world = start.clone();
        world.end_faults(gone, &mut |_| {});
        world.run_members(&mut |_| {});
        let ending =
            self.endings.get_or(fingerprint(&world), || self.finish(&mut world, &mut |_| {}));
        let (reached, violation) = match gone {
            Set::NONE => (ending.restored, Violation::NotRestored),
            _ => (ending.commits, Violation::NoPrimary),
        };
        // A rollout waits for members that are away or quarantined.
        let undone = ending.undone.filter(|_| gone == Set::NONE && ending.quarantined == Set::NONE);
        let stuck = (!reached).then_some(violation).or(undone);
        let stuck = stuck.filter(|_| start.must_recover(gone, ending.quarantined));
        let unresolved =
            (ending.unresolved && gone == Set::NONE).then_some(Violation::QuarantineUnresolved);
        ending.violations.into_iter().chain(unresolved).chain(stuck).collect()
    }

    /// Runs to the end. If a quarantine is left to a user, the user then has every member rebuilt.
    fn finish(&self, world: &mut World, on_step: &mut impl FnMut(&Action)) -> Ending {
        let first = self.run_and_correct(world, on_step);
        let is_sound = !first.unresolved && (first.restored || !first.commits);
        let is_left = world.platform.is_some() && first.quarantined != Set::NONE;
        if !(is_sound && is_left) || world.unreachable != Set::NONE {
            return first;
        }
        world.try_act(&Action::SetPolicy(ErrantPolicy::Rebuild), on_step);
        self.run_and_correct(world, on_step)
    }

    /// If the spec cannot run, a user corrects it at the end, and it runs again.
    fn run_and_correct(&self, world: &mut World, on_step: &mut impl FnMut(&Action)) -> Ending {
        let at_rest = self.run_until(world, |_| false, on_step);
        let (first, spec) = (world.ending(at_rest), world.desired.spec);
        if spec == spec.corrected() || !at_rest {
            return first;
        }
        // Settings that were never tried leave nothing to go back to.
        let has_earlier = |record: &Stored| Parameters::of(&record.rollout.settings).are_sound();
        let is_due = spec.stopped
            || spec.template.is_sound()
                && first.quarantined == Set::NONE
                && world.record.as_ref().is_some_and(has_earlier);
        world.try_act(&Action::Edit(spec.corrected()), on_step);
        let at_rest = self.run_until(world, |_| false, on_step);
        let last = world.ending(at_rest);
        Ending { undone: first.undone.filter(|_| is_due).or(last.undone), ..last }
    }

    /// Describes the fair run that leads from `start` to this violation.
    pub fn explain(&self, start: &World, violation: Violation) -> String {
        let gone = Some(start.gone()).filter(|&gone| self.judge(start, gone).contains(&violation));
        let gone = gone.unwrap_or_default();
        let mut text = format!("faults stop, with {gone:?} gone for good\n");
        let mut note = |step: &Action| text += &format!("{step:?}\n");
        let mut world = start.clone();
        world.end_faults(gone, &mut note);
        self.finish(&mut world, &mut note);
        format!("{text}{world:?}{}", world.describe_report())
    }
}
