//! What a switchover waits for, and when a failover chooses again.

use std::time::Duration;

use quorate_api::{Cause, Ordinal, Stage, Step};
use quorate_planner::RequestedAction;
use quorate_protocol::{Activity, Contact, Preparation};

use crate::test_cluster::{TestCluster, writes};

#[test]
fn writes_go_on_until_the_primary_has_prepared_and_then_it_gets_no_new_connection() {
    let (mut cluster, to) = (TestCluster::three(), Ordinal(1));
    cluster.seen(0).preparation = Some(Preparation::Transactions);
    cluster.ask(RequestedAction::Switchover(Some(to)));
    assert_eq!(cluster.advance().step(), Some(&Step::CatchUp { to }));
    cluster.deliver(&[0, 1, 2]);
    for (preparation, words) in [
        (Preparation::Checkpoint, "writes a checkpoint"),
        (Preparation::Transactions, "Open transactions"),
    ] {
        cluster.seen(0).preparation = Some(preparation);
        assert_eq!(cluster.plan().record, None);
        assert!(cluster.report().message.contains(words));
        assert!(!cluster.with_view(quorate_planner::routes).is_primary_leaving);
    }
    cluster.seen(0).preparation = None;
    assert_eq!(cluster.advance().step(), Some(&Step::Pause { to }));
    assert!(cluster.with_view(quorate_planner::routes).is_primary_leaving);
}

/// Member 0 has crashed and is back. Member 1 was chosen, and has its last write still to apply.
fn with_slow_successor() -> TestCluster {
    let mut cluster = TestCluster::three();
    for replica in [1, 2] {
        let position = cluster.position(replica);
        (position.applied, position.received) = (writes(9), writes(10));
    }
    let old_primary = cluster.fail_over(&[1, 2]);
    assert_eq!(cluster.advance().primary(), Some(Ordinal(1)));
    cluster.observations.insert(Ordinal(0), old_primary);
    cluster.deliver(&[0, 1, 2]);
    cluster.seen(1).replication.activity = Activity::Leading { serving: false, starved: false };
    for replica in [0, 2] {
        cluster.seen(replica).replication.contact = Contact::Heard;
    }
    cluster
}

#[test]
fn an_old_primary_that_is_back_before_its_successor_has_applied_everything_leads_again() {
    let mut cluster = with_slow_successor();
    assert!(cluster.report().message.contains("shop-1 applies what it has received"));
    assert_eq!(cluster.plan().record.and_then(|next| next.primary()), Some(Ordinal(1)));
    cluster.stage_age = Duration::from_secs(2);
    let cause = Cause::Backlog { to: Ordinal(0) };
    assert_eq!(cluster.advance().stage, Stage::Fencing { cause });

    cluster.stage_age = Duration::ZERO;
    cluster.deliver(&[1, 2]);
    assert_eq!(cluster.plan().record, None, "it chose before the quicker member was fenced");
    cluster.deliver(&[0]);
    assert_eq!(cluster.advance().primary(), Some(Ordinal(0)));
}

#[test]
fn a_slow_successor_stays_if_the_other_member_has_a_tail_or_is_cut_off_or_an_agent_is_old() {
    let changes: [fn(&mut TestCluster); 3] = [
        |cluster| cluster.seen(0).replication.contact = Contact::Silent,
        |cluster| cluster.position(0).applied = writes(11),
        |cluster| cluster.seen(2).protocol = 1,
    ];
    for change in changes {
        let mut cluster = with_slow_successor();
        cluster.stage_age = Duration::from_secs(2);
        change(&mut cluster);
        assert!(cluster.plan().record.is_none_or(|next| next.epoch == cluster.record().epoch));
    }
}

#[test]
fn a_deposed_primary_does_not_win_the_second_choice_through_its_tail() {
    let mut cluster = with_slow_successor();
    cluster.position(0).applied = writes(11);
    cluster.position(2).applied = writes(10);
    cluster.stage_age = Duration::from_secs(2);
    assert_eq!(
        cluster.advance().stage,
        Stage::Fencing { cause: Cause::Backlog { to: Ordinal(2) } }
    );
    cluster.deliver(&[0, 1, 2]);
    assert_eq!(cluster.advance().primary(), Some(Ordinal(2)));
}
