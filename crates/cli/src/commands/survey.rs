//! `doctor`, `init` and `provision`: what a Kubernetes cluster has, and databases on it.

use std::path::Path;

use quorate_api::Password;
use quorate_discovery::{
    Inventory, KubernetesApi, Order, Platform, Report, Stored, Wishes, choose, find_namespace,
};
use quorate_engines::Dialect;
use serde_json::json;

use super::install::OPERATOR_NAMESPACE;
use crate::arguments::{Doctor, Family, Form, Format, Home, Init, Provision};
use crate::error::Error;
use crate::render;
use crate::session::{DEFAULT_NAMESPACE, Session};
use crate::terminal::{announce, confirm, note, print};
use quorate_manifest::{read_dump, read_text};

const MAX_PASSWORD_FILE_BYTES: u64 = 1 << 20;

/// A state folder that merely lies here is not meant by these commands, but one that is named is.
async fn api(session: &Session<'_>) -> Result<(String, Box<dyn KubernetesApi>), Error> {
    if session.names_folder {
        return Err(Error::Refused(
            "this command is for Kubernetes, and --dir or QUORATE_DIR names a state folder; drop that, \
             or use a LogicalDatabase there"
                .into(),
        ));
    }
    Ok(session.kubernetes().await?.api().await?)
}

async fn platform(api: &dyn KubernetesApi, namespace: Option<String>) -> Result<Stored, Error> {
    let namespace = match namespace {
        Some(given) => given,
        None => find_namespace(api, OPERATOR_NAMESPACE).await?,
    };
    Ok(Stored::read(api, &namespace).await?)
}

pub async fn doctor(
    session: &Session<'_>,
    Doctor { files, cluster_domain, output }: Doctor,
) -> Result<(), Error> {
    let (mut inventory, namespace) = (Inventory::default(), session.namespace.as_deref());
    let mut place = "these files".to_owned();
    for file in &files {
        read_dump(file, |document| {
            inventory.add(document, namespace.unwrap_or(DEFAULT_NAMESPACE))
        })?;
    }
    if files.is_empty() {
        let (name, api) = api(session).await?;
        place = namespace.map_or(name.clone(), |it| format!("namespace {it} of {name}"));
        inventory = Inventory::gather(&*api, namespace).await;
    }
    let report = Report::of(&inventory, &cluster_domain);
    match output.format {
        Format::Json => print(format!("{:#}", json!(report))),
        Format::Text => print(render::survey(&report, &place)),
    }
}

pub async fn init(session: &Session<'_>, arguments: Init) -> Result<(), Error> {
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
    let stored = platform(&*api, home.platform_namespace.or(session.namespace.clone())).await?;
    let earlier = stored.platform.clone().unwrap_or_default();
    let domain = cluster_domain.as_deref().unwrap_or(earlier.domain());
    let report = Report::of(&Inventory::gather(&*api, None).await, domain);
    let wishes = Wishes { postgres, mysql, storage_class, ingress_class, gateway, redis };
    let (next, notes) = choose(&report, &earlier, &wishes, domain)?;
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
    confirm(session.yes, "Applications will be provisioned by this.")?;
    stored.replace(&*api, &next).await?;
    announce(format!("configmap/{} {verb}", Platform::NAME));
    Ok(())
}

/// An editor or `echo` ends it with a line break.
fn read_password(file: &Path) -> Result<Password, Error> {
    Ok(Password(
        read_text(file, MAX_PASSWORD_FILE_BYTES)?.1.trim_end_matches(['\r', '\n']).to_owned(),
    ))
}

pub async fn provision(session: &Session<'_>, arguments: Provision) -> Result<(), Error> {
    let Provision { application, engine, database, user, password_file, secret, adopt, form, home } =
        arguments;
    let Home { platform_namespace } = home;
    let dialect = match engine {
        Family::Postgres => Dialect::Postgres,
        Family::Mysql => Dialect::MySql,
    };
    let password = password_file.as_deref().map(read_password).transpose()?;
    let (place, api) = api(session).await?;
    let namespace = session.kubernetes().await?.namespace().to_owned();
    let secret = secret.unwrap_or(format!("{application}-{}", dialect.name()));
    note(format!("Provisioning {application} in namespace {namespace} of {place}"));
    let order = Order { application, namespace, dialect, secret, database, user, password, adopt };
    let stored = platform(&*api, platform_namespace).await?;
    let done = quorate_discovery::provision(&*api, &stored, &order, |words| {
        note(format!("warning: {words}"))
    })
    .await?;
    let summary = render::provisioned(&done, &order);
    match form {
        Form::Text => return print(summary),
        Form::Env => print(render::environment(&done.values))?,
        Form::Json => print(format!("{:#}", json!(done.values)))?,
    }
    note(summary);
    Ok(())
}
