//! The platform as pods, claims and Services.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client, Resource, ResourceExt};
use quorate_api::{Address, DatabaseCluster, Endpoints, EngineProfile, Key, Ordinal};
use quorate_operator::{
    Hosts, PlacedMember, Placement, Platform, PlatformError, Progress, Removal, Routes,
};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cache::{Cache, Objects};
use crate::{Scope, claims, client, diagnosis, members, names};

/// Members as pods in a Kubernetes cluster.
pub struct KubernetesPlatform {
    pub(crate) client: Client,
    pub(crate) cache: Cache,
    pub(crate) agent_image: String,
    profiles: &'static [&'static EngineProfile],
    pub(crate) leads: watch::Receiver<bool>,
    _watches: JoinSet<()>,
}

impl KubernetesPlatform {
    /// Returns once it has listed what exists. Pods get their agent from `agent_image`.
    pub async fn start(
        client: Client,
        scope: &Scope,
        agent_image: String,
        profiles: &'static [&'static EngineProfile],
        leads: watch::Receiver<bool>,
    ) -> Self {
        let (cache, _watches) = Cache::start(&client, scope).await;
        Self { client, cache, agent_image, profiles, leads, _watches }
    }

    pub(crate) fn api<K>(&self, cluster: &DatabaseCluster) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &cluster.metadata.namespace)
    }

    /// What is this cluster's. Claims go by its name, since they outlive a cluster; the rest by UID.
    pub(crate) fn objects(&self, cluster: &DatabaseCluster) -> Objects {
        let mut objects = self.cache.objects(&cluster.metadata.key());
        objects.pods.retain(|_, pod| names::is_owned(cluster, pod.meta()));
        objects.services.retain(|_, service| names::is_owned(cluster, service.meta()));
        objects.budgets.retain(|_, budget| names::is_owned(cluster, budget.meta()));
        objects
    }

    fn placed(
        &self,
        cluster: &DatabaseCluster,
        objects: &Objects,
        member: Ordinal,
        profile: Option<&EngineProfile>,
    ) -> PlacedMember {
        let port = profile.map_or(0, |profile| profile.port);
        let claim = objects.claims.get(&names::claim(cluster, member));
        let name = member.name(&cluster.metadata.name);
        let pod = objects.pods.get(&name);
        let node = pod.and_then(|pod| self.cache.node_of(pod));
        let ip = pod
            .filter(|pod| !diagnosis::has_ended(pod))
            .and_then(|pod| pod.status.as_ref()?.pod_ip.clone());
        let at = |port| ip.clone().map(|host| Address { host, port });
        PlacedMember {
            server: names::in_dns(
                cluster,
                &format!("{name}.{}", names::members_service(cluster)),
                port,
            ),
            // DNS would be one more thing that has to work in a failover, and its answers linger.
            peer: at(port),
            volume: claim.and_then(|claim| claim.uid()),
            volume_size: claim.and_then(|claim| claims::capacity(claim)),
            outdated: (pod.zip(profile))
                .is_some_and(|(pod, it)| members::is_outdated(cluster, it, pod)),
            has_old_agent: pod.is_some_and(|pod| {
                names::annotation(pod.meta(), names::AGENT_ANNOTATION) != Some(&self.agent_image)
            }),
            instance: pod.and_then(|pod| pod.uid()),
            agent: at(names::AGENT_PORT),
            agent_pid: None,
            draining: pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some())
                || node.is_some_and(|node| node.cordoned),
            problem: pod.and_then(|pod| diagnosis::problem(pod, node)),
        }
    }
}

/// Changes when somebody touches what `set_routes` and `ensure_member` look after.
fn fingerprint(objects: &Objects) -> u64 {
    let mut hasher = DefaultHasher::new();
    objects.pods.values().for_each(|pod| (pod.labels(), diagnosis::runs(pod)).hash(&mut hasher));
    objects.claims.values().for_each(|claim| claim.resource_version().hash(&mut hasher));
    objects.services.values().for_each(|service| service.resource_version().hash(&mut hasher));
    objects
        .budgets
        .values()
        .for_each(|budget| (budget.uid(), budget.metadata.generation).hash(&mut hasher));
    hasher.finish()
}

#[async_trait]
impl Platform for KubernetesPlatform {
    fn watch(&self) -> BoxStream<'static, Key> {
        let keys = stream::unfold(self.cache.subscribe(), |mut changes| async {
            loop {
                match changes.recv().await {
                    Ok(key) => return Some((key, changes)),
                    // Each cluster also looks again every few seconds.
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        keys.boxed()
    }

    async fn observe(&self, cluster: &DatabaseCluster) -> Result<Placement, PlatformError> {
        let namespace = &cluster.metadata.namespace;
        if self.cache.is_forbidden(namespace) {
            return Err(PlatformError::Blocked(format!(
                "The operator lacks rights in namespace {namespace}. Install it again."
            )));
        }
        let profile = self.profiles.iter().find(|profile| profile.name == cluster.spec.engine);
        let port = profile.map_or(0, |profile| profile.port);
        let objects = self.objects(cluster);
        let with_pod =
            objects.pods.keys().filter_map(|pod| Ordinal::of(&cluster.metadata.name, pod));
        let with_claim =
            objects.claims.keys().filter_map(|claim| names::member_of_claim(cluster, claim));
        let members: BTreeSet<_> = with_pod.chain(with_claim).collect();
        let endpoint = |read_only| {
            let name = names::endpoint_service(cluster, read_only);
            objects.services.contains_key(&name).then(|| names::in_dns(cluster, &name, port))
        };
        let endpoints = endpoint(false).zip(endpoint(true));
        Ok(Placement {
            members: members
                .into_iter()
                .map(|m| (m, self.placed(cluster, &objects, m, profile.copied())))
                .collect(),
            endpoints: endpoints.map(|(read_write, read_only)| Endpoints { read_write, read_only }),
            fingerprint: fingerprint(&objects),
        })
    }

    fn hosts(&self, cluster: &DatabaseCluster) -> Hosts {
        let namespace = &cluster.metadata.namespace;
        let members = format!("*.{}", names::members_service(cluster));
        let all = [
            names::endpoint_service(cluster, false),
            names::endpoint_service(cluster, true),
            members.clone(),
        ];
        let ends = [
            String::new(),
            format!(".{namespace}"),
            format!(".{namespace}.svc"),
            format!(".{namespace}.svc.cluster.local"),
        ];
        let all = all.iter().flat_map(|name| ends.iter().map(move |end| format!("{name}{end}")));
        Hosts { members: names::in_dns(cluster, &members, 0).host, all: all.collect() }
    }

    /// Each look is a few requests, and generated Secrets are seldom changed by hand.
    fn secret_period(&self, cluster: &DatabaseCluster) -> Duration {
        let brings_any = cluster.spec.brings_password()
            || cluster.tls_secret().or(cluster.ensemble_secret()).is_some();
        Duration::from_secs(if brings_any { 30 } else { 600 })
    }

    async fn refresh_secrets(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<(), PlatformError> {
        Ok(self.touch_pod(cluster, member).await?)
    }

    async fn ensure_member(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        member: Ordinal,
    ) -> Result<Progress, PlatformError> {
        self.ensure(cluster, profile, member).await
    }

    async fn remove_member(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        instance: &str,
        why: Removal,
    ) -> Result<(), PlatformError> {
        let is_going = self.objects(cluster).pods.values().any(|pod| {
            pod.uid().as_deref() == Some(instance) && pod.metadata.deletion_timestamp.is_some()
        });
        let why = match why {
            Removal::Outdated => "it is replaced for the new spec",
            // These are asked for until the pod has gone.
            _ if is_going => return Ok(()),
            Removal::Left => "it is no longer a member",
            Removal::Stopped => "the cluster is stopped",
            Removal::Rebuilt => "the member is rebuilt",
        };
        self.delete_pod(cluster, member, instance, why).await
    }

    async fn grow_volume(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<Progress, PlatformError> {
        self.grow(cluster, member).await
    }

    async fn remove_volume(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        volume: &str,
    ) -> Result<(), PlatformError> {
        let claims = self.api::<PersistentVolumeClaim>(cluster);
        client::delete(&claims, "claim", &names::claim(cluster, member), volume).await?;
        Ok(())
    }

    async fn set_routes(
        &self,
        cluster: &DatabaseCluster,
        profile: &'static EngineProfile,
        routes: &Routes,
    ) -> Result<(), PlatformError> {
        // Any change now would make kube-proxy late for the one that brings writes back.
        // A fleet's leader is not in the record, so two operators could each label another.
        if routes.passing || routes.spreads && !*self.leads.borrow() {
            return Ok(());
        }
        let pointed = self.point_writes(cluster, profile, routes).await;
        self.label_pods(cluster, routes).await.map_err(PlatformError::from).and(pointed)?;
        if !*self.leads.borrow() {
            return Ok(());
        }
        self.ensure_endpoints(cluster, profile, routes).await
    }

    async fn remove_routes(&self, cluster: &DatabaseCluster) -> Result<(), PlatformError> {
        self.remove_endpoints(cluster, &[]).await
    }
}
