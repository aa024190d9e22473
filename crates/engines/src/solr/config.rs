//! A server's files and variables, and the system properties that a user may add to them.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use quorate_api::{Address, Scalar, Settings, StartupConfig};
use quorate_protocol::Login;

use super::{PROFILE, elections, links, repositories};
use crate::files::replace_private;
use crate::validation::reserved;
use crate::{Setup, java};

/// The folder of the cores.
pub(super) const HOME: &str = "home";

const OURS: &[(&str, &str)] = &[
    (
        "it decides where servers listen and whom they know",
        "host hostContext jetty.* solr.jetty.host solr.jetty.https.port solr.port.advertise zkHost zkRun urlScheme",
    ),
    (
        "it decides where files go",
        "solr.solr.home solr.data.home solr.data.dir solr.ulog.dir solr.install.dir solr.log.dir coreRootDirectory log4j.* file.encoding",
    ),
    (
        "logins depend on it",
        "zkDigest* zkACLProvider zkCredentials* basicauth javax.net.ssl.* solr.jetty.keystore* java.security.*",
    ),
    ("backups depend on it", "solr.modules aws.* s3.*"),
    (
        "acknowledged writes depend on it",
        "solr.deleteUnknownCores solr.directoryFactory solr.retries.*",
    ),
];

/// How long the others wait for a server that has died, before its shards elect.
const SESSION: (&str, &str) = ("zkClientTimeout", "15000");

/// Each request is a line at the usual level, and the agent sends several a second.
const LOGGING: &str = "\
appender.out.type = Console
appender.out.name = out
appender.out.layout.type = PatternLayout
appender.out.layout.pattern = %d{yyyy-MM-dd HH:mm:ss.SSS} %-5p [%X{core}] %c{1.} %m%n
rootLogger.level = ${sys:solr.log.level:-warn}
rootLogger.appenderRef.out.ref = out
shutdownHook = disable
";

const SOLR_XML: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<solr>
  <int name="maxBooleanClauses">${solr.max.booleanClauses:1024}</int>
  <str name="sharedLib">${solr.sharedLib:}</str>
  <str name="modules">${solr.modules:}</str>
  <str name="allowUrls">${solr.allowUrls:}</str>
  <solrcloud>
    <str name="host">${host}</str>
    <int name="hostPort">${jetty.port}</int>
    <str name="hostContext">solr</str>
    <int name="zkClientTimeout">${zkClientTimeout}</int>
    <int name="leaderVoteWait">VOTE_WAIT</int>
    <int name="distribUpdateSoTimeout">${distribUpdateSoTimeout:600000}</int>
    <int name="distribUpdateConnTimeout">${distribUpdateConnTimeout:60000}</int>
    <str name="zkCredentialsProvider">${zkCredentialsProvider}</str>
    <str name="zkACLProvider">${zkACLProvider}</str>
    <str name="zkCredentialsInjector">${zkCredentialsInjector}</str>
  </solrcloud>
  <shardHandlerFactory name="shardHandlerFactory" class="HttpShardHandlerFactory">
    <int name="socketTimeout">${socketTimeout:600000}</int>
    <int name="connTimeout">${connTimeout:60000}</int>
  </shardHandlerFactory>
  <metrics enabled="${metricsEnabled:true}"/>
"#;

pub(super) fn refuse(name: &str, _: &Scalar) -> Option<String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    reserved(OURS, name).or_else(|| {
        (name.starts_with('-') || !name.chars().all(is_plain))
            .then(|| "name a system property, without -D, such as solr.autoCommit.maxTime".into())
    })
}

/// Writes the files, and gives the command that runs on them. `own` is the server's lasting name.
pub(super) fn command(
    setup: &Setup,
    data: &Path,
    settings: &Settings,
    outfit: &StartupConfig,
    own: &Address,
    login: &Login,
) -> io::Result<Command> {
    let Login { username, password } = login;
    let [home, logs, logging, login] =
        [HOME, "logs", "log4j2.properties", "ensemble.properties"].map(|it| data.join(it));
    fs::create_dir_all(&logs)?;
    let backup = repositories::xml(&outfit.repositories, data);
    // Until all are confined, another member's agent may name an archive's folder by its own path.
    let confined = format!("{},${{solr.allowPaths:}}", links::SHARED_PATH);
    let paths = if outfit.protection.is_required() { &confined } else { "*" };
    let paths = format!("  <str name=\"allowPaths\">{paths}</str>\n");
    let start = SOLR_XML.replace("VOTE_WAIT", &elections::VOTE_WAIT.as_millis().to_string());
    replace_private(&home.join("solr.xml"), format!("{start}{paths}{backup}</solr>\n"))?;
    replace_private(&logging, LOGGING)?;
    replace_private(
        &login,
        java::properties([
            ("zkDigestUsername", username.as_str()),
            ("zkDigestPassword", &password.0),
        ]),
    )?;

    let class = |name| format!("org.apache.solr.common.cloud.{name}");
    let mut properties = vec![
        ("zkDigestCredentialsFile", login.display().to_string()),
        ("zkCredentialsProvider", class("DigestZkCredentialsProvider")),
        ("zkCredentialsInjector", class("VMParamsZkCredentialsInjector")),
        ("zkACLProvider", class("DigestZkACLProvider")),
        // When a batch fails on its way to another node, Solr tries only the first document again,
        // and then acknowledges all of them.
        ("solr.retries.on.forward", "0".into()),
        ("solr.retries.to.followers", "0".into()),
        ("solr.jetty.sslContext.reload.scanInterval", "2".into()),
    ];
    properties.extend(settings.iter().map(|(name, value)| (name.as_str(), value.to_string())));
    let mut command =
        links::opened_for(&java::command(setup, PROFILE.server, data, &properties)?, data)?;
    command.args(["start", "-f", "--force"]);
    command.envs([
        ("SOLR_HOME", &home),
        ("SOLR_LOGS_DIR", &logs),
        ("SOLR_PID_DIR", &logs),
        ("LOG4J_PROPS", &logging),
    ]);
    command.envs([
        ("SOLR_HOST", own.host.clone()),
        ("SOLR_PORT", own.port.to_string()),
        ("SOLR_JETTY_HOST", setup.address.host.clone()),
        ("SOLR_HEAP", format!("{}m", java::heap_mib(setup))),
        (
            "ZK_CLIENT_TIMEOUT",
            settings.get(SESSION.0).map_or(SESSION.1.into(), ToString::to_string),
        ),
    ]);
    command.envs([
        // An installation's own file would override all of this.
        ("SOLR_INCLUDE", "/dev/null"),
        ("SOLR_JETTY_GRACEFUL", "true"),
        ("SOLR_REQUESTLOG_ENABLED", "false"),
        // It would keep the server from the files beside its home, and from backups' folders.
        ("SOLR_SECURITY_MANAGER_ENABLED", "false"),
        // The usual port for that may be another member's, on one machine.
        ("STOP_PORT", "-1"),
    ]);
    repositories::equip(&mut command, &outfit.repositories, data);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_that_would_move_the_server_is_refused() {
        let refusal = |name| refuse(name, &Scalar::Bool(true));
        assert_eq!(refusal("solr.autoCommit.maxTime"), None);
        assert!(refusal("zkHost").unwrap().starts_with("Quorate sets it"));
        assert!(refusal("-Dsolr.a").unwrap().contains("without -D"));
    }
}
