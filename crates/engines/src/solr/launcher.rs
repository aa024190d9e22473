//! How `quorate up` installs Solr: its jars from Maven Central, behind a launcher of Quorate's own.

use quorate_api::MavenPackage;

pub(super) const PACKAGE: MavenPackage = MavenPackage {
    version: "9.10.1",
    java: "17",
    lock: include_str!("launcher/solr.lock"),
    files: &[
        ("bin/solr", include_str!("launcher/solr")),
        (MavenPackage::BUILD_SCRIPT, include_str!("launcher/build-solr.sh")),
        ("build/Solr.java", include_str!("launcher/Solr.java")),
        ("share/solr/log4j2.properties", include_str!("launcher/log4j2.properties")),
        ("share/solr/server/solr/solr.xml", include_str!("launcher/solr.xml")),
        ("share/solr/_default/solrconfig.xml", include_str!("launcher/_default/solrconfig.xml")),
        (
            "share/solr/_default/managed-schema.xml",
            include_str!("launcher/_default/managed-schema.xml"),
        ),
    ],
};
