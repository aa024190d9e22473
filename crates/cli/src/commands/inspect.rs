//! `events`, `operations`, `logs`, `credentials` and `connect`: look into one cluster.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use futures::StreamExt;
use quorate_api::{DatabaseCluster, DatabaseOperation, Ordinal, secret_keys};
use quorate_engines::{client_command, connect_hint};
use rustix::process::{Pid, Signal, kill_process};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::Format;
use crate::error::Error;
use crate::session::Session;
use crate::target::Target;
use crate::terminal::print;
use crate::{lookup, render};

pub async fn events(session: &Session, name: &str, format: Format) -> Result<(), Error> {
    let (target, cluster) = session.cluster(name).await?;
    let events = target.store().events(&cluster).await?;
    match format {
        Format::Json => print(format!("{:#}", json!(events))),
        Format::Text if events.is_empty() => print(format!("{name} has no events yet.")),
        Format::Text => print(render::events(&events)),
    }
}

pub async fn operations(session: &Session, name: &str, format: Format) -> Result<(), Error> {
    let (target, cluster) = session.cluster(name).await?;
    let mut all = target.store().list_of::<DatabaseOperation>(&cluster.metadata.key()).await?;
    all.sort_by_key(|operation| {
        (
            operation.metadata.creation_timestamp,
            operation.status.as_ref().and_then(|status| status.order),
        )
    });
    match format {
        Format::Json => print(format!("{:#}", render::operation_list(&all))),
        Format::Text => print(render::operations(&all)),
    }
}

pub async fn logs(
    session: &Session,
    member: &str,
    tail: Option<usize>,
    follow: bool,
) -> Result<(), Error> {
    let target = session.target().await?;
    // The whole name is tried as a cluster too. Users often type that, and then get its members'
    // names.
    let owners = Ordinal::split(member).map(|(owner, _)| owner).into_iter().chain([member]);
    for owner in owners {
        let Some(cluster) = lookup::find_cluster(&*target, &session.key(owner).await?).await?
        else {
            continue;
        };
        let ordinal = lookup::member(&cluster, member).map_err(Error::Refused)?;
        let access = target.access();
        let mut lines = access.logs(&cluster, ordinal, tail, follow).await?;
        while let Some(line) = lines.next().await {
            print(line)?;
        }
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{member:?} is not a member of any cluster in {}; {} lists a cluster's members",
        target.name(),
        session.quote("status NAME"),
    )))
}

pub async fn credentials(
    session: &Session,
    name: &str,
    superuser: bool,
    format: Format,
) -> Result<(), Error> {
    let (target, cluster) = session.cluster(name).await?;
    let (username, password) =
        login(&*target, &lookup::with_accepted_spec(&cluster), superuser).await?;
    let password = password.expose_secret();
    print(match format {
        Format::Json => format!("{:#}", json!({"username": username, "password": password})),
        Format::Text => render::labelled(&[("Username", username), ("Password", password.into())]),
    })
}

pub async fn ca_certificate(session: &Session, name: &str) -> Result<(), Error> {
    let (target, cluster) = session.cluster(name).await?;
    print(lookup::keyring(&*target.store(), &cluster).await?.authorities().trim_end())
}

/// Runs the engine's client, and returns its exit code.
pub async fn connect(
    session: &Session,
    name: &str,
    read_only: bool,
    superuser: bool,
    arguments: Vec<OsString>,
) -> Result<ExitCode, Error> {
    let (target, cluster) = session.cluster(name).await?;
    let cluster = lookup::with_accepted_spec(&cluster);
    check_client(session, &cluster)?;
    check_endpoint(&cluster, read_only)?;
    // A state folder's endpoints close with its operator. Pods serve without one.
    if session.is_local && !target.has_operator().await {
        return Err(Error::Failed(session.no_operator(&*target)));
    }
    target.check_member_access(&cluster).await?;
    let profile = lookup::profile(&cluster)?;
    let (username, password) = login(&*target, &cluster, superuser).await?;
    let access = target.access();
    let way = access.client(&cluster, profile, read_only).await?;
    let mut command = client_command(profile, &way.program, &way.address, &username, &password);
    command.args(arguments);
    let ended = run_client(command.into()).await;
    let ended = ended.map_err(Error::cannot(format!("run {}", way.program.display())))?;
    let code = ended.code().unwrap_or(128 + ended.signal().unwrap_or_default());
    Ok(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from))
}

fn check_client(session: &Session, cluster: &DatabaseCluster) -> Result<(), Error> {
    let profile = lookup::profile(cluster)?;
    if !profile.kind.is_self_managed() {
        return Ok(());
    }
    let endpoints = cluster.status.as_ref().and_then(|status| status.endpoints.as_ref());
    let hint = endpoints.map(|endpoints| {
        connect_hint(profile, &endpoints.read_write, "USER", cluster.spec.requires_tls())
    });
    Err(Error::Refused(format!(
        "Quorate has no client for {}. With the login from {}, use {}",
        profile.title,
        session.quote(&format!("credentials {}", cluster.metadata.name)),
        hint.unwrap_or("any at its endpoint".to_owned()),
    )))
}

/// Refuses `--read-only` without replicas. The client would wait for one, and then report only a
/// lost connection.
fn check_endpoint(cluster: &DatabaseCluster, read_only: bool) -> Result<(), Error> {
    if read_only && cluster.spec.members == 1 {
        return Err(Error::Refused(format!(
            "--read-only: {} has one member, and so no replica; leave the flag out",
            cluster.metadata.name
        )));
    }
    Ok(())
}

/// Runs the client as a child and not with `exec`, because its connection may be a port-forward of
/// this process.
async fn run_client(
    mut command: tokio::process::Command,
) -> std::io::Result<std::process::ExitStatus> {
    // The terminal sends Ctrl-C to the client as well, where it only cancels a query.
    let _interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut client = command.spawn()?;
    loop {
        tokio::select! {
            ended = client.wait() => return ended,
            _ = terminations.recv() => {
                if let Some(pid) = client.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                    kill_process(pid, Signal::TERM)?;
                }
            }
        }
    }
}

/// The name and password of the superuser, or else of the administrator.
async fn login(
    target: &dyn Target,
    cluster: &DatabaseCluster,
    superuser: bool,
) -> Result<(String, SecretString), Error> {
    if !superuser {
        return administrator(target, cluster).await;
    }
    let keys = lookup::keyring(&*target.store(), cluster).await?;
    let login = quorate_engines::superuser(lookup::profile(cluster)?.name, &keys);
    Ok((login.username, login.password.0.into()))
}

pub async fn administrator(
    target: &dyn Target,
    cluster: &DatabaseCluster,
) -> Result<(String, SecretString), Error> {
    let profile = lookup::profile(cluster)?;
    let secret = lookup::admin_secret(&*target.store(), cluster).await?;
    let lacking = || Error::Failed(format!("the Secret {} has no password", secret.metadata.name));
    let password = secret.data.get(secret_keys::PASSWORD).ok_or_else(lacking)?;
    Ok((secret.administrator(profile).to_owned(), password.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cluster_with_replicas_has_a_read_only_endpoint() {
        let mut cluster = render::tests::running();
        assert!(check_endpoint(&cluster, true).is_ok());
        cluster.spec.members = 1;
        assert!(check_endpoint(&cluster, false).is_ok());
        assert!(matches!(check_endpoint(&cluster, true), Err(Error::Refused(_))));
    }
}
