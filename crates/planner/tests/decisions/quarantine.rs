//! What a quarantine halts, how each policy ends it, and how a broken replica is repaired.

mod harmless;

use quorate_api::ErrantPolicy::{self, InjectEmpty, Manual, Rebuild};
use quorate_api::{
    DesiredState, DiskId, Durability, History, OperationPhase, Ordinal, Phase, Scalar, Source,
    Stage, Vote,
};
use quorate_planner::{
    MemberResources, PlatformActions, RequestedAction, SavedTransfer, events, platform_actions,
    role, routes,
};
use quorate_protocol::{Activity, ReplicationFailure, Role, Server};

use crate::scene::{Scene, source, writes};

/// Three transactions that were written on this member.
fn forged(member: u16) -> History {
    History::from_iter([(source(member), 1, 3)])
}

impl Scene {
    fn give(&mut self, members: &[u16], history: &History) {
        for &member in members {
            self.position(member).applied = self.position(member).applied.union(history);
        }
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            if self.plan().record.is_none() {
                return;
            }
            self.step();
        }
        panic!("it goes round: {:?}", self.record());
    }

    /// Gets the member quarantined, marked, and its transactions saved on its own volume.
    fn forge(&mut self, member: u16) {
        self.give(&[member], &forged(member));
        self.step();
        let seen = self.seen(member);
        (seen.has_quarantine_file, seen.ready, seen.saved) = (true, false, forged(member));
    }

    /// Lets the primary and `replicas` commit the cover, and the member rejoin.
    fn cover(&mut self, member: u16, replicas: &[u16]) {
        self.give(&[&[0], replicas].concat(), &forged(member));
        self.settle();
        let seen = self.seen(member);
        (seen.has_quarantine_file, seen.ready) = (false, true);
    }

    fn replace_volume(&mut self, member: u16) {
        let held = MemberResources { volume: Some("fresh".into()), ..MemberResources::default() };
        self.existing.insert(Ordinal(member), held);
        let seen = self.seen(member);
        (seen.disk, seen.server, seen.record) = (DiskId(99), Server::Empty, None);
        (seen.has_quarantine_file, seen.replication.position) = (false, None);
    }

    fn platform_actions(&self) -> PlatformActions {
        self.look(platform_actions)
    }

    fn next_reasons(&self) -> Vec<&'static str> {
        let next = self.plan().record.expect("there is a plan");
        events("shop", quorate_api::LogTraits::NUMBERED, self.record.as_ref(), &next)
            .iter()
            .map(|it| it.reason)
            .collect()
    }

    fn rebuilt(&self) -> Option<u16> {
        self.record().rollout.rebuild.as_ref().map(|rebuild| rebuild.member.0)
    }

    fn donor(&self, member: u16) -> Option<u16> {
        match self.duty(member) {
            DesiredState::Copy(order) => Some(order.donor.0),
            _ => None,
        }
    }

    #[track_caller]
    fn says(&self, words: &str) {
        let message = self.report().message;
        assert!(message.contains(words), "{message}");
    }
}

/// Member 1 has just been quarantined.
fn quarantined(members: u16, policy: ErrantPolicy) -> Scene {
    let mut scene = Scene::serving(members, Durability::Required);
    scene.goal.policy = policy;
    scene.forge(1);
    scene
}

/// The primary has been told to cover the transactions of member 1.
fn covering(members: u16) -> Scene {
    let mut scene = quarantined(members, InjectEmpty);
    scene.settle();
    scene
}

/// Member 1 has rejoined, and kept its changes.
fn differing() -> Scene {
    let mut scene = covering(3);
    scene.cover(1, &[2]);
    scene
}

/// Member 1 is to be rebuilt, and the primary's volume has its transactions.
fn delivered() -> Scene {
    let mut scene = quarantined(3, Rebuild);
    scene.settle();
    scene.seen(0).saved = forged(1);
    scene
}

#[test]
fn manual_touches_nothing_and_says_what_a_user_can_do() {
    let scene = quarantined(3, Manual);
    assert_eq!((scene.plan().record, scene.platform_actions().discard), (None, None));
    assert_eq!((scene.report().phase, scene.report().undecided), (Phase::Degraded, true));
    scene.says("shop-1 is quarantined: it has 3 transactions (s1:1-3) that the primary lacks.");
    scene.says("quorate resolve shop shop-1 --policy rebuild");
    assert_eq!(scene.look(routes).replicas, [Ordinal(2)].into());
}

#[test]
fn rebuild_gives_the_volume_up_only_once_the_primarys_has_the_transactions() {
    let mut scene = quarantined(3, Rebuild);
    assert_eq!(scene.next_reasons(), ["ErrantMemberRebuild"]);
    scene.settle();
    let delivery = SavedTransfer { from: Ordinal(1), to: Ordinal(0), transactions: forged(1) };
    assert_eq!(
        (scene.platform_actions().transfer, scene.platform_actions().discard),
        (Some(delivery), None)
    );
    scene.seen(0).saved = forged(1);
    scene.settle();
    assert_eq!(scene.platform_actions().discard, Some((Ordinal(1), "volume 1".into())));
    scene.replace_volume(1);
    scene.settle();
    assert_eq!((scene.platform_actions().discard, scene.donor(1)), (None, Some(2)));
}

#[test]
fn volume_is_kept_while_its_quarantined_member_does_not_answer() {
    let mut scene = delivered();
    scene.silence(1);
    assert_eq!(scene.plan().record, None);
    scene.says("Do not delete the member's volume");
}

#[test]
fn volume_that_is_new_already_is_not_given_up() {
    let mut scene = delivered();
    scene.replace_volume(1);
    scene.step();
    assert_eq!(scene.platform_actions().discard, None);
}

#[test]
fn return_to_manual_calls_a_rebuild_off() {
    let mut scene = delivered();
    scene.goal.policy = Manual;
    scene.settle();
    assert_eq!((scene.rebuilt(), scene.platform_actions().discard), (None, None));
}

#[test]
fn only_replica_is_rebuilt_by_a_copy_that_saves_its_transactions() {
    let mut scene = quarantined(2, Rebuild);
    scene.step();
    scene.step();
    assert!(matches!(scene.duty(1), DesiredState::Copy(order) if order.tail == forged(1)));
}

#[test]
fn leaver_is_copied_over_only_once_its_transactions_are_on_a_volume_that_stays() {
    let mut scene = quarantined(2, Rebuild);
    scene.goal.members.remove(&Ordinal(1));
    scene.settle();
    assert_eq!((scene.donor(1), scene.platform_actions().transfer.is_some()), (None, true));
}

#[test]
fn member_that_a_new_primary_needs_for_its_marker_is_rebuilt_before_that_serves() {
    for (policy, action) in
        [(Rebuild, None), (Manual, Some(RequestedAction::Resolve(Ordinal(1), Rebuild)))]
    {
        let mut scene = quarantined(2, policy);
        scene.crash(0);
        scene.advance();
        let seen = scene.seen(0);
        (seen.server, seen.replication.position) =
            (Server::Running, Scene::three().seen(0).replication.position.take());
        scene.deliver(&[0, 1]);
        action.into_iter().for_each(|action| scene.ask(action));
        for _ in 0..3 {
            scene.step();
            scene.seen(0).replication.activity =
                Activity::Leading { serving: false, starved: true };
        }
        assert!(matches!(scene.record().stage, Stage::Promoting { .. }));
        assert_eq!(scene.donor(1), Some(0));
    }
}

#[test]
fn cure_goes_before_the_rebuild_of_a_member_that_cannot_be_spared() {
    let mut scene = quarantined(3, Manual);
    scene.ask(RequestedAction::Rebuild(Ordinal(2)));
    scene.settle();
    assert_eq!(scene.rebuilt(), Some(2));
    scene.goal.policy = Rebuild;
    scene.settle();
    assert_eq!((scene.rebuilt(), scene.phase()), (Some(1), OperationPhase::Pending));
}

#[test]
fn member_that_is_away_keeps_no_other_from_its_cure() {
    let mut scene = quarantined(5, Manual);
    scene.forge(2);
    scene.silence(1);
    scene.goal.policy = Rebuild;
    scene.step();
    assert_eq!(scene.rebuilt(), Some(2));
}

#[test]
fn rebuild_that_was_called_off_leaves_the_way_free_for_a_cover() {
    let mut scene = quarantined(3, Rebuild);
    scene.settle();
    scene.goal.policy = InjectEmpty;
    scene.settle();
    assert!(scene.record().rollout.inject_empty.is_some());
}

#[test]
fn inject_empty_has_the_primary_cover_the_transactions_and_the_member_rejoin() {
    assert_eq!(quarantined(3, InjectEmpty).next_reasons(), ["ErrantGTIDsInjectEmpty"]);
    let terms = role(covering(3).record(), Ordinal(0));
    assert!(matches!(terms, Some(Role::Primary(terms)) if terms.inject_empty == forged(1)));
    let scene = differing();
    assert_eq!(
        (scene.duty(1), &scene.record().rollout.inject_empty),
        (&DesiredState::Follow, &None)
    );
    assert!(scene.report().differing.is_some_and(|it| it.contains("shop-1 may differ")));
}

#[test]
fn cover_is_refused_if_it_is_too_large_or_takes_a_later_marker_or_nobody_can_acknowledge_it() {
    for (members, more, why) in [
        (3, Some((source(1), 1, 1_000_001)), "cover at most 1000000."),
        (3, Some((Source::Markers, 2, 2)), "numbers that Quorate has yet to use."),
        (2, None, "Too few replicas are out of quarantine"),
    ] {
        let mut scene = quarantined(members, InjectEmpty);
        scene.give(&[1], &more.into_iter().collect());
        scene.settle();
        assert!(scene.record().rollout.inject_empty.is_none() && scene.report().undecided);
        scene.says(why);
    }
}

#[test]
fn failover_does_not_take_half_a_cover_for_errant_after_a_return_to_manual() {
    let mut scene = covering(3);
    scene.goal.policy = Manual;
    scene.settle();
    scene.give(&[0, 2], &History::from_iter([(source(1), 1, 1)]));
    scene.fail_over(&[1, 2]);
    assert_eq!(scene.advance().primary(), Some(Ordinal(2)));
}

#[test]
fn cover_frees_nobody_before_the_primary_has_it_and_then_all_who_had_the_originals_differ() {
    let mut scene = Scene::serving(5, Durability::Required);
    scene.goal.policy = InjectEmpty;
    scene.give(&[2], &forged(1));
    scene.forge(1);
    scene.settle();
    assert_eq!(scene.duty(2), &DesiredState::Quarantine { errant: forged(1) });
    scene.cover(1, &[3, 4]);
    assert!(scene.record().rollout.differing.keys().eq(&[Ordinal(1), Ordinal(2)]));
}

#[test]
fn quarantine_that_ends_in_a_failover_is_noted_as_a_difference_too() {
    let mut scene = covering(3);
    scene.give(&[2], &forged(1));
    scene.fail_over(&[1, 2]);
    scene.settle();
    assert!(scene.report().members[&Ordinal(1)].differs);
}

#[test]
fn unacknowledged_cover_of_a_deposed_primary_is_a_tail() {
    let mut scene = covering(3);
    scene.give(&[0], &History::from_iter([(source(1), 1, 1)]));
    let deposed = scene.fail_over(&[1, 2]);
    scene.step();
    scene.observations.insert(Ordinal(0), deposed);
    scene.step();
    scene.step();
    assert_eq!(scene.donor(0), Some(2));
}

#[test]
fn originals_of_a_cover_do_not_make_a_member_that_is_behind_a_rival() {
    let mut scene = differing();
    scene.position(2).applied = writes(11);
    scene.fail_over(&[1, 2]);
    assert_eq!(scene.advance().primary(), Some(Ordinal(2)));
}

#[test]
fn resolve_overrides_manual_and_succeeds_once_the_member_has_rejoined() {
    let mut scene = quarantined(3, Manual);
    scene.ask(RequestedAction::Resolve(Ordinal(1), InjectEmpty));
    scene.settle();
    assert_eq!(scene.phase(), OperationPhase::Running);
    scene.cover(1, &[2]);
    assert_eq!(scene.phase(), OperationPhase::Succeeded);
}

#[test]
fn resolve_adopts_the_cure_that_the_policy_has_begun() {
    let mut scene = quarantined(3, Rebuild);
    scene.settle();
    scene.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    scene.settle();
    assert_eq!(scene.phase(), OperationPhase::Running);
}

#[test]
fn resolve_fails_for_a_member_that_is_not_quarantined() {
    let mut scene = Scene::three();
    scene.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    assert_eq!((scene.plan().record, scene.phase()), (None, OperationPhase::Failed));
}

#[test]
fn rollout_halts_and_says_why() {
    let mut scene = quarantined(5, Manual);
    scene.existing.values_mut().for_each(|held| held.outdated = true);
    assert_eq!(scene.plan().record, None);
    scene.says("nothing is restarted while a member is quarantined");
    scene.goal.settings.insert("sql_mode".into(), Scalar::Text("ANSI".into()));
    assert_eq!(scene.plan().record, None);
    scene.says("New settings wait while a member is quarantined.");
    scene.goal.policy = Rebuild;
    scene.step();
    assert_eq!(scene.rebuilt(), Some(1));
}

#[test]
fn scaling_halts_in_both_directions_and_says_why() {
    for size in [3, 7] {
        let mut scene = quarantined(5, Manual);
        scene.goal.members = (0..size).map(Ordinal).collect();
        assert_eq!((scene.plan().record, scene.platform_actions().members.len()), (None, 5));
        scene.says("Scaling waits while a member is quarantined.");
    }
}

#[test]
fn halt_removes_no_volume_of_a_member_that_has_no_seat_yet() {
    let mut scene = quarantined(3, Manual);
    scene.goal.members.insert(Ordinal(3));
    scene.existing.insert(
        Ordinal(3),
        MemberResources { volume: Some("kept".into()), ..MemberResources::default() },
    );
    assert!(scene.platform_actions().members.contains(&Ordinal(3)));
}

#[test]
fn failover_does_not_halt_and_passes_over_a_quarantined_or_marked_member() {
    let mut marked = Scene::three();
    marked.seen(1).has_quarantine_file = true;
    for mut scene in [quarantined(3, Manual), marked] {
        assert_eq!(scene.look(routes).successor, Some(Ordinal(2)));
        scene.fail_over(&[1, 2]);
        assert_eq!(scene.advance().primary(), Some(Ordinal(2)));
    }
}

#[test]
fn member_whose_data_may_differ_is_the_last_choice_as_successor() {
    let mut scene = differing();
    assert_eq!(scene.look(routes).successor, Some(Ordinal(2)));
    scene.fail_over(&[1, 2]);
    assert_eq!(scene.advance().primary(), Some(Ordinal(2)));

    let mut scene = differing();
    scene.silence(2);
    assert_eq!(scene.look(routes).successor, Some(Ordinal(1)));
}

#[test]
fn member_that_is_quarantined_or_may_differ_is_passed_over_as_donor() {
    for mut scene in [quarantined(3, Manual), differing()] {
        scene.replace_volume(2);
        scene.settle();
        assert_eq!(
            (scene.donor(2), scene.record().members[&Ordinal(2)].vote),
            (Some(0), Vote::Lost)
        );
    }
}

#[test]
fn replica_whose_logs_are_gone_or_whose_applier_is_stuck_copies_from_the_primary() {
    for breakage in [ReplicationFailure::LogGone, ReplicationFailure::ApplierStuck] {
        let mut scene = Scene::three();
        scene.seen(1).replication.failure = Some(breakage);
        scene.advance();
        assert_eq!(scene.donor(1), Some(0));
    }
}

#[test]
fn broken_replica_without_room_is_erased_only_while_another_holds_all_that_it_does() {
    for (count, erased) in [(10, true), (9, false)] {
        let mut scene = Scene::three();
        scene.position(2).applied = writes(count);
        let seen = scene.seen(1);
        (seen.replication.failure, seen.room_for_copy) =
            (Some(ReplicationFailure::ApplierStuck), false);
        scene.advance();
        assert_eq!(matches!(scene.duty(1), DesiredState::Erase { .. }), erased);
    }
}

#[test]
fn applier_that_may_yet_recover_or_lacks_room_is_left_alone() {
    for (breakage, filling) in [
        (ReplicationFailure::ApplierFailed, None),
        (ReplicationFailure::ApplierStuck, Some([].into())),
    ] {
        let mut scene = Scene::three();
        let seen = scene.seen(1);
        (seen.replication.failure, seen.volume_filling) = (Some(breakage), filling);
        assert_eq!(scene.plan().record, None);
        scene.says("shop-1 cannot apply what it receives");
    }
}

#[test]
fn rebuild_of_a_member_that_is_removed_before_its_copy_does_not_succeed() {
    let mut scene = Scene::three();
    scene.ask(RequestedAction::Rebuild(Ordinal(1)));
    scene.settle();
    scene.replace_volume(1);
    scene.settle();
    scene.goal.members.remove(&Ordinal(1));
    assert_eq!(scene.phase(), OperationPhase::Failed);
}

#[test]
fn marked_member_whose_copy_was_given_up_is_compared_again_before_it_is_rebuilt() {
    let mut scene = quarantined(3, Manual);
    scene.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    scene.settle();
    scene
        .record
        .iter_mut()
        .flat_map(|it| it.members.get_mut(&Ordinal(1)))
        .for_each(|it| it.desired_state = DesiredState::Hold);
    scene.deliver(&[0, 1, 2]);
    let seen = scene.seen(1);
    (seen.confirmed, seen.problem) = (false, Some("the donor does not answer".into()));
    assert_eq!(scene.plan().record, None);
}

#[test]
fn write_under_the_primarys_numbers_is_not_cured_by_the_primary_catching_up() {
    let mut scene = Scene::three();
    let clash = writes(11).without(&writes(10));
    scene.goal.policy = InjectEmpty;
    scene.seen(1).conflicting = clash.clone();
    scene.give(&[0, 1, 2], &clash);
    scene.settle();
    assert_eq!(scene.duty(1), &DesiredState::Quarantine { errant: clash });
    scene.says("the primary's own numbers");
}

#[test]
fn only_a_user_can_have_transactions_discarded_that_no_log_holds() {
    let mut scene = quarantined(3, Rebuild);
    scene.seen(1).unlogged = forged(1);
    assert_eq!((scene.plan().record, scene.report().undecided), (None, true));
    scene.says("cannot be saved");
    scene.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    scene.settle();
    assert_eq!(scene.rebuilt(), Some(1));
}
