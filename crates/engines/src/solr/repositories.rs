//! Solr's backup repositories, through which each server writes its shards into an archive.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use quorate_api::{ArchiveAccess, Destination, Scheme};

use super::links;
use crate::files::replace_private;
use crate::files::unless_absent;
use crate::{CollectionTransfer, Error};

/// The credential files. Solr opens a repository for each request and reads them then, so they can
/// change while it runs.
const S3_LOGIN: &str = "s3.credentials";
const GCS_LOGIN: &str = "gcs.json";

const AMBIENT_IDENTITY_VARIABLES: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
];

/// The name of the one repository that serves all archives in folders.
const FOLDER_REPOSITORY: &str = "folders";

/// An object store's repository.
struct Store {
    name: String,
    module: &'static str,
    class: &'static str,
    /// The `location` that means the root of the bucket to this module.
    root: &'static str,
    options: Vec<(&'static str, String)>,
}

fn store(destination: &Destination, data: &Path) -> Option<Store> {
    let (scheme, url) = destination.place().ok()?;
    let bucket = url.host_str()?.to_owned();
    let identity = serde_json::json!(destination.repository());
    let name = BASE64_URL_SAFE_NO_PAD
        .encode(&digest(&SHA256, identity.to_string().as_bytes()).as_ref()[..9]);
    let name = format!("{}-{name}", url.scheme());
    match scheme {
        Scheme::S3 => {
            let region = destination.region().unwrap_or("us-east-1").to_owned();
            let mut options = vec![
                ("s3.bucket.name", bucket),
                ("s3.region", region),
                ("s3.profile", "quorate".into()),
            ];
            options.extend(
                destination.endpoint().map(|endpoint| ("s3.endpoint", endpoint.to_owned())),
            );
            Some(Store {
                name,
                module: "s3-repository",
                class: "org.apache.solr.s3.S3BackupRepository",
                root: "/",
                options,
            })
        }
        Scheme::Gs => {
            // This module would keep a leading slash in each object's name.
            let root = "./";
            let mut options = vec![("gcsBucket", bucket), ("location", root.into())];
            let login = data.join(GCS_LOGIN).display().to_string();
            options.extend(destination.secret_name().map(|_| ("gcsCredentialPath", login)));
            Some(Store {
                name,
                module: "gcs-repository",
                class: "org.apache.solr.gcs.GCSBackupRepository",
                root,
                options,
            })
        }
        Scheme::File | Scheme::Az => None,
    }
}

/// Escapes text for `solr.xml`, in which Solr also expands `${…}`.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('$', "$$")
}

/// The `<backup>` section of `solr.xml`, with a repository for each of these destinations.
pub(super) fn xml(all: &[Destination], data: &Path) -> String {
    let stores: BTreeMap<_, _> = all
        .iter()
        .filter_map(|destination| store(destination, data))
        .map(|store| (store.name.clone(), store))
        .collect();
    let local = "org.apache.solr.core.backup.repository.LocalFileSystemRepository";
    let mut xml = format!(
        "  <backup>\n    <repository name=\"{FOLDER_REPOSITORY}\" class=\"{local}\" default=\"true\"/>\n"
    );
    for Store { name, class, options, .. } in stores.into_values() {
        xml += &format!("    <repository name=\"{name}\" class=\"{class}\">\n");
        for (option, value) in options {
            xml += &format!("      <str name=\"{option}\">{}</str>\n", escape(&value));
        }
        xml += "    </repository>\n";
    }
    xml + "  </backup>\n"
}

/// Makes the server load the modules for these destinations, in addition to those that its pod
/// names, and tells it where their credentials are.
pub(super) fn configure_command(command: &mut Command, all: &[Destination], data: &Path) {
    let from_pod = std::env::var("SOLR_MODULES").unwrap_or_default();
    let mut modules: BTreeSet<_> =
        from_pod.split(',').filter(|module| !module.is_empty()).collect();
    modules.extend(all.iter().filter_map(|destination| Some(store(destination, data)?.module)));
    if !modules.is_empty() {
        command.env("SOLR_MODULES", Vec::from_iter(modules).join(","));
    }
    command.env("AWS_SHARED_CREDENTIALS_FILE", data.join(S3_LOGIN));
    // Solr's S3 module prefers the pod's own identity to that file. So that identity is hidden if
    // every S3 destination has a Secret.
    let mut s3_destinations = all
        .iter()
        .filter(|destination| matches!(destination.place(), Ok((Scheme::S3, _))))
        .peekable();
    if s3_destinations.peek().is_some()
        && s3_destinations.all(|destination| destination.secret_name().is_some())
    {
        for name in AMBIENT_IDENTITY_VARIABLES {
            command.env_remove(name);
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true");
    }
}

/// Writes the credentials of this archive to the volume, and removes all others. An archive in a
/// folder gets a link.
pub(super) fn set_access(data: &Path, access: Option<&ArchiveAccess>) -> io::Result<()> {
    let destination = access.map(|access| &access.destination);
    if let Some(folder) = destination.filter(|destination| destination.is_folder()) {
        links::add(data, &folder.path().map_err(io::Error::other)?)?;
    }
    let credentials = access.and_then(|access| access.credentials.as_ref());
    let values = || credentials.into_iter().flat_map(|credentials| &credentials.0);
    let s3_values = values().filter(|(key, _)| key.starts_with("AWS_"));
    let s3: String =
        s3_values.map(|(key, value)| format!("{}={value}\n", key.to_lowercase())).collect();
    let s3 = (!s3.is_empty()).then(|| format!("[quorate]\n{s3}"));
    let gcs = values().find(|(key, _)| key.starts_with("GOOGLE_")).map(|(_, value)| value.clone());
    [(S3_LOGIN, s3), (GCS_LOGIN, gcs)].into_iter().try_for_each(|(name, login)| match login {
        Some(login) => replace_private(&data.join(name), login),
        None => unless_absent(fs::remove_file(data.join(name))),
    })
}

/// A request's `repository`, `location` and `name`. The location has to exist already, and in an
/// object store only the root does. The server creates the folders that are part of the name.
pub(super) fn locate(
    transfer: &CollectionTransfer<'_>,
    uses_links: bool,
) -> Result<[String; 3], Error> {
    let CollectionTransfer { destination, folder, backup, collection } = transfer;
    let relative_path = format!("{folder}/{backup}/{collection}");
    let path = destination.path().map_err(Error::Unsound)?;
    Ok(match store(destination, Path::new("")) {
        Some(store) => [
            store.name,
            store.root.into(),
            format!("{path}/{relative_path}").trim_start_matches('/').into(),
        ],
        None if uses_links => [FOLDER_REPOSITORY.into(), links::path(&path), relative_path],
        None => [FOLDER_REPOSITORY.into(), path, relative_path],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(url: &str) -> Destination {
        Destination {
            url: url.into(),
            endpoint: Some("http://a/<${b}>&".into()),
            ..Destination::default()
        }
    }

    #[test]
    fn one_bucket_is_one_repository_and_its_address_stays_text() {
        let xml = xml(&[at("s3://b/one"), at("s3://b/two")], Path::new("/data"));
        assert_eq!(xml.matches("S3BackupRepository").count(), 1);
        assert!(xml.contains(">http://a/&lt;$${b}&gt;&amp;</str>"), "{xml}");
    }

    #[test]
    fn a_collection_lies_below_its_backup_in_every_kind_of_store() {
        let place = |url| {
            let transfer = CollectionTransfer {
                destination: &at(url),
                folder: "data",
                backup: "1",
                collection: "c",
            };
            locate(&transfer, false).unwrap()[1..].join(" + ")
        };
        assert_eq!(place("file:///my backups/"), "/my backups + data/1/c");
        assert_eq!(place("s3://b/a/b"), "/ + a/b/data/1/c");
        assert_eq!(place("gs://b"), "./ + data/1/c");
    }

    #[test]
    fn a_secret_is_not_overridden_by_the_environment() {
        let removed = |all: &[Destination]| {
            let mut command = Command::new("solr");
            configure_command(&mut command, all, Path::new("/data"));
            command.get_envs().filter(|(_, value)| value.is_none()).count()
        };
        let with_secret = Destination { secret_name: Some("s3".into()), ..at("s3://b") };
        assert_eq!(removed(std::slice::from_ref(&with_secret)), AMBIENT_IDENTITY_VARIABLES.len());
        assert_eq!(removed(&[with_secret, at("s3://ambient")]), 0);
    }
}
