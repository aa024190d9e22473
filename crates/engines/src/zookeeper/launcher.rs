//! How `quorate up` installs ZooKeeper: its jars from Maven Central, behind a launcher of Quorate's own.

use quorate_api::MavenPackage;

pub(super) const PACKAGE: MavenPackage = MavenPackage {
    version: "3.9.6",
    java: "17",
    lock: include_str!("launcher/zookeeper.lock"),
    files: &[("bin/zkServer.sh", include_str!("launcher/zkServer.sh"))],
};
