use std::rc::Rc;

use quorate_api::{DiskId, Ordinal, Source};
use quorate_protocol::{Assignment, Position};

use super::*;
use crate::archives::FailedRestore;
use crate::server::StartedWith;
use crate::sql::readings::Finding;
use crate::volume::tests::assignment;

/// The state of a member whose server has just confirmed its fence in epoch 2, revision 5.
struct Fenced {
    member: MemberSnapshot,
    server: Status,
    credentials: PerProcess<AppliedKeyring>,
    provisioning: ProvisioningStatus,
    has_quarantine_file: bool,
    detached_since: Option<Instant>,
}

impl Fenced {
    fn new() -> Self {
        let member = MemberSnapshot::with_assignment(assignment(DiskId(1), 2, 5));
        let finding =
            Finding { confirmed: true, activity: None, failure: None, ready: true, problem: None };
        let position = Position {
            source: Source::Server("a".into()),
            applied: History::from_iter([(Source::Markers, 1, 1)]),
            received: History::default(),
        };
        let report =
            Report { assignment: member.assignment.clone(), at: member.now, position, finding };
        let mut server = Status::default();
        server.record_start(Some(7), StartedWith::default());
        server.record_report("8.4".into(), report);
        Self {
            member,
            server,
            credentials: PerProcess::default(),
            provisioning: ProvisioningStatus::default(),
            has_quarantine_file: false,
            detached_since: None,
        }
    }

    fn reassign(&mut self, change: impl FnOnce(&mut Assignment)) {
        change(Rc::make_mut(self.member.assignment.as_mut().unwrap()));
    }

    fn report(&mut self) -> &mut Report {
        self.server.readings.report.as_mut().unwrap()
    }

    fn detect_after(&self) -> Duration {
        self.member.assignment.as_ref().unwrap().detect_after
    }

    fn observe(&self) -> Observation<OpaqueRecord> {
        observe(&Inputs {
            member: &self.member,
            server: &self.server,
            settings: &AppliedSettings::default(),
            credentials: &self.credentials,
            provisioning: &self.provisioning,
            space: &SpaceStatus::default(),
            saved: &SavedTotals::default(),
            backup: None,
            archive: None,
            warnings: Vec::new(),
            conflicting: History::default(),
            has_quarantine_file: self.has_quarantine_file,
            has_pending_copy: false,
            detached_since: self.detached_since,
        })
    }
}

#[test]
fn a_fence_is_confirmed_together_with_its_position() {
    let observation = Fenced::new().observe();
    assert!(observation.confirmed && observation.ready);
    assert!(observation.replication.position.unwrap().applied.holds(&Source::Markers, 1));
}

#[test]
fn a_confirmation_does_not_carry_over_to_the_next_revision() {
    let mut state = Fenced::new();
    state.reassign(|assignment| assignment.order.revision += 1);
    let observation = state.observe();
    assert!(!observation.confirmed && observation.replication.position.is_some());
}

#[test]
fn a_position_does_not_carry_over_to_the_next_epoch() {
    let mut state = Fenced::new();
    state.reassign(|assignment| assignment.order.epoch += 1);
    let observation = state.observe();
    assert!(!observation.confirmed && observation.replication.position.is_none());
}

#[test]
fn a_slow_server_loses_its_confirmation_first_and_its_clients_only_after_detect_after() {
    let mut state = Fenced::new();
    state.member.now += FRESH_FOR;
    let slow = state.observe();
    assert!(!slow.confirmed && slow.replication.position.is_none() && slow.ready);
    state.member.now += state.detect_after();
    assert!(!state.observe().ready);
}

#[test]
fn a_fence_needs_no_server_only_on_a_member_without_data() {
    let mut state = Fenced::new();
    state.server.record_exit();
    assert!(!state.observe().confirmed);
    state.member.has_data = false;
    assert!(state.observe().confirmed);
}

#[test]
fn a_quarantined_member_is_not_ready() {
    assert!(!Fenced { has_quarantine_file: true, ..Fenced::new() }.observe().ready);
}

#[test]
fn a_member_is_quiet_only_once_an_isolated_primary_must_have_fenced_itself() {
    let mut state = Fenced::new();
    state.detached_since = Some(state.member.now);
    state.member.now += state.detect_after();
    assert_eq!(state.observe().replication.activity, Activity::Detached { quiet: false });
    state.member.now += SELF_FENCE_MARGIN;
    assert_eq!(state.observe().replication.activity, Activity::Detached { quiet: true });
}

#[test]
fn a_replica_whose_vote_has_changed_does_not_count_as_receiving() {
    let mut state = Fenced::new();
    let replica = |acknowledge| Role::Replica { source: Ordinal(0), acknowledge };
    let following = |receiving| Activity::Following { receiving, lag: Duration::ZERO };
    state.reassign(|assignment| assignment.role = replica(false));
    state.report().assignment = state.member.assignment.clone();
    state.report().finding.activity = Some(following(true));
    assert_eq!(state.observe().replication.activity, following(true));
    state.reassign(|assignment| assignment.role = replica(true));
    assert_eq!(state.observe().replication.activity, following(false));
}

#[test]
fn each_problem_outranks_those_that_it_can_cause() {
    let mut state = Fenced::new();
    let problem = |state: &Fenced| state.observe().problem.unwrap_or_default();

    let mut keyring = AppliedKeyring::default();
    keyring.is_locked_out = true;
    state.credentials.set(state.server.process.as_ref().unwrap(), keyring);
    assert_eq!(problem(&state), "", "only a primary can restore the account");
    state.report().finding.activity = Some(Activity::Leading { serving: true, starved: false });
    assert_eq!(problem(&state), credentials::LOCKED_OUT);

    state.report().finding.problem = Some("finding".into());
    assert_eq!(problem(&state), "finding");
    state.member.now += FRESH_FOR + state.detect_after();
    assert_eq!(problem(&state), NO_ANSWER);
    state.server.readings.step_error = Some("step".into());
    assert_eq!(problem(&state), "step");
    state.server.problem = Some("start".into());
    assert_eq!(problem(&state), "start");
    state.provisioning.failed_restore =
        Some(FailedRestore { generation: 1, message: "restore".into() });
    assert_eq!(problem(&state), "restore");
    state.provisioning.problem = Some("copy".into());
    assert_eq!(problem(&state), "copy");
    state.member.store_error = Some("store".into());
    assert_eq!(problem(&state), "store");
}
