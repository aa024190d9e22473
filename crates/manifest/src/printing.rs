//! Writes a document as YAML that both kubectl and Quorate read back as the same resource.

use std::collections::BTreeMap;

use quorate_api::{API_VERSION, Metadata, Resource};
use serde::Serialize;
use serde_saphyr::ser::Error;

use crate::kinds::{CORE_VERSION, identify};
use crate::{Document, fields};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Printed<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    metadata: &'a Metadata,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize)]
struct Specified<S> {
    spec: S,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SecretBody {
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    string_data: Option<BTreeMap<String, String>>,
}

impl Document {
    /// Our resource as one YAML document. A Secret's values are in it, as they were written.
    pub fn yaml(&self) -> Result<String, Error> {
        match &self.resource {
            Resource::Cluster(it) => self.print(API_VERSION, Specified { spec: &it.spec }),
            Resource::Operation(it) => self.print(API_VERSION, Specified { spec: &it.spec }),
            Resource::Backup(it) => self.print(API_VERSION, Specified { spec: &it.spec }),
            Resource::Database(it) => self.print(API_VERSION, Specified { spec: &it.spec }),
            Resource::Secret(_) => self.print(CORE_VERSION, self.secret_body()),
        }
    }

    /// These fields have been read once already, so only an empty one fails here.
    fn secret_body(&self) -> SecretBody {
        let values = |key| fields::read(self.node.get(key)?).ok();
        let kind = self.node.get("type").and_then(|node| fields::read(node).ok());
        SecretBody { kind, data: values("data"), string_data: values("stringData") }
    }

    fn print(&self, api_version: &str, body: impl Serialize) -> Result<String, Error> {
        let (kind, metadata) = identify(&self.resource);
        // A quoted string keeps every space and line end in sight.
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        serde_saphyr::to_string_with_options(
            &Printed { api_version, kind, metadata, body },
            options,
        )
    }
}
