//! How an ensemble that runs comes to require TLS between its members.

use quorate_api::{Kind, Ordinal, SelfManaged};
use quorate_protocol::{SelfManagedStatus, SettingsState, Topology};

use crate::test_cluster::TestCluster;

/// Three members that serve, with no protection in their record.
fn ensemble() -> TestCluster {
    let mut cluster = TestCluster::three();
    cluster.goal.kind = Kind::Ensemble;
    let state = SelfManaged { coordinator: Some(Ordinal(0)), ..SelfManaged::default() };
    cluster.record.as_mut().expect("it has a record").self_managed = Some(state.into());
    let topology = Topology { voters: cluster.goal.members.clone(), ..Topology::default() };
    for member in 0..3 {
        let (leads, topology) = (member == 0, Some(topology.clone()));
        let status = SelfManagedStatus {
            live: true,
            healthy: true,
            is_leader: leads,
            topology,
            ..SelfManagedStatus::default()
        };
        cluster.seen(member).self_managed = Some(status.into());
    }
    cluster.deliver(&[0, 1, 2]);
    cluster
}

/// The protection that is recorded once there is nothing more to plan.
fn settle(cluster: &mut TestCluster) -> String {
    while cluster.plan().record.is_some() {
        cluster.advance();
    }
    format!(
        "{:?}",
        cluster
            .record()
            .self_managed
            .as_ref()
            .expect("it is self-managed")
            .startup_config
            .protection
    )
}

#[test]
fn each_step_waits_until_every_member_runs_on_the_one_before() {
    let mut cluster = ensemble();
    assert_eq!(settle(&mut cluster), "Used");
    cluster.deliver(&[0, 1]);
    assert_eq!(settle(&mut cluster), "Used");
    cluster.deliver(&[2]);
    cluster.seen(2).settings = SettingsState::Unknown;
    assert_eq!(settle(&mut cluster), "Used");
    cluster.seen(2).settings = SettingsState::Applied;
    assert_eq!(settle(&mut cluster), "Required");
}

#[test]
fn member_that_is_silent_or_has_an_old_agent_holds_the_first_step_up() {
    let mut cluster = ensemble();
    cluster.seen(1).protocol = 1;
    assert_eq!(settle(&mut cluster), "Offered");
    cluster.disconnect(1);
    assert_eq!(settle(&mut cluster), "Offered");
}

#[test]
fn new_ensemble_is_strict_from_its_first_start() {
    let mut cluster = ensemble();
    cluster.record = None;
    cluster.observations.values_mut().for_each(|seen| seen.record = None);
    assert!(
        cluster.advance().self_managed.as_ref().unwrap().startup_config.protection.is_required()
    );
}
