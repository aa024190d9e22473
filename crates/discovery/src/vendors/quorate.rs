//! Quorate's own clusters, read like anybody else's.

use quorate_api::{ClusterSpec, DatabaseCluster, Kind as Working};
use quorate_engines::PROFILES;

use super::{ConnectionInfo, Login, Reading, Vendor, failover, never, quorum};
use crate::Kind;

pub(super) const QUORATE: Vendor = Vendor {
    id: "quorate",
    kind: Kind::new("quorate.dev", DatabaseCluster::KIND, "databaseclusters"),
    read: |it| {
        // A spec that was refused is not the one that runs.
        let spec =
            it.at(if it.has("status.acceptedSpec") { "status.acceptedSpec" } else { "spec" });
        let profile = PROFILES.iter().find(|it| Some(it.name) == spec.text("engine"))?;
        let (name, port) = (it.name(), profile.port.into());
        let count = spec.count("members").unwrap_or(ClusterSpec::of_engine("").members.into());
        let grade = match profile.kind {
            Working::Replicated if count == 2 && spec.text("durability") == Some("required") => {
                never("2 instances, and with durability required each commit needs both")
            }
            Working::Replicated | Working::Shards { .. } => failover(count),
            Working::Group | Working::Ensemble => quorum(count),
        };
        let login = Login::Secret {
            name: spec.text("adminSecretName").map_or(format!("{name}-admin"), str::to_owned),
            user: ("username", profile.administrator),
            password: "password".to_owned(),
        };
        let connection = ConnectionInfo {
            requires_tls: spec.is("tls.required"),
            ..ConnectionInfo::new(
                format!("quorate.dev/cluster={name}"),
                &["database"],
                port,
                vec![login],
            )
        };
        let service =
            spec.text("services.readWrite.name").map_or(format!("{name}-rw"), str::to_owned);
        Some(Reading {
            stopped: spec.is("stopped").then_some("spec.stopped"),
            service: Some((service, port)),
            ..Reading::new(
                profile.name,
                count,
                it.condition("Ready"),
                grade,
                connection.by_role("quorate.dev/role", &["primary"]),
            )
        })
    },
};
