//! A cluster as a real Prometheus and a reader of JSON logs see it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quorate_harness::{Fault, Folder, Running, eventually};
use quorate_telemetry::metrics::{OF_AGENT, OF_OPERATOR};
use serde_json::{Value, json};

use super::ENGINE;
use crate::steps::in_folder;

const DASHBOARD: &str = include_str!("../../../monitoring/dashboard.json");

struct Prometheus<'a> {
    folder: &'a Folder,
    programs: PathBuf,
    address: String,
    _server: Running,
}

impl<'a> Prometheus<'a> {
    fn start(folder: &'a Folder, targets: &str) -> Result<Self> {
        let job = json!({
            "job_name": "quorate", "honor_labels": true, "scrape_interval": "1s",
            "http_sd_configs": [{"url": targets}],
        });
        folder.save("prometheus.yml", &json!({"scrape_configs": [job]}).to_string())?;
        let [.., high, low] = std::process::id().to_be_bytes();
        let (programs, address) =
            (quorate_harness::programs::install_monitoring()?, format!("127.63.{high}.{low}:7475"));
        let mut command = folder.command(&programs.join("prometheus"));
        let _server = Running::start(command.arg("--web.listen-address").arg(&address))?;
        Ok(Self { folder, programs, address, _server })
    }

    fn finds(&self, query: &str) -> Result<()> {
        let url = format!("http://{}", self.address);
        eventually(query, || {
            let mut command = self.folder.command(&self.programs.join("promtool"));
            let found = Running::start(command.args(["query", "instant", &url, query]))?;
            ensure!(found.finish()?.success()?.contains("=>"), "it finds nothing");
            Ok(())
        })
    }
}

#[tier(Local)]
fn prometheus_sees_a_failover_and_fills_the_dashboard_and_the_logs_are_json() -> Result<()> {
    quorate_harness::programs::install_promtool()?;
    in_folder(ENGINE, |folder| {
        let archive = folder.file("archive");
        let backup = format!(
            "backup: {{destination: {{url: 'file://{}'}}, schedule: '0 3 29 2 *'}}",
            archive.display()
        );
        folder.save("shop.yaml", &ENGINE.manifest("shop", &[&backup]))?;
        let mut up = folder.command(&folder.file("quorate"));
        up.env("QUORATE_LOG_FORMAT", "json").env("QUORATE_DIR", folder.state());
        let started = Running::start(up.args(["up", "--detach", "shop.yaml"]))?.finish()?;
        let targets = started.stderr.split_whitespace().find(|word| word.ends_with("/targets"));
        let prometheus = Prometheus::start(folder, targets.context("it names no targets")?)?;
        started.success()?;

        let shop = folder.prepare("shop")?;
        let writer = shop.writer(1)?;
        shop.inject(&shop.primary()?, Fault::ServerKilled)?;
        let primary = shop.verify(&writer.finish()?)?.primary.context("there is no primary")?;
        shop.run("backup", &[])?;
        for query in [
            &format!("quorate_member_primary{{member='{primary}', namespace='default'}} == 1"),
            "sum(quorate_member_primary) == 1 and sum(quorate_member_receiving) == 2",
            "quorate_cluster_handovers_total{kind='failover'} == 1",
            "quorate_cluster_handovers_total{kind='switchover'} == 0",
            "quorate_cluster_last_handover_seconds{kind='failover'} > 0",
            "quorate_cluster_durable + quorate_cluster_durability_wanted == 2",
            "quorate_cluster_backup_due_timestamp_seconds > time()",
            "quorate_member_volume_free_bytes < quorate_member_volume_size_bytes",
        ] {
            prometheus.finds(query)?;
        }
        OF_OPERATOR.iter().chain(OF_AGENT).try_for_each(|metric| prometheus.finds(metric.name))?;
        let dashboard = DASHBOARD.replace("$namespace", "default").replace("$cluster", "shop");
        for panel in serde_json::from_str::<Value>(&dashboard)?["panels"].as_array().unwrap() {
            prometheus.finds(panel["targets"][0]["expr"].as_str().unwrap())?;
        }

        let mut failing = folder.command(&folder.file("quorate"));
        failing.env("QUORATE_LOG_FORMAT", "json").env("QUORATE_DIR", folder.state());
        let error_line = Running::start(failing.args(["status", "nobody"]))?.finish()?.stderr;
        assert_eq!(serde_json::from_str::<Value>(&error_line)?["level"], "ERROR");

        let lines = shop.platform().run(&["logs", &primary])?;
        let lines = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        for target in ["quorate_agent", "quorate_server"] {
            assert!(lines.iter().any(|line| line["target"] == target), "{lines:?}");
        }
        Ok(())
    })
}
