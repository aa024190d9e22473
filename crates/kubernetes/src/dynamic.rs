//! Reads and writes objects of any kind as JSON, and runs commands in pods. Discovery uses this to
//! look at other operators' databases, so Quorate need not be installed.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::api::{
    ApiResource, AttachParams, DynamicObject, GroupVersionKind, ListParams, PostParams,
};
use kube::client::UpgradeConnectionError;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::client::{self, ApiError, call};
use crate::{Connection, RemoteError};

const PAGE: u32 = 500;
const COMMAND_DEADLINE: Duration = Duration::from_secs(90);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Objects of one kind, whichever version the server has.
#[derive(Clone, Copy)]
pub struct Collection<'a> {
    /// The API group, which is empty for the core group.
    pub group: &'a str,
    /// The kind, such as `Secret`.
    pub kind: &'a str,
    /// The resource's name in a URL, such as `secrets`.
    pub plural: &'a str,
    /// The namespace, or `None` for all of them and for a cluster-wide kind.
    pub namespace: Option<&'a str>,
}

/// A client for objects of any kind. Each error is a sentence that says what was tried.
pub struct DynamicClient {
    client: Client,
    /// The server's API groups, or an error if this user may not list them. Then no kind is known
    /// to be absent.
    groups: Result<Vec<APIGroup>, String>,
}

impl DynamicClient {
    /// Asks the server which groups it has.
    pub async fn open(connection: &Connection) -> Result<Self, RemoteError> {
        let (client, place) = (connection.client()?, connection.name());
        let ask = async {
            match client.list_api_groups().await {
                Err(kube::Error::Api(status)) if status.code == 401 => Ok(None),
                listed => listed.map(Some),
            }
        };
        let groups = match call(&format!("reach {place}"), ask).await {
            Ok(None) => return Err(RemoteError::Authenticate(place)),
            Ok(Some(list)) => Ok(list.groups),
            Err(ApiError::Refused(why)) => Err(why),
            Err(error) => return Err(RemoteError::Reach(error.to_string())),
        };
        Ok(Self { client, groups })
    }

    /// One API for each version of the collection's group, the preferred version first. A version
    /// need not serve every kind.
    fn apis(
        &self,
        Collection { group, kind, plural, namespace }: Collection<'_>,
    ) -> Result<Vec<Api<DynamicObject>>, String> {
        let mut versions = vec!["v1"];
        if !group.is_empty() {
            let groups = self.groups.as_ref()?.iter().filter(|served| served.name == group);
            let served = groups.flat_map(|group| &group.versions);
            versions = served.map(|served| served.version.as_str()).collect();
        }
        let api = |version| {
            let resource = ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk(group, version, kind),
                plural,
            );
            match namespace {
                Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
                None => Api::all_with(self.client.clone(), &resource),
            }
        };
        Ok(versions.into_iter().map(api).collect())
    }

    /// Lists a collection, a page at a time. A kind that the server lacks has no objects.
    pub async fn list(
        &self,
        collection: Collection<'_>,
        name: Option<&str>,
        labels: Option<&str>,
    ) -> Result<Vec<Value>, String> {
        let step = format!("list {}", collection.plural);
        let mut all = Vec::new();
        let mut params = ListParams::default().limit(PAGE);
        params.field_selector = name.map(|name| format!("metadata.name={name}"));
        params.label_selector = labels.map(Into::into);
        for api in self.apis(collection)? {
            loop {
                let page = match call(&step, api.list(&params)).await {
                    Err(ApiError::NotFound(_)) if params.continue_token.is_none() => break,
                    page => page.map_err(|error| error.to_string())?,
                };
                all.extend(page.items.into_iter().map(|mut object| {
                    object.metadata.managed_fields = None;
                    json!(object)
                }));
                params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
                if params.continue_token.is_none() {
                    return Ok(all);
                }
            }
        }
        Ok(all)
    }

    /// Reads one object, if it exists.
    pub async fn get(
        &self,
        collection: Collection<'_>,
        name: &str,
    ) -> Result<Option<Value>, String> {
        let apis = self.apis(collection)?;
        // A name may come from somebody else's object. Unchecked, it could change the request's path.
        if !is_valid_name(name) || !collection.namespace.is_none_or(is_valid_name) {
            return Ok(None);
        }
        for api in apis {
            match call(&format!("read {} {name}", collection.kind), api.get(name)).await {
                Err(ApiError::NotFound(_)) => {}
                found => {
                    return found
                        .map(|object| Some(json!(object)))
                        .map_err(|error| error.to_string());
                }
            }
        }
        Ok(None)
    }

    /// Creates an object of the core group, or replaces it if it has a resource version.
    pub async fn put(&self, collection: Collection<'_>, object: &Value) -> Result<(), String> {
        let mut object = object.clone();
        (object["apiVersion"], object["kind"]) = ("v1".into(), collection.kind.into());
        let object: DynamicObject = client::from_json(object).map_err(|error| error.to_string())?;
        let name = object.metadata.name.as_deref().unwrap_or_default();
        let params = PostParams::default();
        let step = format!("write {} {name}", collection.kind);
        for api in self.apis(collection)? {
            let written = match object.metadata.resource_version {
                Some(_) => call(&step, api.replace(name, &params, &object)).await,
                None => call(&step, api.create(&params, &object)).await,
            };
            written.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    /// Runs a command in a pod. Returns whether it succeeded, its standard output, and its standard
    /// error.
    pub async fn exec(
        &self,
        [namespace, pod, container]: [&str; 3],
        command: &[String],
        input: &[u8],
    ) -> Result<(bool, String, String), String> {
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let step = format!("run a command in {pod}");
        let params = AttachParams::default().container(container).stdin(true);
        let start = async {
            match api.exec(pod, command, &params).await {
                Err(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(
                    code,
                ))) if code == 403 => Ok(None),
                started => started.map(Some),
            }
        };
        let started = call(&step, start).await.map_err(|error| error.to_string())?;
        let mut process = started.ok_or(format!(
            "You may not {step}; it takes get and create on pods/exec in namespace {namespace}."
        ))?;
        let (mut stdin, stdout, stderr, status) =
            (process.stdin(), process.stdout(), process.stderr(), process.take_status());
        let run = async {
            // Standard input stays open, because an older API server would close the whole stream
            // with it.
            let write = async { stdin.as_mut()?.write_all(input).await.ok() };
            let (_, stdout, stderr) = tokio::join!(write, read(stdout), read(stderr));
            let status = status?.await?;
            let stderr =
                if stderr.is_empty() { status.message.unwrap_or_default() } else { stderr };
            Some((status.status.as_deref() == Some("Success"), stdout, stderr))
        };
        let ended = tokio::time::timeout(COMMAND_DEADLINE, run).await;
        ended
            .map_err(|_| format!("Cannot {step}: it did not end in {COMMAND_DEADLINE:?}."))?
            .ok_or(format!("Cannot {step}: the connection broke."))
    }
}

fn is_valid_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter))
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        // The command's status says whether it failed, so a broken stream is not reported here.
        stream.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await.ok();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
