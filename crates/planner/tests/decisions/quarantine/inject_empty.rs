//! The policy `inject-empty`, and failovers while it is at work.

use super::*;

#[test]
fn inject_empty_has_the_primary_inject_the_transactions_and_the_member_rejoin() {
    assert_eq!(quarantined(3, InjectEmpty).next_reasons(), ["ErrantGTIDsInjectEmpty"]);
    let role_of_primary = role(injecting(3).record(), Ordinal(0));
    assert!(
        matches!(role_of_primary, Some(Role::Primary(leadership)) if leadership.inject_empty == errant(1))
    );
    let cluster = differing();
    assert_eq!(
        (cluster.desired_state(1), &cluster.record().rollout.inject_empty),
        (&DesiredState::Follow, &None)
    );
    assert!(
        cluster.report().differing.is_some_and(|message| message.contains("shop-1 may differ"))
    );
}

#[test]
fn injection_is_refused_if_it_is_too_large_or_takes_a_later_marker_or_nobody_can_acknowledge_it() {
    for (members, more, why) in [
        (3, Some((source(1), 1, 1_000_001)), "At most 1000000 empty transactions"),
        (3, Some((Source::Markers, 2, 2)), "numbers that Quorate has yet to use."),
        (2, None, "Too few replicas are out of quarantine"),
    ] {
        let mut cluster = quarantined(members, InjectEmpty);
        cluster.give(&[1], &more.into_iter().collect());
        cluster.settle();
        assert!(cluster.record().rollout.inject_empty.is_none() && cluster.report().undecided);
        cluster.assert_message(why);
    }
}

#[test]
fn failover_does_not_take_half_an_injection_for_errant_after_a_return_to_manual() {
    let mut cluster = injecting(3);
    cluster.goal.policy = Manual;
    cluster.settle();
    cluster.give(&[0, 2], &History::from_iter([(source(1), 1, 1)]));
    cluster.fail_over(&[1, 2]);
    assert_eq!(cluster.advance().primary(), Some(Ordinal(2)));
}

#[test]
fn injection_frees_nobody_before_the_primary_has_it_and_then_all_who_had_the_originals_differ() {
    let mut cluster = TestCluster::serving(5, Durability::Required);
    cluster.goal.policy = InjectEmpty;
    cluster.give(&[2], &errant(1));
    cluster.write_errant(1);
    cluster.settle();
    assert_eq!(cluster.desired_state(2), &DesiredState::Quarantine { errant: errant(1) });
    cluster.finish_injection(1, &[3, 4]);
    assert!(cluster.record().rollout.differing.keys().eq(&[Ordinal(1), Ordinal(2)]));
}

#[test]
fn quarantine_that_ends_in_a_failover_is_noted_as_a_difference_too() {
    let mut cluster = injecting(3);
    cluster.give(&[2], &errant(1));
    cluster.fail_over(&[1, 2]);
    cluster.settle();
    assert!(cluster.report().members[&Ordinal(1)].differs);
}

#[test]
fn unacknowledged_injection_of_a_deposed_primary_is_a_tail() {
    let mut cluster = injecting(3);
    cluster.give(&[0], &History::from_iter([(source(1), 1, 1)]));
    let deposed = cluster.fail_over(&[1, 2]);
    cluster.step();
    cluster.observations.insert(Ordinal(0), deposed);
    cluster.step();
    cluster.step();
    assert_eq!(cluster.donor(0), Some(2));
}

#[test]
fn originals_of_an_injection_do_not_make_a_member_that_is_behind_a_rival() {
    let mut cluster = differing();
    cluster.position(2).applied = writes(11);
    cluster.fail_over(&[1, 2]);
    assert_eq!(cluster.advance().primary(), Some(Ordinal(2)));
}
