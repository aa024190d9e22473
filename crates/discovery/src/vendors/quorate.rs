//! Quorate's own clusters, read like any other vendor's.

use quorate_api::{ClusterSpec, DatabaseCluster, Kind as EngineKind};
use quorate_engines::PROFILES;

use super::{ClusterInfo, ConnectionInfo, Login, Vendor, failover, not_ha, quorum};
use crate::Kind;

pub(super) const QUORATE: Vendor = Vendor {
    id: "quorate",
    kind: Kind::new("quorate.dev", DatabaseCluster::KIND, "databaseclusters"),
    read: |cluster| {
        // The operator may have refused the spec, and then the accepted one is what runs.
        let spec = cluster.at(if cluster.has("status.acceptedSpec") {
            "status.acceptedSpec"
        } else {
            "spec"
        });
        let profile = PROFILES.iter().find(|profile| Some(profile.name) == spec.text("engine"))?;
        let name = cluster.name();
        let port = profile.port.into();
        let count = spec.count("members").unwrap_or(ClusterSpec::of_engine("").members.into());
        let grade = match profile.kind {
            EngineKind::Replicated if count == 2 && spec.text("durability") == Some("required") => {
                not_ha("2 instances, and with durability required each commit needs both")
            }
            EngineKind::Replicated | EngineKind::Shards { .. } => failover(count),
            EngineKind::Group | EngineKind::Ensemble => quorum(count),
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
        Some(ClusterInfo {
            stopped: spec.is("stopped").then_some("spec.stopped"),
            service: Some((service, port)),
            ..ClusterInfo::new(
                profile.name,
                count,
                cluster.condition("Ready"),
                grade,
                connection.by_role("quorate.dev/role", &["primary"]),
            )
        })
    },
};
