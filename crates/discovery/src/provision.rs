//! Gives an application a database, its owner, and a Secret that leads there.
//!
//! The Secret is written before the database is made. It shows whose the database is, so a second
//! run finishes a first one, and no run takes over what is somebody else's.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::{DatabaseAndOwner, Password};
use quorate_engines::{Account, Dialect};
use serde_json::{Value, json};

use crate::object::Object;
use crate::vendors::{SHARED_MYSQL, Vendor};
use crate::writer::{self, Writer, value};
use crate::{Database, Error, Filter, Kind, KubernetesApi, Platform, Stored};

/// On a Secret whose password the server may not have yet.
const UNFINISHED: &str = "quorate.dev/unfinished";

/// What an application asks for.
pub struct Order {
    /// Its name.
    pub application: String,
    /// Its namespace.
    pub namespace: String,
    /// The kind of database.
    pub dialect: Dialect,
    /// The name of its Secret.
    pub secret: String,
    /// The database's name, unless it is the earlier one or the application's.
    pub database: Option<String>,
    /// The same for its owner.
    pub user: Option<String>,
    /// A password, unless the earlier one is kept or one is made.
    pub password: Option<Password>,
    /// Whether to take over a database or a user that exists.
    pub adopt: bool,
}

/// What it got.
pub struct Provisioned {
    /// The cluster, by its [`Database::id`].
    pub cluster: String,
    /// The pod that took the writes.
    pub pod: String,
    /// Whether the database is new.
    pub created: bool,
    /// The Secret's values.
    pub values: BTreeMap<String, String>,
}

/// An operator, a namespace and a name.
type Place = (&'static Vendor, String, String);

async fn shared_mysql(api: &dyn KubernetesApi, own: &str) -> Result<Place, Error> {
    let filter = Filter { name: Some(SHARED_MYSQL.id), ..Filter::default() };
    let found = match api.list(SHARED_MYSQL.kind, filter).await {
        Ok(found) => found,
        // This user may still see the application's own namespace.
        Err(words) => vec![
            api.get(SHARED_MYSQL.kind, own, SHARED_MYSQL.id).await.ok().flatten().ok_or(words)?,
        ],
    };
    let namespace = match Vec::from_iter(found.iter().map(|it| Object(it).namespace()))[..] {
        [only] => only,
        ref all if all.contains(&own) => own,
        [] => {
            return Err(Error::Failed(
                "there is no StatefulSet shared-mysql either; run \"quorate init\"".into(),
            ));
        }
        ref all => {
            return Err(Error::Refused(format!(
                "there is a shared-mysql in each of {}; choose with \"quorate init\"",
                all.join(", ")
            )));
        }
    };
    Ok((&SHARED_MYSQL, namespace.to_owned(), SHARED_MYSQL.id.to_owned()))
}

/// The cluster that new databases go to.
async fn chosen(
    api: &dyn KubernetesApi,
    stored: &Stored,
    order: &Order,
    warn: &mut impl FnMut(String),
) -> Result<Place, Error> {
    let (engine, map) =
        (order.dialect.name(), format!("ConfigMap {}/{}", stored.namespace, Platform::NAME));
    let Some(platform) = &stored.platform else {
        if order.dialect != Dialect::MySql {
            return Err(Error::Failed(format!(
                "there is no {map}, and without it there is only shared-mysql; run \"quorate init\""
            )));
        }
        warn(format!(
            "there is no {map}, so this falls back to shared-mysql, which is not HA; \"quorate init\" records a choice, and --platform-namespace names one elsewhere"
        ));
        return shared_mysql(api, &order.namespace).await;
    };
    let key = |key| {
        let lacking = || {
            format!(
                "{map} has no {engine}.{key}; choose a cluster with \"quorate init --{engine} NAME\""
            )
        };
        platform.get(&format!("{engine}.{key}")).ok_or_else(lacking)
    };
    let vendor = Vendor::named(key("operator")?)
        .map_err(|error| Error::Refused(format!("{engine}.operator in {map}: {error}")))?;
    Ok((vendor, key("namespace")?.to_owned(), key("name")?.to_owned()))
}

/// The cluster that an earlier run used, by its Secret.
fn earlier_place(secret: &Value, order: &Order) -> Result<Place, Error> {
    let id = Object(secret).annotation(DatabaseAndOwner::CLUSTER_ANNOTATION).unwrap_or_default();
    let [operator, namespace, name] = Vec::from_iter(id.split('/'))[..] else {
        return Err(Error::Refused(format!(
            "Secret {} exists, and is not Quorate's; name another with --secret",
            order.secret
        )));
    };
    Ok((Vendor::named(operator)?, namespace.to_owned(), name.to_owned()))
}

fn tenancy(order: &Order, earlier: Option<&Value>) -> Result<DatabaseAndOwner, Error> {
    let kept = |key| earlier.and_then(|it| value(it, key));
    let settle = |key, asked: &Option<String>, usual: String| match (asked.clone(), kept(key)) {
        (Some(asked), Some(kept)) if asked != kept => Err(Error::Refused(format!(
            "--{key}: Secret {} is for {kept:?}; for a second database, name another with --secret",
            order.secret
        ))),
        (asked, kept) => Ok(asked.or(kept).unwrap_or(usual)),
    };
    let usual = DatabaseAndOwner::name_for(&order.application);
    let tenancy = DatabaseAndOwner {
        database: settle("database", &order.database, usual.clone())?,
        owner: settle("user", &order.user, usual)?,
        password: order
            .password
            .clone()
            .or(kept("password").map(Password))
            .unwrap_or_else(Password::generate),
    };
    let flag = |field: &str| match field {
        "name" => "--database",
        "owner" => "--user",
        _ => "--password-file",
    };
    tenancy
        .validate(order.dialect.rules())
        .map_err(|it| Error::Refused(format!("{}: {}", flag(&it.field), it.problem)))?;
    Ok(tenancy)
}

/// Does all of it, and then logs in as the application. `warn` is told what the user should know.
pub async fn provision(
    api: &dyn KubernetesApi,
    stored: &Stored,
    order: &Order,
    mut warn: impl FnMut(String),
) -> Result<Provisioned, Error> {
    let earlier = api.get(Kind::SECRET, &order.namespace, &order.secret).await?;
    let kept = earlier.as_ref().map(|secret| earlier_place(secret, order)).transpose()?;
    let tenancy = tenancy(order, earlier.as_ref())?;
    let stays = kept.as_ref().is_some_and(|it| it.0.id != SHARED_MYSQL.id);
    let mut of_fallback = |words| {
        if !stays {
            warn(words)
        }
    };
    let (vendor, namespace, name) = match (chosen(api, stored, order, &mut of_fallback).await, kept)
    {
        (Ok(now), Some(kept)) if (now.0.id, &now.1, &now.2) != (kept.0.id, &kept.1, &kept.2) => {
            warn(format!(
                "the data is on {}/{} and stays there, though new databases go to {}/{}",
                kept.1, kept.2, now.1, now.2
            ));
            kept
        }
        (now, kept) => kept.map_or(now, Ok)?,
    };

    let (platform, title) = (
        stored.platform.clone().unwrap_or_default(),
        format!("{} {namespace}/{name}", vendor.kind.name),
    );
    let gone =
        || format!("there is no {title} of {}; \"quorate doctor\" shows what there is", vendor.id);
    let object = api.get(vendor.kind, &namespace, &name).await?.ok_or_else(gone)?;
    let (cluster, reading) = Database::of(vendor, Object(&object), platform.domain())
        .zip((vendor.read)(Object(&object)))
        .ok_or_else(gone)?;
    if cluster.dialect() != Some(order.dialect) {
        return Err(Error::Refused(format!("--engine: {title} runs {}", cluster.engine)));
    }
    if let Some(why) = &cluster.unusable {
        return Err(Error::Failed(format!("{title} can take no application ({why})")));
    }

    let Writer { terminal, administrator, tenure } =
        writer::find(api, &namespace, &reading.connection, order.dialect, &tenancy).await?;
    let log_in = async |password: Password, database: Option<String>| {
        let statements = if database.is_some() { order.dialect.try_login() } else { Vec::new() };
        let (user, port) = (tenancy.owner.clone(), Some(reading.connection.port));
        terminal.run(&Account { user, password, database, port, file: None }, &statements).await
    };
    // Since the Secret was written, its database may have been dropped, and made anew by others.
    let is_ours = match &earlier {
        _ if order.adopt => true,
        Some(secret) if Object(secret).annotation(UNFINISHED).is_some() => true,
        Some(secret)
            if tenure.has_owner
                && let Some(password) = value(secret, "password") =>
        {
            log_in(Password(password), tenure.has_database.then(|| tenancy.database.clone()))
                .await?
                .is_ok()
        }
        _ => false,
    };
    if let Some(why) = tenure.refuse_creation(&tenancy, is_ours, "--adopt") {
        return Err(Error::Refused(format!("On {title}, {why} Nothing was changed.")));
    }
    let (host, port) =
        cluster.rw_service.as_deref().and_then(|it| it.rsplit_once(':')).unwrap_or_default();
    let mut values =
        tenancy.secret_values(order.dialect.rules(), host, port, reading.connection.requires_tls);
    let shared = [
        ("redisAddress", "redis.address"),
        ("redisMode", "redis.mode"),
        ("ingressClass", "ingressClass"),
    ];
    values.extend(
        shared
            .iter()
            .filter_map(|(key, from)| Some(((*key).to_owned(), platform.get(from)?.to_owned()))),
    );
    let mut secret = earlier.clone().unwrap_or(json!({"metadata": {
        "name": order.secret,
        "namespace": order.namespace,
        "labels": {"app.kubernetes.io/managed-by": "quorate"},
        "annotations": {DatabaseAndOwner::CLUSTER_ANNOTATION: cluster.id()},
    }}));
    if let Some(data) = secret["data"].as_object_mut() {
        data.retain(|key, _| shared.iter().all(|(ours, _)| ours != key));
    }
    values.iter().for_each(|(key, it)| secret["data"][key] = BASE64_STANDARD.encode(it).into());
    if earlier.as_ref() != Some(&secret) || !tenure.has_database {
        secret["metadata"]["annotations"][UNFINISHED] = "true".into();
        api.put(Kind::SECRET, &secret).await?;
    }

    let unfinished = |step: &'static str| {
        let (pod, password) = (terminal.pod(), &tenancy.password);
        move |words: String| {
            format!(
                "cannot {step} in pod {pod}: {}. The Secret is written; run this again to finish.",
                password.redact(&words)
            )
        }
    };
    terminal
        .run(&administrator, &order.dialect.create(&tenancy, &tenure))
        .await?
        .map_err(unfinished("make the database"))?;
    log_in(tenancy.password.clone(), Some(tenancy.database.clone()))
        .await?
        .map_err(unfinished("log in as the application"))?;
    if let Some(mut secret) = api.get(Kind::SECRET, &order.namespace, &order.secret).await?
        && let Some(annotations) = secret["metadata"]["annotations"].as_object_mut()
        && annotations.remove(UNFINISHED).is_some()
    {
        api.put(Kind::SECRET, &secret).await?;
    }
    Ok(Provisioned {
        cluster: cluster.id(),
        pod: terminal.pod().to_owned(),
        created: !tenure.has_database,
        values,
    })
}
