//! The files in `monitoring`, as the tools that read them see them.

use std::fs;
use std::process::Command;

use anyhow::Result;
use quorate_telemetry::metrics::{OF_AGENT, OF_OPERATOR};
use serde_json::Value;

use crate::definitions::{list, text};
use crate::{in_repository, printed};

fn read(path: &str) -> Result<String> {
    Ok(fs::read_to_string(in_repository(path))?)
}

fn tool(name: &str) -> Result<Command> {
    quorate_harness::programs::install_promtool()?;
    let mut command = Command::new(quorate_harness::programs::install_monitoring()?.join(name));
    command.current_dir(in_repository("monitoring"));
    Ok(command)
}

#[test]
fn each_alert_fires_in_promtool_and_has_a_section_of_the_runbook() -> Result<()> {
    printed(tool("promtool")?.args(["check", "rules", "alerts.yaml"]))?;
    printed(tool("promtool")?.args(["test", "rules", "alerts.test.yaml"]))?;
    let (tests, runbook) = (read("monitoring/alerts.test.yaml")?, read("docs/incidents.md")?);
    let rules: Value = serde_saphyr::from_str(&read("monitoring/alerts.yaml")?)?;
    let rules = Vec::from_iter(list(&rules["groups"][0]["rules"]));
    assert_eq!(rules.len(), runbook.matches("\n### Quorate").count());
    for rule in rules {
        let name = text(&rule["alert"]);
        assert!(tests.contains(&name) && runbook.contains(&format!("\n### {name}\n")), "{name}");
        let link = format!("docs/incidents.md#{}", name.to_lowercase());
        assert_eq!(rule["annotations"]["runbook"], link);
    }
    Ok(())
}

#[test]
fn the_alerts_name_only_metrics_that_exist() -> Result<()> {
    let rules = read("monitoring/alerts.yaml")?;
    let words = rules.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("quorate_")) {
        assert!(OF_OPERATOR.iter().chain(OF_AGENT).any(|metric| metric.name == name), "{name}");
    }
    Ok(())
}

#[test]
fn argo_cd_finds_a_cluster_healthy_only_when_it_is_ready_on_its_spec() -> Result<()> {
    let patch: Value = serde_saphyr::from_str(&read("monitoring/argocd.yaml")?)?;
    let check = text(&patch["data"]["resource.customizations.health.quorate.dev_DatabaseCluster"]);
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
        assert_eq!(printed(tool("lua")?.args(["-e", &script]))?.trim(), expected, "{status}");
    }
    Ok(())
}
