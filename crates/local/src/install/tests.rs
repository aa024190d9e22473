use super::*;
use crate::tests::{PROFILE, fixture};

fn wanted(version: &str) -> Wanted<'_> {
    Wanted::new(PROFILE, version).unwrap()
}

#[test]
fn a_banner_counts_only_for_the_right_product_and_series() {
    for (banner, version) in [
        ("/opt/my 5.7 builds/mysqld  Ver 8.4.2 for Linux on x86_64 (conda-forge)", Some("8.4.2")),
        ("/usr/sbin/mysqld  Ver 8.4.7-0ubuntu0.25.04.1 for Linux on x86_64", Some("8.4.7")),
        ("mysqld  Ver 8.4.3-commercial for Linux", Some("8.4.3")),
        ("/opt/8.4.2/mysqld  Ver 8.0.36 for Linux", None),
        ("mysqld  Ver 8.40.1 for Linux", None),
        ("mysqld  Ver 10.11.6-MariaDB-0+deb12u1 for debian-linux-gnu", None),
        ("mysqld  Ver 8.4.2-MariaDB for Linux", None),
        ("mysqld  Ver 15.1 Distrib 8.4.2-Standin, for debian-linux-gnu", Some("8.4.2")),
        ("", None),
    ] {
        assert_eq!(
            wanted("8.4").parse_banner("mysqld", banner).ok().as_deref(),
            version,
            "{banner}"
        );
    }
}

const MAVEN: Package =
    Package::Maven(MavenPackage { version: "9.10.1", java: "17", lock: "", files: &[] });

const SOLR: &EngineProfile =
    &EngineProfile { name: "solr", title: "Solr", series: &["9.10"], package: MAVEN, ..*PROFILE };

#[test]
fn the_banners_of_the_stock_java_scripts_are_understood() {
    const ZOOKEEPER: &EngineProfile =
        &EngineProfile { series: &["3.9"], package: MAVEN, ..*PROFILE };
    let banner = "/opt/jdk-17/bin/java\nApache ZooKeeper, version 3.9.6 2026-09-03 19:29 UTC\n";
    assert_eq!(
        Wanted::new(ZOOKEEPER, "3.9").unwrap().parse_banner("zkServer.sh", banner).unwrap(),
        "3.9.6"
    );
    let solr = Wanted::new(SOLR, "9.10").unwrap();
    assert_eq!(solr.parse_banner("solr", "Solr version is: 9.10.1\n").unwrap(), "9.10.1");
    assert!(solr.parse_banner("solr", "Solr version is: 9.1.0\n").is_err());
}

#[tokio::test]
async fn a_version_that_is_not_locked_is_refused_with_the_one_that_is() {
    let refusal = install(SOLR, "9.10.99", None).await.unwrap_err().to_string();
    let why = "Solr 9.10.99 is not installed, and Quorate can install only 9.10.";
    assert!(refusal.starts_with(why), "{refusal}");
}

#[tokio::test]
async fn the_first_that_has_the_wanted_version_is_chosen_and_else_the_newest_of_the_series() {
    let dirs = ["missing", "8.0.36", "8.4.3-Fork", "8.4.2", "8.4.10"].map(fixture);
    for (asked, chosen) in
        [("8.4", "8.4.2"), ("8.4.10", "8.4.10"), ("8.4.1", "8.4.10"), ("8.4.3", "8.4.10")]
    {
        let found = best_among(wanted(asked), PROFILE.server, dirs.to_vec()).await;
        assert_eq!(found, Some((fixture(chosen), chosen.to_owned())), "{asked}");
    }
    assert_eq!(best_among(wanted("8.4"), PROFILE.server, dirs[..3].to_vec()).await, None);
}

#[tokio::test]
async fn a_bin_dir_is_used_or_refused_and_never_passed_over() {
    let from = async |version, dir| install(PROFILE, version, Some(&fixture(dir))).await;
    assert_eq!(from("8.4", "8.4.2").await.unwrap().notice(), None);
    let notice = from("8.4.99", "8.4.2").await.unwrap().notice().unwrap();
    assert_eq!(notice, "Standin 8.4.99 is not in --bin-dir; using 8.4.2 instead");
    for (dir, why) in [("8.0.36", "is version 8.0.36"), (".", "cannot run standind")] {
        let refusal = from("8.4", dir).await.unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
    assert!(matches!(from("9.1", "8.4.2").await, Err(InstallError::Series { .. })));
    let client = client(PROFILE, "8.4.99", Some(&fixture("8.4.2"))).await.unwrap();
    assert_eq!(client, fixture("8.4.2/standin"));
}

#[tokio::test]
async fn what_only_the_user_can_install_is_refused_with_the_command() {
    const COMMAND: &str = "sudo apt-get install standin";
    const SYSTEM: &EngineProfile = &EngineProfile {
        package: Package::System { install: COMMAND, helpers: &["standin", "standin-backup"] },
        ..*PROFILE
    };
    for (dir, missing) in [(None, "Standin 8.4 is not"), (Some(fixture("8.4.2")), "standin-backup")]
    {
        let refusal = install(SYSTEM, "8.4", dir.as_deref()).await.unwrap_err().to_string();
        assert!(refusal.contains(missing) && refusal.ends_with(COMMAND), "{refusal}");
    }
}

#[tokio::test]
async fn the_cache_offers_only_finished_installs_of_the_series() {
    let root = tempfile::TempDir::new().unwrap();
    let cache = Cache { root: root.path().to_owned() };
    let prefix = |version| cache.prefix(wanted("8.4"), version);
    std::fs::create_dir_all(prefix("8.4.11").programs()).unwrap();
    for finished in ["8.0.36", "8.4.2", "8.4.10"].map(prefix) {
        std::fs::create_dir_all(finished.programs()).unwrap();
        std::fs::write(finished.path().join(cache::COMPLETE), "").unwrap();
    }
    let offered = ["8.4.10", "8.4.2"].map(|version| prefix(version).programs());
    assert_eq!(cache.installed(wanted("8.4")).await, offered);
}

#[tokio::test]
async fn a_version_that_was_just_found_missing_is_not_looked_for_again() {
    let root = tempfile::TempDir::new().unwrap();
    let cache = Cache { root: root.path().to_owned() };
    cache.record_miss(wanted("8.4.99")).await.unwrap();
    assert!(cache.has_recent_miss(wanted("8.4.99")).await);
    assert!(!cache.has_recent_miss(wanted("8.4.98")).await);
    assert_eq!(cache.installed(wanted("8.4")).await, [] as [PathBuf; 0]);
}
