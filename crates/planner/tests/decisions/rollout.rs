//! How a new spec reaches the members, and when an operation may say that it has.

use quorate_api::{
    Cause, DesiredState, DiskId, Durability, History, MemberUpdate, OperationPhase, Ordinal,
    Scalar, Settings, Stage, Step, UpdateAction, Vote,
};
use quorate_planner::{RequestedAction, platform_actions};
use quorate_protocol::{Activity, Expiry, Observation, Server, SettingsState};

use crate::scene::{Scene, source, writes};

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

impl Scene {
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
fn on_trial() -> Scene {
    let mut scene = Scene::three();
    scene.ask(RequestedAction::Reconfigure);
    scene.step();
    scene.goal.settings = settings("ON");
    scene.step();
    scene
}

#[test]
fn new_settings_go_to_one_replica_first() {
    let scene = on_trial();
    let has_them = |member| *scene.record().rollout.settings_of(Ordinal(member)) == settings("ON");
    assert_eq!([0, 1, 2].map(has_them), [false, false, true]);
}

#[test]
fn success_waits_until_the_settings_are_read_back_from_every_member() {
    let mut scene = on_trial();
    assert_eq!(scene.advance().rollout.settings, settings("ON"));
    scene.deliver(&[0, 2]);
    assert_eq!(scene.phase(), OperationPhase::Running);
    scene.deliver(&[1]);
    assert_eq!((scene.phase(), scene.plan().record), (OperationPhase::Succeeded, None));
}

#[test]
fn refused_settings_go_no_further_and_fail_once_their_replica_is_put_back() {
    let mut scene = on_trial();
    scene.seen(2).settings = refused();
    scene.step();
    assert!(scene.record().rollout.settings_of(Ordinal(2)).is_empty());
    scene.seen(2).settings = needs_restart();
    scene.step();
    assert_eq!(scene.phase(), OperationPhase::Running);
    (scene.seen(2).settings, scene.seen(2).started_under) =
        (SettingsState::Applied, scene.record().revision);
    scene.step();
    assert_eq!((scene.phase(), scene.plan().record), (OperationPhase::Failed, None));
}

#[test]
fn replica_that_is_away_for_its_turn_keeps_the_trial() {
    let mut scene = on_trial();
    scene.seen(2).settings = needs_restart();
    scene.step();
    scene.silence(2);
    assert_eq!(scene.plan().record, None);
}

#[test]
fn replicas_are_replaced_one_at_a_time_and_then_the_primary_hands_over() {
    let mut scene = Scene::three();
    scene.outdate();
    for member in [2, 1] {
        scene.step();
        assert_eq!(scene.record().rollout.update, replacing(member));
        scene.replace(member);
        scene.seen(member).ready = false;
        assert_eq!(scene.plan().record, None);
        scene.seen(member).ready = true;
        scene.step();
    }
    assert_eq!(scene.advance().step(), Some(&Step::Pause { to: Ordinal(1) }));
}

#[test]
fn member_that_is_down_goes_first() {
    let mut scene = Scene::three();
    scene.outdate();
    scene.crash(1);
    assert_eq!(scene.advance().rollout.update, replacing(1));
}

#[test]
fn replica_that_the_quorum_needs_is_not_taken() {
    let mut scene = Scene::three();
    scene.outdate();
    scene.replace(1);
    scene.silence(1);
    assert_eq!(scene.plan().record, None);
}

#[test]
fn nothing_is_replaced_while_a_member_is_quarantined() {
    let mut scene = Scene::three();
    scene.position(1).applied = writes(10).union(&History::from_iter([(source(1), 1, 1)]));
    scene.step();
    scene.outdate();
    assert_eq!(scene.plan().record, None);
}

#[test]
fn preferred_primary_stops_waiting_before_its_only_replica_is_taken() {
    let mut scene = Scene::serving(2, Durability::Preferred);
    scene.outdate();
    assert_eq!(scene.advance().quorum.acks, 0);
    assert_eq!(scene.plan().record, None);
    scene.deliver(&[0, 1]);
    assert_eq!(scene.advance().rollout.update, replacing(1));
}

#[test]
fn cancelled_restart_takes_no_more_members() {
    let mut scene = Scene::three();
    scene.ask(RequestedAction::Restart);
    scene.step();
    assert!(scene.plan().record.unwrap().rollout.update.is_some());
    scene.request.as_mut().unwrap().cancelled = true;
    assert_eq!((scene.phase(), scene.plan().record), (OperationPhase::Cancelled, None));
}

#[test]
fn old_agent_is_replaced_only_when_a_restart_is_asked_for() {
    let mut scene = Scene::three();
    scene.existing.values_mut().for_each(|held| held.has_old_agent = true);
    assert_eq!(scene.plan().record, None);
    scene.ask(RequestedAction::Restart);
    scene.step();
    assert_eq!(scene.advance().rollout.update, replacing(2));
}

#[test]
fn members_stop_only_once_writes_have_ended() {
    let mut scene = Scene::three();
    scene.goal.stopped = true;
    scene.step();
    scene.position(0).applied = writes(11);
    assert_eq!(scene.plan().record, None);
    ALL.iter().for_each(|member| scene.position(*member).applied = writes(11));
    assert_eq!(scene.advance().primary(), None);
    assert!(!scene.look(platform_actions).stopped);
    scene.advance();
    assert!(scene.look(platform_actions).stopped);
}

#[test]
fn volume_is_given_up_only_once_another_replica_holds_every_write() {
    let mut scene = Scene::three();
    scene.ask(RequestedAction::Rebuild(Ordinal(2)));
    while scene.duty(2) != &DesiredState::Hold {
        scene.step();
    }
    scene.position(0).applied = writes(11);
    assert_eq!(scene.plan().record, None);
    scene.position(1).applied = writes(11);
    assert_eq!(scene.advance().members[&Ordinal(2)].vote, Vote::Lost);
    assert_eq!(scene.look(platform_actions).discard, Some((Ordinal(2), "volume 2".to_owned())));
}

#[test]
fn outdated_instance_that_cannot_take_its_copy_is_replaced_at_once() {
    let mut scene = Scene::three();
    scene.outdate();
    scene.fail_to_copy(2);
    assert_eq!(scene.look(platform_actions).replace, [(Ordinal(2), "pod 2".to_owned())].into());
}

/// No server starts, so "OFF" skips its trial. Then member 0 is back, and member 1 is not.
fn untried() -> Scene {
    let mut scene = Scene::serving(2, Durability::Required);
    let back = scene.seen(0).clone();
    scene.fail_to_start(0);
    scene.fail_to_copy(1);
    scene.goal.settings = settings("OFF");
    scene.step();
    *scene.seen(0) = back;
    scene.deliver(&[0]);
    scene
}

#[test]
fn untried_settings_that_keep_a_member_down_are_corrected_without_a_trial() {
    let mut scene = untried();
    scene.seen(0).settings = needs_restart();
    scene.goal.settings = settings("ON");
    assert_eq!(scene.advance().rollout.settings, settings("ON"));
}

#[test]
fn settings_that_a_member_has_run_on_give_way_only_to_a_trial() {
    let mut scene = untried();
    scene.step();
    scene.seen(0).settings = needs_restart();
    scene.goal.settings = settings("ON");
    assert_eq!(scene.plan().record, None);
}

#[test]
fn replica_with_nothing_to_fall_back_on_refuses_by_not_starting() {
    let mut scene = on_trial();
    scene.seen(2).settings = needs_restart();
    scene.step();
    scene.fail_to_start(2);
    assert!(scene.advance().rollout.settings_of(Ordinal(2)).is_empty());
    assert!(scene.report().refusal.unwrap().contains("the server does not start"));
}

#[test]
fn trial_that_keeps_a_voter_down_is_withdrawn_in_a_failover() {
    let mut scene = on_trial();
    scene.fail_over(&[1, 2]);
    scene.fail_to_start(2);
    assert_eq!(scene.advance().rollout.canary, None);
}

#[test]
fn turn_ends_though_its_member_is_due_again_and_cannot_be_spared() {
    let mut scene = Scene::three();
    scene.outdate();
    scene.step();
    scene.replace(2);
    scene.outdate();
    scene.silence(1);
    assert_eq!(scene.advance().rollout.update, None);
}

#[test]
fn member_that_is_to_be_rebuilt_first_helps_a_new_primary_to_serve() {
    let mut scene = Scene::serving(2, Durability::Required);
    scene.ask(RequestedAction::Rebuild(Ordinal(1)));
    while scene.duty(1) != &DesiredState::Hold {
        scene.step();
    }
    scene.record.as_mut().unwrap().stage = Stage::Promoting { cause: Cause::Stopped };
    for _ in 0..2 {
        scene.deliver(&[0, 1]);
        scene.seen(0).replication.activity = Activity::Leading { serving: false, starved: false };
        scene.record = scene.plan().record.or(scene.record.take());
        assert_eq!(scene.duty(1), &DesiredState::Follow);
    }
}

#[test]
fn rebuild_that_was_dropped_with_its_member_has_not_succeeded() {
    let mut scene = Scene::three();
    scene.ask(RequestedAction::Rebuild(Ordinal(2)));
    scene.step();
    scene.goal.members.remove(&Ordinal(2));
    scene.step();
    scene.goal.members.insert(Ordinal(2));
    assert_eq!(scene.phase(), OperationPhase::Pending);
    assert!(scene.advance().rollout.rebuild.is_some());
}

#[test]
fn rebuild_that_was_taken_up_for_an_earlier_disk_goes_on_with_the_present_one() {
    let mut scene = Scene::three();
    let present = Observation { disk: DiskId(99), ..scene.silence(2) };
    scene.ask(RequestedAction::Rebuild(Ordinal(2)));
    scene.step();
    scene.observations.insert(Ordinal(2), present);
    while scene.record().members[&Ordinal(2)].disk != DiskId(99) {
        scene.step();
    }
    assert_eq!(scene.advance().rollout.rebuild.as_ref().map(|it| it.disk), Some(DiskId(99)));
}

#[test]
fn settings_that_the_primary_must_take_first_restart_it_in_place_and_succeed_only_later() {
    let mut scene = on_trial();
    for member in ALL {
        scene.seen(*member).settings =
            SettingsState::PrimaryFirst(vec!["max_connections".to_owned()]);
    }
    scene.step();
    scene.step();
    let turn = scene.record().rollout.update.clone().expect("somebody has the turn");
    assert!(matches!(
        turn,
        MemberUpdate { member: Ordinal(0), action: UpdateAction::RestartAsPrimary(_) }
    ));

    (scene.seen(0).settings, scene.seen(0).started_under) = (SettingsState::Applied, 99);
    scene.step();
    assert_eq!((scene.plan().record, scene.phase()), (None, OperationPhase::Running));
}

#[test]
fn primary_that_pauses_by_ending_still_hands_over_as_a_switchover() {
    for (durability, awaits_it) in [(Durability::Required, false), (Durability::Async, true)] {
        let mut scene = Scene::serving(3, durability);
        scene.ask(RequestedAction::Switchover(Some(Ordinal(2))));
        scene.advance();
        scene.deliver(&[0, 1, 2]);
        scene.crash(0);
        scene.step();
        let cause = Cause::Switchover { to: Ordinal(2) };
        assert_eq!(scene.record().stage, Stage::Fencing { cause });
        let chosen = scene.plan().record.and_then(|next| next.primary());
        assert_eq!(chosen, Some(Ordinal(2)).filter(|_| !awaits_it));
    }
}

#[test]
fn an_expired_certificate_holds_whatever_would_cost_a_connection() {
    let expired = || {
        let mut scene = Scene::three();
        scene.seen(0).credentials.expiry = Some(Expiry::Past);
        scene
    };
    let mut scene = expired();
    scene.ask(RequestedAction::Switchover(None));
    assert_eq!((scene.plan().record, scene.phase()), (None, OperationPhase::Failed));

    let mut scene = expired();
    scene.goal.draining.insert(Ordinal(0));
    scene.outdate();
    assert_eq!(scene.plan().record, None);
    assert!(scene.report().message.contains("once the expired certificate is renewed"));
    scene.seen(0).credentials.expiry = None;
    assert!(scene.plan().record.is_some());

    let mut scene = expired();
    scene.outdate();
    scene.fail_to_start(2);
    assert_eq!(scene.advance().rollout.update, replacing(2));
}
