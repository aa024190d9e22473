//! Stands in for the nodes: it gives each pod an address, and answers there as its agent would.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use quorate_api::{DatabaseCluster, Metadata, Ordinal, secret_keys};
use quorate_protocol::{Received, ToAgent};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::{Framed, LinesCodec};

use super::members::Members;

const AGENT_PORT: u16 = 7460;
/// As often as a real agent reports at rest, and under writes.
const HEARTBEAT: Duration = Duration::from_millis(750);
const READING: Duration = Duration::from_millis(500);
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);

#[derive(Clone)]
struct Agent {
    member: Ordinal,
    acceptor: TlsAcceptor,
    members: watch::Sender<Members>,
}

#[derive(Default)]
struct Known {
    addresses: HashMap<String, IpAddr>,
    agents: HashMap<IpAddr, Agent>,
    clusters: HashMap<String, watch::Sender<Members>>,
}

#[derive(Default)]
pub struct Pods {
    known: Mutex<Known>,
    /// Whether each primary commits something between any two reports.
    pub busy: AtomicBool,
    /// How many streams the operators have ever opened.
    pub streams: AtomicUsize,
}

impl Pods {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn members(&self, cluster: &str) -> watch::Sender<Members> {
        self.known().clusters.entry(cluster.to_owned()).or_default().clone()
    }

    /// Ends only with an error.
    pub async fn run(self: Arc<Self>, client: Client) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, AGENT_PORT)).await?;
        let answering = async {
            loop {
                let socket = listener.accept().await?.0;
                // The operator dials again after an error.
                tokio::spawn(self.clone().answer(socket));
            }
        };
        let pods = Api::<Pod>::default_namespaced(client.clone());
        let changes = watcher(pods, watcher::Config::default()).applied_objects();
        let starting =
            changes.err_into().try_for_each_concurrent(8, |pod| self.start(&client, pod));
        tokio::select! { end = answering => end, end = starting => end }
    }

    async fn start(&self, client: &Client, pod: Pod) -> Result<()> {
        let name = pod.name_any();
        let address = {
            let addresses = &mut self.known().addresses;
            let next = FIRST_ADDRESS.to_bits() + u32::try_from(addresses.len())?;
            if addresses.contains_key(&name) {
                return Ok(());
            }
            *addresses.entry(name.clone()).or_insert(Ipv4Addr::from_bits(next).into())
        };
        let cluster = pod.labels().get(Metadata::CLUSTER_LABEL).context("a pod has no cluster")?;
        let member = Ordinal::of(cluster, &name).context("a pod is no member")?;
        let agent = Agent {
            member,
            acceptor: acceptor(client, cluster).await?,
            members: self.members(cluster),
        };
        self.known().agents.insert(address, agent);

        let (how, claim) = (PatchParams::default(), format!("data-{name}"));
        let claims = Api::<PersistentVolumeClaim>::default_namespaced(client.clone());
        let bound = Patch::Merge(json!({"spec": {"volumeName": claim}}));
        let size = claims
            .patch(&claim, &how, &bound)
            .await?
            .spec
            .and_then(|spec| spec.resources?.requests);
        let status = json!({"status": {"phase": "Bound", "capacity": size}});
        claims.patch_status(&claim, &how, &Patch::Merge(status)).await?;
        let condition = |kind| json!({"type": kind, "status": "True"});
        let status = json!({"status": {
            "phase": "Running", "podIP": address,
            "conditions": (["PodScheduled", "Initialized", "ContainersReady", "Ready"].map(condition)),
            "containerStatuses": [{
                "name": "database", "image": "mysql:8.4", "imageID": "", "ready": true,
                "restartCount": 0, "state": {"running": {}},
            }],
        }});
        let pods = Api::<Pod>::default_namespaced(client.clone());
        Ok(pods.patch_status(&name, &how, &Patch::Merge(status)).await.map(drop)?)
    }

    async fn answer(self: Arc<Self>, socket: TcpStream) -> Result<()> {
        let agent = self.known().agents.get(&socket.local_addr()?.ip()).cloned();
        let Agent { member, acceptor, members } = agent.context("no pod has that address")?;
        socket.set_nodelay(true)?;
        let mut lines = Framed::new(acceptor.accept(socket).await?, LinesCodec::new());
        self.streams.fetch_add(1, Ordering::Relaxed);
        let mut changes = members.subscribe();
        loop {
            let seen = changes.borrow_and_update().observe(member);
            lines.send(serde_json::to_string(&seen)?).await?;
            let is_busy = self.busy.load(Ordering::Relaxed);
            tokio::select! {
                line = lines.next() => {
                    if let ToAgent::Assignment(Received(assignment)) = serde_json::from_str(&line.context("it hung up")??)? {
                        members.send_modify(|all| all.assign(*assignment));
                    }
                }
                _ = changes.changed() => {}
                () = tokio::time::sleep(if is_busy { READING } else { HEARTBEAT }) => {
                    // The next observation reports the write.
                    members.send_if_modified(|all| {
                        if is_busy {
                            all.write(member);
                        }
                        false
                    });
                }
            }
        }
    }
}

async fn acceptor(client: &Client, cluster: &str) -> Result<TlsAcceptor> {
    let cluster: DatabaseCluster = serde_json::from_value(super::manifest(cluster))?;
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let values = secrets.get(&cluster.agent_secret().name).await?.data.unwrap_or_default();
    let value =
        |key| values.get(key).map(|bytes| &bytes.0).context("the agents' Secret lacks a key");
    let config = rustls::ServerConfig::builder_with_provider(quorate_tls::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(value(secret_keys::CERTIFICATE)?)?],
            PrivateKeyDer::from_pem_slice(value(secret_keys::KEY)?)?,
        )?;
    Ok(Arc::new(config).into())
}
