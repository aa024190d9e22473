//! `doctor`, `init` and `provision`: find what a Kubernetes cluster runs, and create databases on
//! it.

use std::path::Path;

use quorate_api::Password;
use quorate_discovery::{
    Inventory, KubernetesApi, Platform, PlatformConfigMap, Preferences, ProvisionRequest, Report,
    choose, find_namespace,
};
use quorate_engines::Dialect;
use quorate_manifest::{read_dump, read_text};
use serde_json::json;

use super::install::OPERATOR_NAMESPACE;
use crate::arguments::{
    Doctor, EngineFamily, Format, Init, PlatformOptions, Provision, ProvisionFormat,
};
use crate::error::Error;
use crate::render;
use crate::session::{DEFAULT_NAMESPACE, Session};
use crate::target::kubernetes::DiscoveryApi;
use crate::terminal::{announce, confirm, note, print};

const MAX_PASSWORD_FILE_BYTES: u64 = 1 << 20;

/// The Kubernetes cluster's name and API. A state folder in the current directory is ignored, but
/// one that the user named is refused.
async fn api(session: &Session) -> Result<(String, DiscoveryApi), Error> {
    if session.names_folder {
        return Err(Error::Refused(
            "this command is for Kubernetes, and --dir or QUORATE_DIR names a state folder; drop that, \
             or use a LogicalDatabase there"
                .into(),
        ));
    }
    let connection = session.kubernetes().await?;
    Ok((connection.name(), DiscoveryApi::open(connection).await?))
}

async fn platform(
    api: &dyn KubernetesApi,
    namespace: Option<String>,
) -> Result<PlatformConfigMap, Error> {
    let namespace = match namespace {
        Some(given) => given,
        None => find_namespace(api, OPERATOR_NAMESPACE).await?,
    };
    Ok(PlatformConfigMap::read(api, &namespace).await?)
}

pub async fn doctor(
    session: &Session,
    Doctor { files, cluster_domain, output }: Doctor,
) -> Result<(), Error> {
    let mut inventory = Inventory::default();
    let namespace = session.namespace.as_deref();
    let mut place = "these files".to_owned();
    for file in &files {
        read_dump(file, |document| {
            inventory.add(document, namespace.unwrap_or(DEFAULT_NAMESPACE))
        })?;
    }
    if files.is_empty() {
        let (name, api) = api(session).await?;
        place =
            namespace.map_or(name.clone(), |namespace| format!("namespace {namespace} of {name}"));
        inventory = Inventory::gather(&api, namespace).await;
    }
    let report = Report::of(&inventory, &cluster_domain);
    match output.format {
        Format::Json => print(format!("{:#}", json!(report))),
        Format::Text => print(render::findings(&report, &place)),
    }
}

pub async fn init(session: &Session, arguments: Init) -> Result<(), Error> {
    let Init {
        postgres,
        mysql,
        storage_class,
        ingress_class,
        gateway,
        redis,
        cluster_domain,
        dry_run,
        home,
    } = arguments;
    let (place, api) = api(session).await?;
    let stored = platform(&api, home.platform_namespace.or(session.namespace.clone())).await?;
    let earlier = stored.platform.clone().unwrap_or_default();
    let domain = cluster_domain.as_deref().unwrap_or(earlier.domain());
    let report = Report::of(&Inventory::gather(&api, None).await, domain);
    let preferences = Preferences { postgres, mysql, storage_class, ingress_class, gateway, redis };
    let (next, notes) = choose(&report, &earlier, &preferences, domain)?;
    notes.iter().for_each(note);

    let title = format!("ConfigMap {}/{} in {place}", stored.namespace, Platform::NAME);
    if stored.platform.as_ref() == Some(&next) {
        return print(format!("{title} is unchanged."));
    }
    let verb = if stored.platform.is_some() { "changed" } else { "created" };
    announce(format!("{title}:\n  {}", earlier.differences(&next).join("\n  ")));
    if dry_run {
        return print(format!("It would be {verb}."));
    }
    confirm(session.yes, "Applications will be provisioned with these choices.")?;
    stored.replace(&api, &next).await?;
    announce(format!("configmap/{} {verb}", Platform::NAME));
    Ok(())
}

/// Reads a password, without the line break that an editor or `echo` adds.
fn read_password(file: &Path) -> Result<Password, Error> {
    Ok(Password(
        read_text(file, MAX_PASSWORD_FILE_BYTES)?.1.trim_end_matches(['\r', '\n']).to_owned(),
    ))
}

pub async fn provision(session: &Session, arguments: Provision) -> Result<(), Error> {
    let Provision { application, engine, database, user, password_file, secret, adopt, form, home } =
        arguments;
    let PlatformOptions { platform_namespace } = home;
    let dialect = match engine {
        EngineFamily::Postgres => Dialect::Postgres,
        EngineFamily::Mysql => Dialect::MySql,
    };
    let password = password_file.as_deref().map(read_password).transpose()?;
    let (place, api) = api(session).await?;
    let namespace = session.kubernetes().await?.namespace().to_owned();
    let secret = secret.unwrap_or(format!("{application}-{}", dialect.name()));
    note(format!("Provisioning {application} in namespace {namespace} of {place}"));
    let request = ProvisionRequest {
        application,
        namespace,
        dialect,
        secret,
        database,
        user,
        password,
        adopt,
    };
    let stored = platform(&api, platform_namespace).await?;
    let done = quorate_discovery::provision(&api, &stored, &request, |message| {
        note(format!("warning: {message}"))
    })
    .await?;
    let summary = render::provisioned(&done, &request);
    match form {
        ProvisionFormat::Text => return print(summary),
        ProvisionFormat::Env => print(render::environment(&done.values))?,
        ProvisionFormat::Json => print(format!("{:#}", json!(done.values)))?,
    }
    note(summary);
    Ok(())
}
