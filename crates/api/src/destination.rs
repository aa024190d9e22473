//! The location of an archive, and the credentials for it.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use crate::text::{is_word, non_empty};

/// The location of an archive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Destination {
    /// The archive's URL, such as s3://bucket/shop, gs://bucket/shop, az://container/shop or
    /// file:///backups/shop.
    pub url: String,
    /// A Secret with the object store's credentials. The default is the member's workload identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,
    /// The object store's URL, if it is not the cloud vendor's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The bucket's region, for s3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url.trim_end_matches('/'))
    }
}

impl Destination {
    /// The name of the credentials' Secret, unless it is absent or empty.
    pub fn secret_name(&self) -> Option<&str> {
        non_empty(&self.secret_name)
    }

    /// The endpoint, unless it is absent or empty.
    pub fn endpoint(&self) -> Option<&str> {
        non_empty(&self.endpoint)
    }

    /// The region, unless it is absent or empty.
    pub fn region(&self) -> Option<&str> {
        non_empty(&self.region)
    }

    /// Whether the archive is a folder rather than an object store.
    pub fn is_folder(&self) -> bool {
        matches!(self.place(), Ok((Scheme::File, _)))
    }

    /// Whether a server that was started for this destination can also write to `other`, given its
    /// credentials.
    pub fn is_same_repository(&self, other: &Self) -> bool {
        self.repository() == other.repository()
    }

    /// The parts of the destination that a server has to know when it starts. The path is not one
    /// of them.
    pub fn repository(&self) -> impl PartialEq + Serialize {
        let bucket = self.place().ok().map(|(_, url)| url[..Position::BeforePath].to_owned());
        (bucket, self.endpoint(), self.region(), self.secret_name().is_some())
    }

    /// The archive's path in its bucket or file system, with no trailing slash.
    pub fn path(&self) -> Result<String, String> {
        let (_, url) = self.place()?;
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8();
        Ok(path.map_err(|_| "its path is not UTF-8")?.trim_end_matches('/').to_owned())
    }

    /// Parses and checks the URL. An error does not quote the URL, because that may hold a key.
    pub fn place(&self) -> Result<(Scheme, Url), String> {
        const FORM: &str = "write it like s3://bucket/shop, gs://bucket/shop, az://container/shop \
            or file:///backups/shop";
        let url = parse_url_without_secrets(&self.url, FORM)?;
        let scheme = match url.scheme() {
            "file" => Scheme::File,
            "s3" => Scheme::S3,
            "gs" => Scheme::Gs,
            "az" => Scheme::Az,
            _ => return Err(format!("this kind of store is not known; {FORM}")),
        };
        let is_absolute = || self.url.get(5..).is_some_and(|rest| rest.starts_with('/'));
        match scheme {
            Scheme::File if url.has_host() || !is_absolute() || url.path() == "/" => {
                Err("name a folder by its whole path, like file:///backups/shop".to_owned())
            }
            Scheme::File => Ok((scheme, url)),
            _ if !url.has_host() => Err(format!("it names no bucket; {FORM}")),
            _ if !url.host_str().is_some_and(is_word) => {
                Err("a bucket's name has only letters, digits, \".\", \"-\" and \"_\"".to_owned())
            }
            _ if url.port().is_some() => {
                Err("it names a port; give the store's address as the endpoint".to_owned())
            }
            _ if url.path().contains("//") => Err("its path has two slashes in a row".to_owned()),
            _ => Ok((scheme, url)),
        }
    }
}

/// Parses a URL, and refuses one with parts that could hold a secret. `form` is the advice for text
/// that is no URL.
pub(crate) fn parse_url_without_secrets(text: &str, form: &str) -> Result<Url, String> {
    const MAX_LENGTH: usize = 700;
    if text.len() > MAX_LENGTH {
        return Err(format!("it is longer than {MAX_LENGTH} bytes"));
    }
    let url = Url::parse(text).map_err(|_| format!("it is not a URL; {form}"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err("it holds a login or a query; put credentials in a Secret".to_owned());
    }
    if url.fragment().is_some() || text.contains(char::is_control) || text != text.trim() {
        return Err("it holds a # or a line end, or begins or ends with a space".to_owned());
    }
    Ok(url)
}

/// A kind of store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// A folder.
    File,
    /// Amazon S3, or a store that is compatible with it.
    S3,
    /// Google Cloud Storage.
    Gs,
    /// Azure Blob Storage.
    Az,
}

impl Scheme {
    /// The Secret keys that this kind of store takes. Each entry is the canonical name, then its
    /// aliases.
    fn keys(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::File => &[],
            Self::S3 => &[
                &["AWS_ACCESS_KEY_ID", "accessKeyId"],
                &["AWS_SECRET_ACCESS_KEY", "secretAccessKey", "accessSecretKey"],
                &["AWS_SESSION_TOKEN", "sessionToken"],
                &[Credentials::AUTHORITY],
            ],
            Self::Gs => &[
                &["GOOGLE_SERVICE_ACCOUNT_KEY", "credentials.json", "service-account-key.json"],
                &[Credentials::AUTHORITY],
            ],
            Self::Az => &[
                &["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"],
                &["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"],
                &[Credentials::AUTHORITY],
            ],
        }
    }

    /// How many of the first [`Self::keys`] are required.
    fn required_keys(self) -> usize {
        match self {
            Self::File => 0,
            Self::Gs => 1,
            Self::S3 | Self::Az => 2,
        }
    }
}

/// An object store's credentials, by the names of its vendor's environment variables. `Debug` shows
/// only the names.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials(pub BTreeMap<String, String>);

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Credentials {
    /// The key of the CA certificate that verifies the store.
    pub const AUTHORITY: &str = "ca.crt";

    /// Picks the values that this kind of store takes from a Secret's. An error completes the
    /// sentence "Secret NAME …".
    pub fn pick<'a>(
        scheme: Scheme,
        values: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        const MAX_BYTES: usize = 256 << 10;
        let normalise = |name: &str| name.replace(['_', '-'], "").to_lowercase();
        let mut picked = BTreeMap::new();
        for (name, value) in values {
            let known = scheme
                .keys()
                .iter()
                .find(|names| names.iter().any(|alias| normalise(alias) == normalise(name)));
            // A value that was read from a file usually ends with a newline.
            if let Some(names) = known.filter(|_| !value.trim().is_empty()) {
                picked.insert(names[0].to_owned(), value.trim().to_owned());
            }
        }
        if picked.values().map(String::len).sum::<usize>() > MAX_BYTES {
            return Err(format!("holds more than {} KiB of credentials", MAX_BYTES >> 10));
        }
        // All other values are sent in an HTTP header.
        let is_file = |key: &str| key == Self::AUTHORITY || scheme == Scheme::Gs;
        let is_unfit_for_header = |value: &str| !value.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some((key, _)) =
            picked.iter().find(|(key, value)| !is_file(key) && is_unfit_for_header(value))
        {
            return Err(format!("has a space or a character that is not ASCII in {key}"));
        }
        let needed: Vec<_> =
            scheme.keys()[..scheme.required_keys()].iter().map(|names| names[0]).collect();
        if !needed.iter().all(|key| picked.contains_key(*key)) {
            return Err(format!("needs {}", needed.join(" and ")));
        }
        Ok(Self(picked))
    }
}

/// A destination with its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArchiveAccess {
    /// The archive's location.
    pub destination: Destination,
    /// The values from the destination's Secret. With `None`, the process's workload identity is
    /// used.
    pub credentials: Option<Credentials>,
}

impl ArchiveAccess {
    /// Combines a destination with the Secret that it names. `secret` is `None` if that was not
    /// found.
    pub fn of(destination: &Destination, secret: Option<&crate::Secret>) -> Result<Self, String> {
        let (scheme, _) = destination.place()?;
        let credentials = destination.secret_name().map(|name| {
            let secret = secret.ok_or_else(|| format!("Secret {name} does not exist"))?;
            let values = secret.data.keys().filter_map(|key| Some((&**key, secret.expose(key)?)));
            Credentials::pick(scheme, values).map_err(|why| format!("Secret {name} {why}"))
        });
        Ok(Self { destination: destination.clone(), credentials: credentials.transpose()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(url: &str) -> Result<Scheme, String> {
        Destination { url: url.into(), ..Destination::default() }.place().map(|(scheme, _)| scheme)
    }

    #[test]
    fn a_url_names_a_bucket_or_a_whole_path() {
        assert_eq!(place("S3://bucket/a b/"), Ok(Scheme::S3));
        assert_eq!(place("file:///backups"), Ok(Scheme::File));
        for url in
            ["", "/b", "file://b/c", "file:b", "file:///", "s3:///b", "s3://h:9/b", "ftp://b"]
        {
            assert!(place(url).is_err(), "{url}");
        }
    }

    #[test]
    fn a_key_in_a_url_is_refused_and_not_repeated() {
        for url in ["s3://ann:s3cret@bucket/a", "az://c/a?sig=s3cret", "s3://a:s3cret/x@b"] {
            assert!(!place(url).unwrap_err().contains("s3cret"));
        }
    }

    #[test]
    fn credentials_are_taken_under_their_usual_names_and_never_printed() {
        let values =
            [("ACCESS_KEY_ID", "a"), ("secretAccessKey", "s3cret\n"), ("AWS_PROXY_URL", "x")];
        let picked = Credentials::pick(Scheme::S3, values).unwrap();
        assert_eq!(Vec::from_iter(picked.0.values()), ["a", "s3cret"]);
        assert!(!format!("{picked:?}").contains("s3cret"));
        let lacking = Credentials::pick(Scheme::S3, [("AWS_ACCESS_KEY_ID", "a")]).unwrap_err();
        assert!(lacking.contains("AWS_SECRET_ACCESS_KEY"));
    }
}
