use std::time::Duration;

use quorate_api::{DiskId, Source};
use quorate_protocol::{Contact, PROTOCOL, Position, Replication};

use super::*;

/// A cluster of three voters, with shop-1 as the primary.
pub fn running() -> DatabaseCluster {
    let address = |port| json!({"host": "127.0.0.1", "port": port});
    let member = |n: u16, role| {
        json!({
            "name": format!("shop-{n}"), "role": role, "ready": true, "quarantined": false,
            "pendingRestart": false, "address": address(4000 + n), "version": "8.4.2",
        })
    };
    // The record uses its stored keys, which docs/glossary.md explains.
    let voter = json!({"disk": "1", "vote": "counted", "duty": "follow"});
    let cluster = json!({
        "metadata": {
            "name": "shop", "namespace": "default", "generation": 1,
            "creationTimestamp": "2026-01-01T00:00:00Z",
        },
        "spec": {"engine": "mysql"},
        "status": {
            "phase": "Ready", "observedGeneration": 1, "version": "8.4", "primary": "shop-1",
            "successor": "shop-0", "readyMembers": 3,
            "endpoints": {"readWrite": address(3306), "readOnly": address(3307)},
            "members": [member(0, "replica"), member(1, "primary"), member(2, "replica")],
            "record": {
                "format": 1, "epoch": 2, "revision": 9, "stage": {"serving": {"step": null}},
                "quorum": {"acks": 1, "synchronous": true}, "reigns": [], "formed": true,
                "seats": {"0": voter, "1": voter, "2": voter},
            },
        },
    });
    serde_json::from_value(cluster).unwrap()
}

fn observed(member: u16, activity: Activity, transactions: u64) -> (Ordinal, Observation) {
    let source = Source::from("a".to_owned());
    let applied: History = [(source.clone(), 1, transactions)].into_iter().collect();
    let position = Some(Position { source, received: applied.clone(), applied });
    let contact = Contact::Heard;
    let replication = Replication { position, activity, failure: None, contact, saw_primary: true };
    let observation = json!({
        "protocol": PROTOCOL, "member": member, "disk": DiskId(1), "confirmed": true,
        "server": Server::Running, "replication": replication, "ready": true,
        "tuning": "applied", "startedUnder": 1, "marked": false, "saved": {},
        "unlogged": {}, "clash": {}, "roomForCopy": true,
    });
    (Ordinal(member), serde_json::from_value(observation).unwrap())
}

fn two_of_three() -> Observations {
    let following = Activity::Following { receiving: true, lag: Duration::from_millis(1500) };
    let leading = Activity::Leading { serving: true, starved: false };
    [observed(0, following, 7), observed(1, leading, 10)].into()
}

#[test]
fn the_topology_puts_the_primary_first_and_a_silent_member_is_unknown() {
    let expected = "\
Cluster:     shop (mysql 8.4)
Phase:       Ready
Durability:  required
Epoch:       2
Read-write:  127.0.0.1:3306
Read-only:   127.0.0.1:3307

MEMBER   ROLE      READY     VOTE   ADDRESS          VERSION   LAG       NOTES
shop-1   primary   yes       yes    127.0.0.1:4001   8.4.2     -
shop-0   replica   yes       yes    127.0.0.1:4000   8.4.2     1.5s      successor
shop-2   replica   unknown   yes    127.0.0.1:4002   8.4.2     unknown   agent does not answer";
    assert_eq!(topology(&running(), Some(&two_of_three()), true), expected);
}

#[test]
fn a_replica_that_receives_nothing_has_unknown_lag() {
    let cut_off = Activity::Following { receiving: false, lag: Duration::ZERO };
    assert_eq!(lag(Some(&observed(0, cut_off, 1).1)), UNKNOWN);
}

#[test]
fn with_no_operator_a_stored_status_is_not_passed_off_as_current() {
    let overview = overview(&[running()], false, false, Timestamp::UNIX_EPOCH);
    for text in [topology(&running(), Some(&Observations::new()), false), overview] {
        assert!(text.contains("no operator"), "{text}");
        assert!(!["Ready", "primary", "3/3", "3306"].iter().any(|s| text.contains(s)), "{text}");
    }
}

#[test]
fn the_overview_has_the_columns_that_kubectl_shows() {
    let expected = "\
NAME   ENGINE   VERSION   READY   PRIMARY   PHASE   AGE
shop   mysql    8.4       3/3     shop-1    Ready   90m";
    assert_eq!(
        overview(&[running()], true, false, "2026-01-01T01:30:00Z".parse().unwrap()),
        expected
    );
}

#[test]
fn positions_show_what_each_member_lacks_and_never_zero_for_a_silent_one() {
    let text = positions(&running(), &two_of_three());
    let lacks: Vec<_> = text.lines().filter_map(|line| line.split_whitespace().nth(3)).collect();
    assert_eq!(lacks, ["LACKS", "3", "0", "unknown"]);
}

#[test]
fn a_member_on_another_version_than_the_spec_asks_for_is_named() {
    let asking = |version: &str| {
        let mut cluster = running();
        cluster.spec.version = Some(version.into());
        other_version(&cluster)
    };
    assert_eq!((asking("8.4"), asking("8.4.2")), (None, None));
    assert!(asking("8.4.20").unwrap().starts_with("shop-0 runs 8.4.2, not 8.4.20."));
}

#[test]
fn members_that_could_not_be_asked_are_not_said_to_be_silent() {
    let text = topology(&running(), None, true);
    assert!(text.contains("yes") && !text.contains("does not answer"), "{text}");
}
