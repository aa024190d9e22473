//! What a quarantine halts, how each policy ends it, and how a broken replica is repaired.

mod harmless;
mod inject_empty;
mod rebuild;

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

use crate::test_cluster::{TestCluster, source, writes};

/// Three transactions that were written on this member.
fn errant(member: u16) -> History {
    History::from_iter([(source(member), 1, 3)])
}

impl TestCluster {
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
        panic!("the planner loops: {:?}", self.record());
    }

    /// Writes to the member, so that it is quarantined and saves the transactions on its own volume.
    fn write_errant(&mut self, member: u16) {
        self.give(&[member], &errant(member));
        self.step();
        let seen = self.seen(member);
        (seen.has_quarantine_file, seen.ready, seen.saved) = (true, false, errant(member));
    }

    /// Lets the primary and `replicas` commit the empty transactions, and the member rejoin.
    fn finish_injection(&mut self, member: u16, replicas: &[u16]) {
        self.give(&[&[0], replicas].concat(), &errant(member));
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
        self.with_view(platform_actions)
    }

    fn next_reasons(&self) -> Vec<&'static str> {
        let next = self.plan().record.expect("there is a plan");
        events("shop", quorate_api::LogTraits::NUMBERED, self.record.as_ref(), &next)
            .iter()
            .map(|event| event.reason)
            .collect()
    }

    fn rebuilt(&self) -> Option<u16> {
        self.record().rollout.rebuild.as_ref().map(|rebuild| rebuild.member.0)
    }

    fn donor(&self, member: u16) -> Option<u16> {
        match self.desired_state(member) {
            DesiredState::Copy(order) => Some(order.donor.0),
            _ => None,
        }
    }

    #[track_caller]
    fn assert_message(&self, words: &str) {
        let message = self.report().message;
        assert!(message.contains(words), "{message}");
    }
}

/// Member 1 has just been quarantined.
fn quarantined(members: u16, policy: ErrantPolicy) -> TestCluster {
    let mut cluster = TestCluster::serving(members, Durability::Required);
    cluster.goal.policy = policy;
    cluster.write_errant(1);
    cluster
}

/// The primary has been told to inject empty transactions for those of member 1.
fn injecting(members: u16) -> TestCluster {
    let mut cluster = quarantined(members, InjectEmpty);
    cluster.settle();
    cluster
}

/// Member 1 has rejoined, and kept its changes.
fn differing() -> TestCluster {
    let mut cluster = injecting(3);
    cluster.finish_injection(1, &[2]);
    cluster
}

/// Member 1 is to be rebuilt, and the primary's volume has its transactions.
fn transferred() -> TestCluster {
    let mut cluster = quarantined(3, Rebuild);
    cluster.settle();
    cluster.seen(0).saved = errant(1);
    cluster
}

#[test]
fn manual_touches_nothing_and_says_what_a_user_can_do() {
    let cluster = quarantined(3, Manual);
    assert_eq!((cluster.plan().record, cluster.platform_actions().discard), (None, None));
    assert_eq!((cluster.report().phase, cluster.report().undecided), (Phase::Degraded, true));
    cluster.assert_message(
        "shop-1 is quarantined: it has 3 transactions (s1:1-3) that the primary lacks.",
    );
    cluster.assert_message("quorate resolve shop shop-1 --policy rebuild");
    assert_eq!(cluster.with_view(routes).replicas, [Ordinal(2)].into());
}

#[test]
fn resolve_overrides_manual_and_succeeds_once_the_member_has_rejoined() {
    let mut cluster = quarantined(3, Manual);
    cluster.ask(RequestedAction::Resolve(Ordinal(1), InjectEmpty));
    cluster.settle();
    assert_eq!(cluster.phase(), OperationPhase::Running);
    cluster.finish_injection(1, &[2]);
    assert_eq!(cluster.phase(), OperationPhase::Succeeded);
}

#[test]
fn resolve_adopts_the_resolution_that_the_policy_has_begun() {
    let mut cluster = quarantined(3, Rebuild);
    cluster.settle();
    cluster.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    cluster.settle();
    assert_eq!(cluster.phase(), OperationPhase::Running);
}

#[test]
fn resolve_fails_for_a_member_that_is_not_quarantined() {
    let mut cluster = TestCluster::three();
    cluster.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    assert_eq!((cluster.plan().record, cluster.phase()), (None, OperationPhase::Failed));
}

#[test]
fn rollout_halts_and_says_why() {
    let mut cluster = quarantined(5, Manual);
    cluster.existing.values_mut().for_each(|held| held.outdated = true);
    assert_eq!(cluster.plan().record, None);
    cluster.assert_message("nothing is restarted while a member is quarantined");
    cluster.goal.settings.insert("sql_mode".into(), Scalar::Text("ANSI".into()));
    assert_eq!(cluster.plan().record, None);
    cluster.assert_message("New settings wait while a member is quarantined.");
    cluster.goal.policy = Rebuild;
    cluster.step();
    assert_eq!(cluster.rebuilt(), Some(1));
}

#[test]
fn scaling_halts_in_both_directions_and_says_why() {
    for size in [3, 7] {
        let mut cluster = quarantined(5, Manual);
        cluster.goal.members = (0..size).map(Ordinal).collect();
        assert_eq!((cluster.plan().record, cluster.platform_actions().members.len()), (None, 5));
        cluster.assert_message("Scaling waits while a member is quarantined.");
    }
}

#[test]
fn halt_removes_no_volume_of_a_member_that_is_not_in_the_record_yet() {
    let mut cluster = quarantined(3, Manual);
    cluster.goal.members.insert(Ordinal(3));
    cluster.existing.insert(
        Ordinal(3),
        MemberResources { volume: Some("kept".into()), ..MemberResources::default() },
    );
    assert!(cluster.platform_actions().members.contains(&Ordinal(3)));
}

#[test]
fn failover_does_not_halt_and_passes_over_a_quarantined_or_marked_member() {
    let mut marked = TestCluster::three();
    marked.seen(1).has_quarantine_file = true;
    for mut cluster in [quarantined(3, Manual), marked] {
        assert_eq!(cluster.with_view(routes).successor, Some(Ordinal(2)));
        cluster.fail_over(&[1, 2]);
        assert_eq!(cluster.advance().primary(), Some(Ordinal(2)));
    }
}

#[test]
fn member_whose_data_may_differ_is_the_last_choice_as_successor() {
    let mut cluster = differing();
    assert_eq!(cluster.with_view(routes).successor, Some(Ordinal(2)));
    cluster.fail_over(&[1, 2]);
    assert_eq!(cluster.advance().primary(), Some(Ordinal(2)));

    let mut cluster = differing();
    cluster.disconnect(2);
    assert_eq!(cluster.with_view(routes).successor, Some(Ordinal(1)));
}

#[test]
fn member_that_is_quarantined_or_may_differ_is_passed_over_as_donor() {
    for mut cluster in [quarantined(3, Manual), differing()] {
        cluster.replace_volume(2);
        cluster.settle();
        assert_eq!(
            (cluster.donor(2), cluster.record().members[&Ordinal(2)].vote),
            (Some(0), Vote::Lost)
        );
    }
}

#[test]
fn replica_whose_logs_are_gone_or_whose_applier_is_stuck_copies_from_the_primary() {
    for failure in [ReplicationFailure::LogGone, ReplicationFailure::ApplierStuck] {
        let mut cluster = TestCluster::three();
        cluster.seen(1).replication.failure = Some(failure);
        cluster.advance();
        assert_eq!(cluster.donor(1), Some(0));
    }
}

#[test]
fn broken_replica_without_room_is_generationsed_only_while_another_holds_all_that_it_does() {
    for (count, erased) in [(10, true), (9, false)] {
        let mut cluster = TestCluster::three();
        cluster.position(2).applied = writes(count);
        let seen = cluster.seen(1);
        (seen.replication.failure, seen.room_for_copy) =
            (Some(ReplicationFailure::ApplierStuck), false);
        cluster.advance();
        assert_eq!(matches!(cluster.desired_state(1), DesiredState::Erase { .. }), erased);
    }
}

#[test]
fn applier_that_may_yet_recover_or_lacks_room_is_left_alone() {
    for (failure, filling) in [
        (ReplicationFailure::ApplierFailed, None),
        (ReplicationFailure::ApplierStuck, Some([].into())),
    ] {
        let mut cluster = TestCluster::three();
        let seen = cluster.seen(1);
        (seen.replication.failure, seen.volume_filling) = (Some(failure), filling);
        assert_eq!(cluster.plan().record, None);
        cluster.assert_message("shop-1 cannot apply what it receives");
    }
}

#[test]
fn rebuild_of_a_member_that_is_removed_before_its_copy_does_not_succeed() {
    let mut cluster = TestCluster::three();
    cluster.ask(RequestedAction::Rebuild(Ordinal(1)));
    cluster.settle();
    cluster.replace_volume(1);
    cluster.settle();
    cluster.goal.members.remove(&Ordinal(1));
    assert_eq!(cluster.phase(), OperationPhase::Failed);
}

#[test]
fn marked_member_whose_copy_was_abandoned_is_compared_again_before_it_is_rebuilt() {
    let mut cluster = quarantined(3, Manual);
    cluster.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    cluster.settle();
    cluster
        .record
        .iter_mut()
        .flat_map(|record| record.members.get_mut(&Ordinal(1)))
        .for_each(|entry| entry.desired_state = DesiredState::Hold);
    cluster.deliver(&[0, 1, 2]);
    let seen = cluster.seen(1);
    (seen.confirmed, seen.problem) = (false, Some("the donor does not answer".into()));
    assert_eq!(cluster.plan().record, None);
}

#[test]
fn write_under_the_primarys_numbers_is_not_resolved_by_the_primary_catching_up() {
    let mut cluster = TestCluster::three();
    let conflict = writes(11).without(&writes(10));
    cluster.goal.policy = InjectEmpty;
    cluster.seen(1).conflicting = conflict.clone();
    cluster.give(&[0, 1, 2], &conflict);
    cluster.settle();
    assert_eq!(cluster.desired_state(1), &DesiredState::Quarantine { errant: conflict });
    cluster.assert_message("the primary's own numbers");
}

#[test]
fn only_a_user_can_have_transactions_discarded_that_no_log_holds() {
    let mut cluster = quarantined(3, Rebuild);
    cluster.seen(1).unlogged = errant(1);
    assert_eq!((cluster.plan().record, cluster.report().undecided), (None, true));
    cluster.assert_message("cannot be saved");
    cluster.ask(RequestedAction::Resolve(Ordinal(1), Rebuild));
    cluster.settle();
    assert_eq!(cluster.rebuilt(), Some(1));
}
