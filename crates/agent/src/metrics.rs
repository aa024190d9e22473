//! A member's metrics. A scrape asks nothing of the server: it gets what the agent last read.

use quorate_protocol::{Activity, Keyring, Launch, Observation, OpaqueRecord, PROTOCOL, Server};
use quorate_telemetry::Page;
use quorate_telemetry::metrics::*;

use crate::space::Usage;

pub(crate) fn fill(
    page: &mut Page,
    launch: &Launch,
    keyring: &Keyring,
    observation: &Observation<OpaqueRecord>,
    usage: Option<Usage>,
) {
    let name = launch.member.name(&launch.cluster);
    let labels = [(CLUSTER_LABEL, launch.cluster.as_str()), ("member", &name)];
    let protocol = PROTOCOL.to_string();
    let versions = [
        ("engine", launch.engine.as_str()),
        ("version", observation.version.as_deref().unwrap_or_default()),
        ("agent_version", env!("CARGO_PKG_VERSION")),
        ("protocol", &protocol),
    ];
    page.add(MEMBER_INFO, &[&labels[..], &versions].concat(), 1);
    page.add(MEMBER_UP, &labels, observation.server == Server::Running);
    page.add(MEMBER_READY, &labels, observation.ready);
    page.add(MEMBER_QUARANTINED, &labels, observation.has_quarantine_file);

    let activity = observation.replication.activity;
    let is_primary = matches!(activity, Activity::Leading { serving: true, .. })
        || observation.self_managed.as_ref().is_some_and(|status| status.is_leader);
    page.add(MEMBER_PRIMARY, &labels, is_primary);
    if let Activity::Following { receiving, lag } = activity {
        page.add(MEMBER_RECEIVING, &labels, receiving);
        // A replica that receives nothing has no backlog, so its lag would read as zero.
        if receiving {
            page.add(MEMBER_LAG, &labels, lag.as_secs_f64());
        }
    }
    if let Some(Usage { size, free }) = usage {
        page.add(MEMBER_VOLUME_SIZE, &labels, size as f64);
        page.add(MEMBER_VOLUME_FREE, &labels, free as f64);
    }
    page.add(MEMBER_CERTIFICATE_EXPIRY, &labels, keyring.server.expires.as_second() as f64);
}
