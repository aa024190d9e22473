//! How a new spec reaches the members, and when an operation may say that it has.

use quorate_api::{
    Cause, DesiredState, DiskId, Durability, History, MemberUpdate, OperationPhase, Ordinal,
    Scalar, Settings, Stage, Step, UpdateAction, Vote,
};
use quorate_planner::{RequestedAction, platform_actions};
use quorate_protocol::{Activity, Expiry, Observation, Server, SettingsState};

use crate::test_cluster::{TestCluster, source, writes};

const ALL: &[u16] = &[0, 1, 2];

fn settings(value: &str) -> Settings {
    [("performance_schema".to_owned(), Scalar::Text(value.to_owned()))].into()
}

fn refused() -> SettingsState {
    SettingsState::Refused("out of range".to_owned())
}

fn needs_restart() -> SettingsState {
    SettingsState::NeedsRestart(vec!["performance_schema".to_owned()])
}

fn replacing(member: u16) -> Option<MemberUpdate> {
    Some(MemberUpdate {
        member: Ordinal(member),
        action: UpdateAction::Replace(format!("pod {member}")),
    })
}

impl TestCluster {
    fn outdate(&mut self) {
        self.existing.values_mut().for_each(|held| held.outdated = true);
    }

    fn replace(&mut self, member: u16) {
        let held = self.existing.get_mut(&Ordinal(member)).expect("it exists");
        (held.instance, held.outdated) = (Some(format!("new pod {member}")), false);
    }

    fn fail_to_start(&mut self, member: u16) {
        self.crash(member);
        let seen = self.seen(member);
        (seen.settings, seen.problem) =
            (SettingsState::Unknown, Some("the server does not start".into()));
    }

    fn fail_to_copy(&mut self, member: u16) {
        self.fail_to_start(member);
        let seen = self.seen(member);
        (seen.server, seen.replication.activity) = (Server::Empty, Activity::Copying);
    }
}

/// Member 2 has been given new settings to try.
fn with_canary() -> TestCluster {
    let mut cluster = TestCluster::three();
    cluster.ask(RequestedAction::Reconfigure);
    cluster.step();
    cluster.goal.settings = settings("ON");
    cluster.step();
    cluster
}

#[test]
fn new_settings_go_to_one_replica_first() {
    let cluster = with_canary();
    let has_them =
        |member| *cluster.record().rollout.settings_of(Ordinal(member)) == settings("ON");
    assert_eq!([0, 1, 2].map(has_them), [false, false, true]);
}

#[test]
fn success_waits_until_the_settings_are_read_back_from_every_member() {
    let mut cluster = with_canary();
    assert_eq!(cluster.advance().rollout.settings, settings("ON"));
    cluster.deliver(&[0, 2]);
    assert_eq!(cluster.phase(), OperationPhase::Running);
    cluster.deliver(&[1]);
    assert_eq!((cluster.phase(), cluster.plan().record), (OperationPhase::Succeeded, None));
}

#[test]
fn refused_settings_go_no_further_and_fail_once_their_replica_is_put_back() {
    let mut cluster = with_canary();
    cluster.seen(2).settings = refused();
    cluster.step();
    assert!(cluster.record().rollout.settings_of(Ordinal(2)).is_empty());
    cluster.seen(2).settings = needs_restart();
    cluster.step();
    assert_eq!(cluster.phase(), OperationPhase::Running);
    (cluster.seen(2).settings, cluster.seen(2).started_under) =
        (SettingsState::Applied, cluster.record().revision);
    cluster.step();
    assert_eq!((cluster.phase(), cluster.plan().record), (OperationPhase::Failed, None));
}

#[test]
fn replica_that_is_down_for_its_restart_stays_the_canary() {
    let mut cluster = with_canary();
    cluster.seen(2).settings = needs_restart();
    cluster.step();
    cluster.disconnect(2);
    assert_eq!(cluster.plan().record, None);
}

#[test]
fn replicas_are_replaced_one_at_a_time_and_then_the_primary_hands_over() {
    let mut cluster = TestCluster::three();
    cluster.outdate();
    for member in [2, 1] {
        cluster.step();
        assert_eq!(cluster.record().rollout.update, replacing(member));
        cluster.replace(member);
        cluster.seen(member).ready = false;
        assert_eq!(cluster.plan().record, None);
        cluster.seen(member).ready = true;
        cluster.step();
    }
    assert_eq!(cluster.advance().step(), Some(&Step::Pause { to: Ordinal(1) }));
}

#[test]
fn member_that_is_down_goes_first() {
    let mut cluster = TestCluster::three();
    cluster.outdate();
    cluster.crash(1);
    assert_eq!(cluster.advance().rollout.update, replacing(1));
}

#[test]
fn replica_that_the_quorum_needs_is_not_taken() {
    let mut cluster = TestCluster::three();
    cluster.outdate();
    cluster.replace(1);
    cluster.disconnect(1);
    assert_eq!(cluster.plan().record, None);
}

#[test]
fn nothing_is_replaced_while_a_member_is_quarantined() {
    let mut cluster = TestCluster::three();
    cluster.position(1).applied = writes(10).union(&History::from_iter([(source(1), 1, 1)]));
    cluster.step();
    cluster.outdate();
    assert_eq!(cluster.plan().record, None);
}

#[test]
fn preferred_primary_stops_waiting_before_its_only_replica_is_taken() {
    let mut cluster = TestCluster::serving(2, Durability::Preferred);
    cluster.outdate();
    assert_eq!(cluster.advance().quorum.acks, 0);
    assert_eq!(cluster.plan().record, None);
    cluster.deliver(&[0, 1]);
    assert_eq!(cluster.advance().rollout.update, replacing(1));
}

#[test]
fn cancelled_restart_takes_no_more_members() {
    let mut cluster = TestCluster::three();
    cluster.ask(RequestedAction::Restart);
    cluster.step();
    assert!(cluster.plan().record.unwrap().rollout.update.is_some());
    cluster.request.as_mut().unwrap().cancelled = true;
    assert_eq!((cluster.phase(), cluster.plan().record), (OperationPhase::Cancelled, None));
}

#[test]
fn old_agent_is_replaced_only_when_a_restart_is_asked_for() {
    let mut cluster = TestCluster::three();
    cluster.existing.values_mut().for_each(|held| held.has_old_agent = true);
    assert_eq!(cluster.plan().record, None);
    cluster.ask(RequestedAction::Restart);
    cluster.step();
    assert_eq!(cluster.advance().rollout.update, replacing(2));
}

#[test]
fn members_stop_only_once_writes_have_ended() {
    let mut cluster = TestCluster::three();
    cluster.goal.stopped = true;
    cluster.step();
    cluster.position(0).applied = writes(11);
    assert_eq!(cluster.plan().record, None);
    ALL.iter().for_each(|member| cluster.position(*member).applied = writes(11));
    assert_eq!(cluster.advance().primary(), None);
    assert!(!cluster.with_view(platform_actions).stopped);
    cluster.advance();
    assert!(cluster.with_view(platform_actions).stopped);
}

#[test]
fn volume_is_deleted_only_once_another_replica_holds_every_write() {
    let mut cluster = TestCluster::three();
    cluster.ask(RequestedAction::Rebuild(Ordinal(2)));
    while cluster.desired_state(2) != &DesiredState::Hold {
        cluster.step();
    }
    cluster.position(0).applied = writes(11);
    assert_eq!(cluster.plan().record, None);
    cluster.position(1).applied = writes(11);
    assert_eq!(cluster.advance().members[&Ordinal(2)].vote, Vote::Lost);
    assert_eq!(
        cluster.with_view(platform_actions).discard,
        Some((Ordinal(2), "volume 2".to_owned()))
    );
}

#[test]
fn outdated_instance_that_cannot_take_its_copy_is_replaced_at_once() {
    let mut cluster = TestCluster::three();
    cluster.outdate();
    cluster.fail_to_copy(2);
    assert_eq!(
        cluster.with_view(platform_actions).replace,
        [(Ordinal(2), "pod 2".to_owned())].into()
    );
}

/// No server starts, so "OFF" skips the canary. Then member 0 is back, and member 1 is not.
fn untried() -> TestCluster {
    let mut cluster = TestCluster::serving(2, Durability::Required);
    let back = cluster.seen(0).clone();
    cluster.fail_to_start(0);
    cluster.fail_to_copy(1);
    cluster.goal.settings = settings("OFF");
    cluster.step();
    *cluster.seen(0) = back;
    cluster.deliver(&[0]);
    cluster
}

#[test]
fn untried_settings_that_keep_a_member_down_are_corrected_without_a_canary() {
    let mut cluster = untried();
    cluster.seen(0).settings = needs_restart();
    cluster.goal.settings = settings("ON");
    assert_eq!(cluster.advance().rollout.settings, settings("ON"));
}

#[test]
fn settings_that_a_member_has_run_on_give_way_only_to_a_canary() {
    let mut cluster = untried();
    cluster.step();
    cluster.seen(0).settings = needs_restart();
    cluster.goal.settings = settings("ON");
    assert_eq!(cluster.plan().record, None);
}

#[test]
fn replica_with_nothing_to_fall_back_on_refuses_by_not_starting() {
    let mut cluster = with_canary();
    cluster.seen(2).settings = needs_restart();
    cluster.step();
    cluster.fail_to_start(2);
    assert!(cluster.advance().rollout.settings_of(Ordinal(2)).is_empty());
    assert!(cluster.report().refusal.unwrap().contains("the server does not start"));
}

#[test]
fn canary_that_keeps_a_voter_down_is_withdrawn_in_a_failover() {
    let mut cluster = with_canary();
    cluster.fail_over(&[1, 2]);
    cluster.fail_to_start(2);
    assert_eq!(cluster.advance().rollout.canary, None);
}

#[test]
fn update_ends_though_its_member_is_due_again_and_cannot_be_spared() {
    let mut cluster = TestCluster::three();
    cluster.outdate();
    cluster.step();
    cluster.replace(2);
    cluster.outdate();
    cluster.disconnect(1);
    assert_eq!(cluster.advance().rollout.update, None);
}

#[test]
fn member_that_is_to_be_rebuilt_first_helps_a_new_primary_to_serve() {
    let mut cluster = TestCluster::serving(2, Durability::Required);
    cluster.ask(RequestedAction::Rebuild(Ordinal(1)));
    while cluster.desired_state(1) != &DesiredState::Hold {
        cluster.step();
    }
    cluster.record.as_mut().unwrap().stage = Stage::Promoting { cause: Cause::Stopped };
    for _ in 0..2 {
        cluster.deliver(&[0, 1]);
        cluster.seen(0).replication.activity = Activity::Leading { serving: false, starved: false };
        cluster.record = cluster.plan().record.or(cluster.record.take());
        assert_eq!(cluster.desired_state(1), &DesiredState::Follow);
    }
}

#[test]
fn rebuild_that_was_dropped_with_its_member_has_not_succeeded() {
    let mut cluster = TestCluster::three();
    cluster.ask(RequestedAction::Rebuild(Ordinal(2)));
    cluster.step();
    cluster.goal.members.remove(&Ordinal(2));
    cluster.step();
    cluster.goal.members.insert(Ordinal(2));
    assert_eq!(cluster.phase(), OperationPhase::Pending);
    assert!(cluster.advance().rollout.rebuild.is_some());
}

#[test]
fn rebuild_that_was_accepted_for_an_earlier_disk_goes_on_with_the_present_one() {
    let mut cluster = TestCluster::three();
    let present = Observation { disk: DiskId(99), ..cluster.disconnect(2) };
    cluster.ask(RequestedAction::Rebuild(Ordinal(2)));
    cluster.step();
    cluster.observations.insert(Ordinal(2), present);
    while cluster.record().members[&Ordinal(2)].disk != DiskId(99) {
        cluster.step();
    }
    assert_eq!(
        cluster.advance().rollout.rebuild.as_ref().map(|order| order.disk),
        Some(DiskId(99))
    );
}

#[test]
fn settings_that_the_primary_must_take_first_restart_it_in_place_and_succeed_only_later() {
    let mut cluster = with_canary();
    for member in ALL {
        cluster.seen(*member).settings =
            SettingsState::PrimaryFirst(vec!["max_connections".to_owned()]);
    }
    cluster.step();
    cluster.step();
    let update = cluster.record().rollout.update.clone().expect("a member is being updated");
    assert!(matches!(
        update,
        MemberUpdate { member: Ordinal(0), action: UpdateAction::RestartAsPrimary(_) }
    ));

    (cluster.seen(0).settings, cluster.seen(0).started_under) = (SettingsState::Applied, 99);
    cluster.step();
    assert_eq!((cluster.plan().record, cluster.phase()), (None, OperationPhase::Running));
}

#[test]
fn primary_that_pauses_by_ending_still_hands_over_as_a_switchover() {
    for (durability, awaits_it) in [(Durability::Required, false), (Durability::Async, true)] {
        let mut cluster = TestCluster::serving(3, durability);
        cluster.ask(RequestedAction::Switchover(Some(Ordinal(2))));
        cluster.advance();
        cluster.deliver(&[0, 1, 2]);
        cluster.crash(0);
        cluster.step();
        let cause = Cause::Switchover { to: Ordinal(2) };
        assert_eq!(cluster.record().stage, Stage::Fencing { cause });
        let chosen = cluster.plan().record.and_then(|next| next.primary());
        assert_eq!(chosen, Some(Ordinal(2)).filter(|_| !awaits_it));
    }
}

#[test]
fn an_expired_certificate_holds_whatever_would_cost_a_connection() {
    let expired = || {
        let mut cluster = TestCluster::three();
        cluster.seen(0).credentials.expiry = Some(Expiry::Past);
        cluster
    };
    let mut cluster = expired();
    cluster.ask(RequestedAction::Switchover(None));
    assert_eq!((cluster.plan().record, cluster.phase()), (None, OperationPhase::Failed));

    let mut cluster = expired();
    cluster.goal.draining.insert(Ordinal(0));
    cluster.outdate();
    assert_eq!(cluster.plan().record, None);
    assert!(cluster.report().message.contains("once the expired certificate is renewed"));
    cluster.seen(0).credentials.expiry = None;
    assert!(cluster.plan().record.is_some());

    let mut cluster = expired();
    cluster.outdate();
    cluster.fail_to_start(2);
    assert_eq!(cluster.advance().rollout.update, replacing(2));
}
