//! The files in `monitoring`, run by the tools that read them.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use quorate_harness::Running;
use quorate_harness::programs::{install_monitoring, install_promtool};
use serde_json::Value;

use crate::runner::turns::begin_turn;

fn run(tool: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(tool);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring")).args(arguments);
    Running::start(&mut command)?.finish()?.success()
}

#[tier(Local)]
fn each_alert_fires_in_promtool() -> Result<()> {
    let promtool = install_promtool()?;
    begin_turn();
    run(&promtool, &["check", "rules", "alerts.yaml"])?;
    run(&promtool, &["test", "rules", "alerts.test.yaml"]).map(drop)
}

#[tier(Local)]
fn argo_cd_finds_a_cluster_healthy_only_when_it_is_ready_on_its_spec() -> Result<()> {
    let lua = install_monitoring()?.join("lua");
    begin_turn();
    let patch: Value = serde_saphyr::from_str(include_str!("../../../monitoring/argocd.yaml"))?;
    let check = &patch["data"]["resource.customizations.health.quorate.dev_DatabaseCluster"];
    let check = check.as_str().context("the patch has no health check")?;
    let stalled = "conditions = {{type = 'Stalled', status = 'True'}}";
    for (status, expected) in [
        ("nil", "Progressing"),
        ("{observedGeneration = 1, phase = 'Ready'}", "Progressing"),
        ("{observedGeneration = 2, phase = 'Ready'}", "Healthy"),
        ("{observedGeneration = 2, phase = 'Updating'}", "Progressing"),
        (&format!("{{observedGeneration = 2, phase = 'Creating', {stalled}}}"), "Degraded"),
        ("{observedGeneration = 2, phase = 'Unavailable'}", "Degraded"),
        ("{observedGeneration = 2, phase = 'Stopped'}", "Suspended"),
    ] {
        let script = format!(
            "obj = {{metadata = {{generation = 2}}, status = {status}}}\n\
             print((function() {check} end)().status)"
        );
        assert_eq!(run(&lua, &["-e", &script])?.trim(), expected, "{status}");
    }
    Ok(())
}
