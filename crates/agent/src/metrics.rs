//! A member's metrics. A scrape asks nothing of the server: it gets what the agent last read.

use quorate_protocol::{Activity, Keyring, Launch, Observation, OpaqueRecord, PROTOCOL, Server};
use quorate_telemetry::Page;
use quorate_telemetry::metrics::*;

use crate::space::Room;

pub(crate) fn fill(
    page: &mut Page,
    launch: &Launch,
    keys: &Keyring,
    seen: &Observation<OpaqueRecord>,
    room: Option<Room>,
) {
    let name = launch.member.name(&launch.cluster);
    let own = [(CLUSTER_LABEL, launch.cluster.as_str()), ("member", &name)];
    let protocol = PROTOCOL.to_string();
    let versions = [
        ("engine", launch.engine.as_str()),
        ("version", seen.version.as_deref().unwrap_or_default()),
        ("agent_version", env!("CARGO_PKG_VERSION")),
        ("protocol", &protocol),
    ];
    page.add(MEMBER_INFO, &[&own[..], &versions].concat(), 1);
    page.add(MEMBER_UP, &own, seen.server == Server::Running);
    page.add(MEMBER_READY, &own, seen.ready);
    page.add(MEMBER_QUARANTINED, &own, seen.has_quarantine_file);

    let activity = seen.replication.activity;
    let leads = matches!(activity, Activity::Leading { serving: true, .. })
        || seen.self_managed.as_ref().is_some_and(|post| post.is_leader);
    page.add(MEMBER_PRIMARY, &own, leads);
    if let Activity::Following { receiving, lag } = activity {
        page.add(MEMBER_RECEIVING, &own, receiving);
        // One that receives nothing has no backlog, however far behind it is.
        if receiving {
            page.add(MEMBER_LAG, &own, lag.as_secs_f64());
        }
    }
    if let Some(Room { size, free }) = room {
        page.add(MEMBER_VOLUME_SIZE, &own, size as f64);
        page.add(MEMBER_VOLUME_FREE, &own, free as f64);
    }
    page.add(MEMBER_CERTIFICATE_EXPIRY, &own, keys.server.expires.as_second() as f64);
}
