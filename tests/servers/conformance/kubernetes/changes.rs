//! Changes that replace pods, and those that reach them through their Secret.

use anyhow::Result;
use quorate_api::{EventType, Phase};
use quorate_harness::Platform;

use super::ENGINE;
use crate::steps::expect_rollout;
use crate::steps::keys::{Issuer, expect_new_password, verify_as_client};
use crate::steps::kubernetes::{Shop, in_namespace};

#[tier(Kubernetes on MariaDb)]
fn new_keys_take_no_restart_and_new_resources_with_a_static_setting_take_one() -> Result<()> {
    in_namespace(ENGINE, |namespace| {
        let shop = &namespace.create_cluster("shop", &[])?;
        change_keys(shop)?;
        roll_out(shop)?;
        shop.run("verify", &[]).map(drop)
    })
}

fn change(shop: &Shop, spec: &[&str]) -> Result<()> {
    shop.platform().submit("shop", spec)?;
    let generation = shop.resource()?.metadata.generation;
    shop.wait_until("Ready", |status| {
        status.observed_generation == generation && status.phase == Phase::Ready
    })
    .map(drop)
}

const OWN_CERTIFICATE: &str = "tls: {secretName: tls}";

fn change_keys(shop: &Shop) -> Result<()> {
    let (earlier, epoch) = (shop.read_write()?.password, shop.epoch()?);
    shop.run("rotate-passwords", &[])?;
    expect_new_password(shop, &earlier)?;
    let (issuer, namespace) = (Issuer::new()?, shop.resource()?.metadata.namespace);
    let members = format!("*.shop-members.{namespace}.svc");
    shop.platform().store(&issuer.secret(&["127.0.0.1", &members])?)?;
    change(shop, &[OWN_CERTIFICATE])?;
    assert_eq!((shop.epoch()?, shop.restarted()?), (epoch, Vec::new()));
    verify_as_client(shop, &issuer.root)
}

fn roll_out(shop: &Shop) -> Result<()> {
    let (setting, (buffers, size)) = (ENGINE.static_setting(), ENGINE.buffers());
    let earlier = shop.events("PodUpdate")?.len();
    let lines = [
        OWN_CERTIFICATE,
        "resources: {requests: {memory: 1Gi}}",
        &format!("parameters: {{{setting}: 3}}"),
    ];
    expect_rollout(shop, || change(shop, &lines))?;
    assert_eq!(shop.variable(buffers)?, [size; 3]);
    assert_eq!(shop.variable(setting)?, ["3"; 3]);
    let events = shop.events("PodUpdate")?.split_off(earlier);
    assert_eq!(
        Vec::from_iter(events.iter().map(|event| event.kind)),
        [EventType::Normal; 3],
        "{events:?}"
    );

    let plan = shop.run("set", &["--dry-run", &format!("{setting}=2")])?;
    assert!(plan.contains(&format!("(for {setting})")), "{plan}");
    Ok(())
}
