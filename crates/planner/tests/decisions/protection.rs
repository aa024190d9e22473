//! How an ensemble that runs comes to require TLS between its members.

use quorate_api::{Kind, Ordinal, SelfManaged};
use quorate_protocol::{SelfManagedStatus, SettingsState, Topology};

use crate::scene::Scene;

/// Three members that serve, with no protection in their record.
fn ensemble() -> Scene {
    let mut scene = Scene::three();
    scene.goal.kind = Kind::Ensemble;
    let fleet = SelfManaged { coordinator: Some(Ordinal(0)), ..SelfManaged::default() };
    scene.record.as_mut().expect("it has a record").self_managed = Some(fleet.into());
    let chart = Topology { voters: scene.goal.members.clone(), ..Topology::default() };
    for member in 0..3 {
        let (leads, chart) = (member == 0, Some(chart.clone()));
        let post = SelfManagedStatus {
            live: true,
            healthy: true,
            is_leader: leads,
            topology: chart,
            ..SelfManagedStatus::default()
        };
        scene.seen(member).self_managed = Some(post.into());
    }
    scene.deliver(&[0, 1, 2]);
    scene
}

/// The protection that is recorded once there is nothing more to plan.
fn settle(scene: &mut Scene) -> String {
    while scene.plan().record.is_some() {
        scene.advance();
    }
    format!(
        "{:?}",
        scene.record().self_managed.as_ref().expect("it is a fleet").startup_config.protection
    )
}

#[test]
fn each_step_waits_until_every_member_runs_on_the_one_before() {
    let mut scene = ensemble();
    assert_eq!(settle(&mut scene), "Used");
    scene.deliver(&[0, 1]);
    assert_eq!(settle(&mut scene), "Used");
    scene.deliver(&[2]);
    scene.seen(2).settings = SettingsState::Unknown;
    assert_eq!(settle(&mut scene), "Used");
    scene.seen(2).settings = SettingsState::Applied;
    assert_eq!(settle(&mut scene), "Required");
}

#[test]
fn member_that_is_silent_or_has_an_old_agent_holds_the_first_step_up() {
    let mut scene = ensemble();
    scene.seen(1).protocol = 1;
    assert_eq!(settle(&mut scene), "Offered");
    scene.silence(1);
    assert_eq!(settle(&mut scene), "Offered");
}

#[test]
fn new_ensemble_is_strict_from_its_first_start() {
    let mut scene = ensemble();
    scene.record = None;
    scene.observations.values_mut().for_each(|seen| seen.record = None);
    assert!(scene.advance().self_managed.as_ref().unwrap().startup_config.protection.is_required());
}
