//! Solr's own repositories, by which each server writes its shards into an archive.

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

/// Solr opens a repository anew for each request, and reads these then.
const S3_LOGIN: &str = "s3.credentials";
const GCS_LOGIN: &str = "gcs.json";

const AMBIENT_LOGIN: [&str; 5] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
];

const FOLDERS: &str = "folders";

/// An object store's repository.
struct Store {
    name: String,
    module: &'static str,
    class: &'static str,
    /// What it calls the top of the bucket.
    top: &'static str,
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
            options.extend(destination.endpoint().map(|it| ("s3.endpoint", it.to_owned())));
            Some(Store {
                name,
                module: "s3-repository",
                class: "org.apache.solr.s3.S3BackupRepository",
                top: "/",
                options,
            })
        }
        Scheme::Gs => {
            // This module would keep a leading slash in each object's name.
            let top = "./";
            let mut options = vec![("gcsBucket", bucket), ("location", top.into())];
            let login = data.join(GCS_LOGIN).display().to_string();
            options.extend(destination.secret_name().map(|_| ("gcsCredentialPath", login)));
            Some(Store {
                name,
                module: "gcs-repository",
                class: "org.apache.solr.gcs.GCSBackupRepository",
                top,
                options,
            })
        }
        Scheme::File | Scheme::Az => None,
    }
}

/// Solr also expands `${…}` in its XML.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('$', "$$")
}

/// The part of `solr.xml` that names them.
pub(super) fn xml(all: &[Destination], data: &Path) -> String {
    let stores: BTreeMap<_, _> =
        all.iter().filter_map(|it| store(it, data)).map(|it| (it.name.clone(), it)).collect();
    let local = "org.apache.solr.core.backup.repository.LocalFileSystemRepository";
    let mut xml = format!(
        "  <backup>\n    <repository name=\"{FOLDERS}\" class=\"{local}\" default=\"true\"/>\n"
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

/// Has the server load their modules, beside those that its pod names.
pub(super) fn equip(command: &mut Command, all: &[Destination], data: &Path) {
    let theirs = std::env::var("SOLR_MODULES").unwrap_or_default();
    let mut modules: BTreeSet<_> = theirs.split(',').filter(|it| !it.is_empty()).collect();
    modules.extend(all.iter().filter_map(|it| Some(store(it, data)?.module)));
    if !modules.is_empty() {
        command.env("SOLR_MODULES", Vec::from_iter(modules).join(","));
    }
    command.env("AWS_SHARED_CREDENTIALS_FILE", data.join(S3_LOGIN));
    // The module tries an ambient identity before that file.
    let mut of_s3 = all.iter().filter(|it| matches!(it.place(), Ok((Scheme::S3, _)))).peekable();
    if of_s3.peek().is_some() && of_s3.all(|it| it.secret_name().is_some()) {
        for name in AMBIENT_LOGIN {
            command.env_remove(name);
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true");
    }
}

/// Keeps the credentials of that repository on the volume, and no others. A folder gets its link.
pub(super) fn set_access(data: &Path, vault: Option<&ArchiveAccess>) -> io::Result<()> {
    if let Some(folder) = vault.map(|vault| &vault.destination).filter(|place| place.is_folder()) {
        links::add(data, &folder.path().map_err(io::Error::other)?)?;
    }
    let all = vault.and_then(|it| it.credentials.as_ref()).into_iter().flat_map(|it| &it.0);
    let of_s3 = all.clone().filter(|(key, _)| key.starts_with("AWS_"));
    let s3: String =
        of_s3.map(|(key, value)| format!("{}={value}\n", key.to_lowercase())).collect();
    let s3 = (!s3.is_empty()).then(|| format!("[quorate]\n{s3}"));
    let gcs = all.clone().find(|(key, _)| key.starts_with("GOOGLE_")).map(|(_, key)| key.clone());
    [(S3_LOGIN, s3), (GCS_LOGIN, gcs)].into_iter().try_for_each(|(name, login)| match login {
        Some(login) => replace_private(&data.join(name), login),
        None => unless_absent(fs::remove_file(data.join(name))),
    })
}

/// A request's `repository`, `location` and `name`. The location has to exist already, and in an
/// object store only the top does. The server makes the folders that are in the name.
pub(super) fn locate(
    transfer: &CollectionTransfer<'_>,
    is_confined: bool,
) -> Result<[String; 3], Error> {
    let CollectionTransfer { destination, folder, backup, collection } = transfer;
    let below = format!("{folder}/{backup}/{collection}");
    let path = destination.path().map_err(Error::Unsound)?;
    Ok(match store(destination, Path::new("")) {
        Some(store) => {
            [store.name, store.top.into(), format!("{path}/{below}").trim_start_matches('/').into()]
        }
        None if is_confined => [FOLDERS.into(), links::path(&path), below],
        None => [FOLDERS.into(), path, below],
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
            equip(&mut command, all, Path::new("/data"));
            command.get_envs().filter(|(_, value)| value.is_none()).count()
        };
        let with_secret = Destination { secret_name: Some("s3".into()), ..at("s3://b") };
        assert_eq!(removed(std::slice::from_ref(&with_secret)), AMBIENT_LOGIN.len());
        assert_eq!(removed(&[with_secret, at("s3://ambient")]), 0);
    }
}
