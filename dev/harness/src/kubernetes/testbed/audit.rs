//! The API server's own account of what the operator changed.

use std::fs;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::state::Testbed;

/// The namespace of the operator.
pub const OPERATOR_NAMESPACE: &str = "quorate-system";

/// A request to change something, whether or not it succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// Such as `pods`, `leases` or `databaseclusters/status`.
    pub resource: String,
    /// The object's namespace, if it has one.
    pub namespace: String,
    /// The object's name, if the request gave one.
    pub name: String,
    /// The HTTP status of the answer.
    pub code: u16,
}

/// Reads the audit log.
pub fn operator_writes(testbed: &Testbed) -> Result<Vec<Write>> {
    let log = fs::read_to_string(testbed.log("audit"))?;
    // The last line may be half written.
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| Ok(serde_json::from_str::<Entry>(line)?.into())).collect()
}

/// The API server's flags for keeping the log.
pub fn flags(testbed: &Testbed) -> Result<[String; 3]> {
    Ok([
        format!("--audit-policy-file={}", testbed.write("audit.json", policy())?),
        format!("--audit-log-path={}", testbed.log("audit").display()),
        // In megabytes. A rotation would lose count.
        "--audit-log-maxsize=100000".to_owned(),
    ])
}

fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{
            "level": "Metadata",
            "userGroups": [format!("system:serviceaccounts:{OPERATOR_NAMESPACE}")],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        }],
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    verb: String,
    object_ref: Object,
    response_status: Answer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    resource: String,
    subresource: Option<String>,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    code: u16,
}

impl From<Entry> for Write {
    fn from(entry: Entry) -> Self {
        let Object { resource, subresource, namespace, name } = entry.object_ref;
        let resource = subresource.map(|part| format!("{resource}/{part}")).unwrap_or(resource);
        Self { verb: entry.verb, resource, namespace, name, code: entry.response_status.code }
    }
}
