//! The policy `rebuild`, and the order in which rebuilds come.

use super::*;

#[test]
fn rebuild_deletes_the_volume_only_once_the_primarys_has_the_transactions() {
    let mut cluster = quarantined(3, Rebuild);
    assert_eq!(cluster.next_reasons(), ["ErrantMemberRebuild"]);
    cluster.settle();
    let transfer = SavedTransfer { from: Ordinal(1), to: Ordinal(0), transactions: errant(1) };
    assert_eq!(
        (cluster.platform_actions().transfer, cluster.platform_actions().discard),
        (Some(transfer), None)
    );
    cluster.seen(0).saved = errant(1);
    cluster.settle();
    assert_eq!(cluster.platform_actions().discard, Some((Ordinal(1), "volume 1".into())));
    cluster.replace_volume(1);
    cluster.settle();
    assert_eq!((cluster.platform_actions().discard, cluster.donor(1)), (None, Some(2)));
}

#[test]
fn volume_is_kept_while_its_quarantined_member_does_not_answer() {
    let mut cluster = transferred();
    cluster.disconnect(1);
    assert_eq!(cluster.plan().record, None);
    cluster.assert_message("Do not delete the member's volume");
}

#[test]
fn volume_that_is_new_already_is_not_deleted() {
    let mut cluster = transferred();
    cluster.replace_volume(1);
    cluster.step();
    assert_eq!(cluster.platform_actions().discard, None);
}

#[test]
fn return_to_manual_calls_a_rebuild_off() {
    let mut cluster = transferred();
    cluster.goal.policy = Manual;
    cluster.settle();
    assert_eq!((cluster.rebuilt(), cluster.platform_actions().discard), (None, None));
}

#[test]
fn only_replica_is_rebuilt_by_a_copy_that_saves_its_transactions() {
    let mut cluster = quarantined(2, Rebuild);
    cluster.step();
    cluster.step();
    assert!(
        matches!(cluster.desired_state(1), DesiredState::Copy(order) if order.tail == errant(1))
    );
}

#[test]
fn leaver_is_copied_over_only_once_its_transactions_are_on_a_volume_that_stays() {
    let mut cluster = quarantined(2, Rebuild);
    cluster.goal.members.remove(&Ordinal(1));
    cluster.settle();
    assert_eq!((cluster.donor(1), cluster.platform_actions().transfer.is_some()), (None, true));
}

#[test]
fn member_that_a_new_primary_needs_for_its_marker_is_rebuilt_before_that_serves() {
    for (policy, action) in
        [(Rebuild, None), (Manual, Some(RequestedAction::Resolve(Ordinal(1), Rebuild)))]
    {
        let mut cluster = quarantined(2, policy);
        cluster.crash(0);
        cluster.advance();
        let seen = cluster.seen(0);
        (seen.server, seen.replication.position) =
            (Server::Running, TestCluster::three().seen(0).replication.position.take());
        cluster.deliver(&[0, 1]);
        action.into_iter().for_each(|action| cluster.ask(action));
        for _ in 0..3 {
            cluster.step();
            cluster.seen(0).replication.activity =
                Activity::Leading { serving: false, starved: true };
        }
        assert!(matches!(cluster.record().stage, Stage::Promoting { .. }));
        assert_eq!(cluster.donor(1), Some(0));
    }
}

#[test]
fn resolution_goes_before_the_rebuild_of_a_member_that_cannot_be_spared() {
    let mut cluster = quarantined(3, Manual);
    cluster.ask(RequestedAction::Rebuild(Ordinal(2)));
    cluster.settle();
    assert_eq!(cluster.rebuilt(), Some(2));
    cluster.goal.policy = Rebuild;
    cluster.settle();
    assert_eq!((cluster.rebuilt(), cluster.phase()), (Some(1), OperationPhase::Pending));
}

#[test]
fn member_that_is_away_keeps_no_other_from_its_resolution() {
    let mut cluster = quarantined(5, Manual);
    cluster.write_errant(2);
    cluster.disconnect(1);
    cluster.goal.policy = Rebuild;
    cluster.step();
    assert_eq!(cluster.rebuilt(), Some(2));
}

#[test]
fn rebuild_that_was_called_off_leaves_the_way_free_for_an_injection() {
    let mut cluster = quarantined(3, Rebuild);
    cluster.settle();
    cluster.goal.policy = InjectEmpty;
    cluster.settle();
    assert!(cluster.record().rollout.inject_empty.is_some());
}
