//! MySQL with GTIDs and lossless semi-synchronous replication.

use quorate_api::{EngineProfile, Package};

pub(crate) const PROFILE: EngineProfile = EngineProfile {
    name: "mysql",
    title: "MySQL",
    topologies: &["replication"],
    series: &["8.4", "8.0"],
    max_members: 9,
    port: 3306,
    administrator: "root",
    server: "mysqld",
    client: "mysql",
    package: Package { server: "mysql-server", client: "mysql-client" },
    refuse_parameter: |_, _| None,
    refuse_administrator: |_, _| None,
};
