//! Turns a URL on the command line into an archive that both the command and the members can open.

use std::env;

use quorate_api::{
    ArchiveAccess, Credentials, Destination, Key, Metadata, Resource, Scheme, Secret,
};
use quorate_operator::Store;

use crate::arguments::Location;
use crate::error::Error;
use crate::session::Session;

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

/// The destination that `--flag` and the `location` options name. A plain path means a folder.
pub fn destination(flag: &str, given: &str, location: Location) -> Result<Destination, Error> {
    let folder = || url::Url::from_file_path(std::path::absolute(given).ok()?).ok();
    let url = if given.contains(':') { None } else { folder() };
    let Location { secret, endpoint, region } = location;
    let url = url.map_or(given.to_owned(), String::from);
    let mut place = Destination { url, secret_name: secret, endpoint, region };
    if matches!(place.place(), Ok((Scheme::S3, _))) {
        let endpoints = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
        place.endpoint = place.endpoint.or_else(|| variable(&endpoints));
        place.region = place.region.or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
    }
    place.validate("").map_err(|invalid| {
        Error::Refused(invalid.lines(|field, problem| {
            let flag = match field.trim_start_matches('.') {
                "url" => flag,
                "secretName" => "secret",
                other => other,
            };
            format!("--{flag}: {problem}")
        }))
    })?;
    Ok(place)
}

/// Refuses a plain path on Kubernetes: it means a folder on this machine, which pods cannot see.
pub fn check_shared(session: &Session, flag: &str, given: &str) -> Result<(), Error> {
    if session.is_local || given.contains(':') {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "--{flag}: pods cannot reach a folder on this machine; name an object store, or a \
         file:// path that all members mount"
    )))
}

/// Adds credentials to a destination: those of its Secret, or else those in the environment.
pub async fn access(session: &Session, destination: &Destination) -> Result<ArchiveAccess, Error> {
    let (scheme, _) = destination.place().map_err(Error::Refused)?;
    let Some(name) = destination.secret_name() else {
        let all: Vec<_> = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        let credentials =
            Credentials::pick(scheme, all.iter().map(|(name, value)| (&**name, &**value))).ok();
        let credentials = credentials.filter(|_| scheme != Scheme::File);
        return Ok(ArchiveAccess { destination: destination.clone(), credentials });
    };
    let secret = session.target().await?.store().secret(&session.key(name).await?).await?;
    ArchiveAccess::of(destination, secret.as_ref()).map_err(Error::Failed)
}

/// A temporary Secret that passes the command's archive credentials to members on this machine.
pub struct TemporarySecret(Option<Key>);

impl TemporarySecret {
    /// No Secret was needed.
    pub const NONE: Self = Self(None);

    /// Stores the credentials of `access`, if it has any, in the namespace of `beside`, and makes
    /// `destination` refer to them.
    pub async fn create(
        store: &dyn Store,
        access: &ArchiveAccess,
        beside: &Metadata,
        destination: &mut Destination,
    ) -> Result<Self, Error> {
        let Some(Credentials(values)) = access.credentials.clone() else { return Ok(Self::NONE) };
        let key = beside.sibling(format!("archive-{:08x}", uuid::Uuid::new_v4().as_fields().0));
        let data = values.into_iter().map(|(name, value)| (name, value.into())).collect();
        store
            .apply(&Resource::Secret(Secret { metadata: Metadata::named(key.clone()), data }))
            .await?;
        destination.secret_name = Some(key.name.clone());
        Ok(Self(Some(key)))
    }

    /// Deletes the Secret.
    pub async fn delete(self, store: &dyn Store) -> Result<(), Error> {
        let Some(key) = self.0 else { return Ok(()) };
        let Some(secret) = store.secret(&key).await? else { return Ok(()) };
        Ok(store.delete_secret(&secret).await?)
    }

    /// Keeps the Secret for work that continues after the command has returned, and says so.
    pub fn keep(self) {
        if let Some(key) = self.0 {
            crate::terminal::note(format!(
                "note: the credentials stay in the state folder, as Secret {}.",
                key.name
            ));
        }
    }
}
