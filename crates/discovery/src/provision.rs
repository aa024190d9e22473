//! Gives an application a database, an owner for it, and a Secret with the connection details.
//!
//! The Secret is written before the database is created, and shows whose the database is. So a
//! second run finishes an interrupted one, and no run takes over somebody else's database.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use quorate_api::{DatabaseAndOwner, Password};
use quorate_engines::{Account, Dialect};
use serde_json::{Value, json};

use crate::object::Object;
use crate::vendors::{SHARED_MYSQL, Vendor};
use crate::writer::{self, Writer, value};
use crate::{Database, Error, Filter, Kind, KubernetesApi, Platform, PlatformConfigMap};

/// The annotation on a Secret whose password the server may not have yet.
const UNFINISHED: &str = "quorate.dev/unfinished";

/// The Secret's keys that repeat a choice of the ConfigMap, each with its key there.
const PLATFORM_KEYS: [(&str, &str); 3] = [
    ("redisAddress", "redis.address"),
    ("redisMode", "redis.mode"),
    ("ingressClass", "ingressClass"),
];

/// What an application asks for.
pub struct ProvisionRequest {
    /// The application's name.
    pub application: String,
    /// The application's namespace.
    pub namespace: String,
    /// The kind of database.
    pub dialect: Dialect,
    /// The name of the Secret to write.
    pub secret: String,
    /// The database's name. The default is that in an earlier Secret, or else the application's
    /// name.
    pub database: Option<String>,
    /// The owner's name. The default is that in an earlier Secret, or else the application's name.
    pub user: Option<String>,
    /// The owner's password. The default is that in an earlier Secret, or else a new one.
    pub password: Option<Password>,
    /// Whether to take over a database or a user that exists.
    pub adopt: bool,
}

/// What an application was given.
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

/// A database cluster of any vendor.
struct ClusterRef {
    vendor: &'static Vendor,
    namespace: String,
    name: String,
}

impl ClusterRef {
    fn new(vendor: &'static Vendor, namespace: &str, name: &str) -> Self {
        Self { vendor, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    fn is(&self, other: &Self) -> bool {
        self.vendor.id == other.vendor.id
            && self.namespace == other.namespace
            && self.name == other.name
    }
}

/// Finds the StatefulSet `shared-mysql`, preferring one in the application's `own` namespace.
async fn shared_mysql(api: &dyn KubernetesApi, own: &str) -> Result<ClusterRef, Error> {
    let filter = Filter { name: Some(SHARED_MYSQL.id), ..Filter::default() };
    let found = match api.list(SHARED_MYSQL.kind, filter).await {
        Ok(found) => found,
        // A user who may not list all namespaces may still read the application's own.
        Err(message) => vec![
            api.get(SHARED_MYSQL.kind, own, SHARED_MYSQL.id).await.ok().flatten().ok_or(message)?,
        ],
    };
    let namespace = match Vec::from_iter(found.iter().map(|object| Object(object).namespace()))[..]
    {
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
    Ok(ClusterRef::new(&SHARED_MYSQL, namespace, SHARED_MYSQL.id))
}

/// The cluster that new databases go to.
async fn recorded_cluster(
    api: &dyn KubernetesApi,
    stored: &PlatformConfigMap,
    request: &ProvisionRequest,
    warn: &mut impl FnMut(String),
) -> Result<ClusterRef, Error> {
    let engine = request.dialect.name();
    let map = format!("ConfigMap {}/{}", stored.namespace, Platform::NAME);
    let Some(platform) = &stored.platform else {
        if request.dialect != Dialect::MySql {
            return Err(Error::Failed(format!(
                "there is no {map}, and without it there is only shared-mysql; run \"quorate init\""
            )));
        }
        warn(format!(
            "there is no {map}, so this falls back to shared-mysql, which is not HA; \"quorate init\" records a choice, and --platform-namespace names one elsewhere"
        ));
        return shared_mysql(api, &request.namespace).await;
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
    Ok(ClusterRef::new(vendor, key("namespace")?, key("name")?))
}

/// The cluster that an earlier run used, according to its Secret.
fn earlier_cluster(secret: &Value, request: &ProvisionRequest) -> Result<ClusterRef, Error> {
    let id = Object(secret).annotation(DatabaseAndOwner::CLUSTER_ANNOTATION).unwrap_or_default();
    let [operator, namespace, name] = Vec::from_iter(id.split('/'))[..] else {
        return Err(Error::Refused(format!(
            "Secret {} exists, and is not Quorate's; name another with --secret",
            request.secret
        )));
    };
    Ok(ClusterRef::new(Vendor::named(operator)?, namespace, name))
}

/// The names and the password: those that were asked for, else the earlier ones, else the defaults.
fn database_and_owner(
    request: &ProvisionRequest,
    earlier: Option<&Value>,
) -> Result<DatabaseAndOwner, Error> {
    let kept = |key| earlier.and_then(|secret| value(secret, key));
    let settle = |key, asked: &Option<String>, usual: String| match (asked.clone(), kept(key)) {
        (Some(asked), Some(kept)) if asked != kept => Err(Error::Refused(format!(
            "--{key}: Secret {} is for {kept:?}; for a second database, name another with --secret",
            request.secret
        ))),
        (asked, kept) => Ok(asked.or(kept).unwrap_or(usual)),
    };
    let usual = DatabaseAndOwner::name_for(&request.application);
    let wanted = DatabaseAndOwner {
        database: settle("database", &request.database, usual.clone())?,
        owner: settle("user", &request.user, usual)?,
        password: request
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
    wanted.validate(request.dialect.rules()).map_err(|invalid| {
        Error::Refused(format!("{}: {}", flag(&invalid.field), invalid.problem))
    })?;
    Ok(wanted)
}

/// The cluster to provision on. An application that has data stays on the cluster where it is.
async fn choose_cluster(
    api: &dyn KubernetesApi,
    stored: &PlatformConfigMap,
    request: &ProvisionRequest,
    earlier: Option<ClusterRef>,
    mut warn: impl FnMut(String),
) -> Result<ClusterRef, Error> {
    // The fallback to shared-mysql does not concern an application whose data is elsewhere.
    let is_elsewhere = earlier.as_ref().is_some_and(|earlier| earlier.vendor.id != SHARED_MYSQL.id);
    let mut warn_of_fallback = |message| {
        if !is_elsewhere {
            warn(message)
        }
    };
    let current = recorded_cluster(api, stored, request, &mut warn_of_fallback).await;
    let Some(earlier) = earlier else { return current };
    if let Ok(current) = current
        && !current.is(&earlier)
    {
        warn(format!(
            "the data is on {}/{} and stays there, though new databases go to {}/{}",
            earlier.namespace, earlier.name, current.namespace, current.name
        ));
    }
    Ok(earlier)
}

/// The Secret with these values. An earlier one keeps its other keys, but loses each of
/// [`PLATFORM_KEYS`] that is no longer recorded.
fn secret_with(
    values: &BTreeMap<String, String>,
    earlier: Option<&Value>,
    request: &ProvisionRequest,
    cluster: &Database,
) -> Value {
    let mut secret = earlier.cloned().unwrap_or(json!({"metadata": {
        "name": request.secret,
        "namespace": request.namespace,
        "labels": {"app.kubernetes.io/managed-by": "quorate"},
        "annotations": {DatabaseAndOwner::CLUSTER_ANNOTATION: cluster.id()},
    }}));
    if let Some(data) = secret["data"].as_object_mut() {
        data.retain(|key, _| PLATFORM_KEYS.iter().all(|(ours, _)| ours != key));
    }
    for (key, value) in values {
        secret["data"][key] = BASE64_STANDARD.encode(value).into();
    }
    secret
}

/// Creates the Secret, the database and its owner, and then logs in as the application to check
/// them. `warn` receives warnings for the user.
pub async fn provision(
    api: &dyn KubernetesApi,
    stored: &PlatformConfigMap,
    request: &ProvisionRequest,
    warn: impl FnMut(String),
) -> Result<Provisioned, Error> {
    let earlier = api.get(Kind::SECRET, &request.namespace, &request.secret).await?;
    let kept = earlier.as_ref().map(|secret| earlier_cluster(secret, request)).transpose()?;
    let wanted = database_and_owner(request, earlier.as_ref())?;
    let ClusterRef { vendor, namespace, name } =
        choose_cluster(api, stored, request, kept, warn).await?;

    let platform = stored.platform.clone().unwrap_or_default();
    let title = format!("{} {namespace}/{name}", vendor.kind.name);
    let gone =
        || format!("there is no {title} of {}; \"quorate doctor\" shows what there is", vendor.id);
    let object = api.get(vendor.kind, &namespace, &name).await?.ok_or_else(gone)?;
    let (cluster, info) = Database::of(vendor, Object(&object), platform.domain())
        .zip((vendor.read)(Object(&object)))
        .ok_or_else(gone)?;
    if cluster.dialect() != Some(request.dialect) {
        return Err(Error::Refused(format!("--engine: {title} runs {}", cluster.engine)));
    }
    if let Some(why) = &cluster.unusable {
        return Err(Error::Failed(format!("{title} can take no application ({why})")));
    }

    let Writer { client, administrator, state } =
        writer::find(api, &namespace, &info.connection, request.dialect, &wanted).await?;
    let log_in = async |password: Password, database: Option<String>| {
        let statements = if database.is_some() { request.dialect.try_login() } else { Vec::new() };
        let user = wanted.owner.clone();
        let port = Some(info.connection.port);
        client.run(&Account { user, password, database, port, file: None }, &statements).await
    };
    // An earlier Secret alone does not prove ownership: its database may have been dropped and
    // recreated by somebody else since. A login with its password does.
    let is_ours = match &earlier {
        _ if request.adopt => true,
        Some(secret) if Object(secret).annotation(UNFINISHED).is_some() => true,
        Some(secret)
            if state.has_owner
                && let Some(password) = value(secret, "password") =>
        {
            log_in(Password(password), state.has_database.then(|| wanted.database.clone()))
                .await?
                .is_ok()
        }
        _ => false,
    };
    if let Some(why) = state.refuse_creation(&wanted, is_ours, "--adopt") {
        return Err(Error::Refused(format!("On {title}, {why} Nothing was changed.")));
    }
    let (host, port) = cluster
        .rw_service
        .as_deref()
        .and_then(|address| address.rsplit_once(':'))
        .unwrap_or_default();
    let mut values =
        wanted.secret_values(request.dialect.rules(), host, port, info.connection.requires_tls);
    values.extend(
        PLATFORM_KEYS
            .iter()
            .filter_map(|(key, from)| Some(((*key).to_owned(), platform.get(from)?.to_owned()))),
    );
    let mut secret = secret_with(&values, earlier.as_ref(), request, &cluster);
    if earlier.as_ref() != Some(&secret) || !state.has_database {
        secret["metadata"]["annotations"][UNFINISHED] = "true".into();
        api.put(Kind::SECRET, &secret).await?;
    }

    let unfinished = |step: &'static str| {
        let pod = client.pod();
        let password = &wanted.password;
        move |message: String| {
            format!(
                "cannot {step} in pod {pod}: {}. The Secret is written; run this again to finish.",
                password.redact(&message)
            )
        }
    };
    client
        .run(&administrator, &request.dialect.create(&wanted, &state))
        .await?
        .map_err(unfinished("make the database"))?;
    log_in(wanted.password.clone(), Some(wanted.database.clone()))
        .await?
        .map_err(unfinished("log in as the application"))?;
    if let Some(mut secret) = api.get(Kind::SECRET, &request.namespace, &request.secret).await?
        && let Some(annotations) = secret["metadata"]["annotations"].as_object_mut()
        && annotations.remove(UNFINISHED).is_some()
    {
        api.put(Kind::SECRET, &secret).await?;
    }
    Ok(Provisioned {
        cluster: cluster.id(),
        pod: client.pod().to_owned(),
        created: !state.has_database,
        values,
    })
}
