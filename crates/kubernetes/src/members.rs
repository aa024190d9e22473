//! Gives a member its claim and its pod, and replaces a pod that cannot serve.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use quorate_api::{
    API_VERSION, DatabaseCluster, EngineProfile, Event, EventType, Metadata, Ordinal, Quantity,
    Scalar,
};
use quorate_operator::PlatformError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::client::{self, Failure, call};
use crate::{KubernetesPlatform, diagnosis, events, names, objects, resources};

pub(crate) fn clash(kind: &str, name: &str) -> PlatformError {
    PlatformError::Blocked(format!(
        "{kind} {name} exists and does not belong to this cluster. Delete it, or use another name."
    ))
}

/// Whether an object that has the name we want is ours. One of an earlier cluster is about to go.
pub(crate) fn check_owner<K: Resource<DynamicType = ()>>(
    cluster: &DatabaseCluster,
    found: &K,
) -> Result<(), PlatformError> {
    let (kind, name) = (K::kind(&()), found.name_any());
    let of_namesake = (found.owner_references().iter())
        .any(|owner| owner.kind == DatabaseCluster::KIND && owner.name == cluster.metadata.name);
    match names::is_owned(cluster, found.meta()) {
        true => Ok(()),
        false if of_namesake => Err(PlatformError::Waiting(format!(
            "Waiting for {kind} {name} of the earlier cluster to go."
        ))),
        false => Err(clash(&kind, &name)),
    }
}

/// Without its label a pod is not watched, and would only seem not to answer.
fn check_label(cluster: &DatabaseCluster, pod: &Pod) -> Result<(), PlatformError> {
    if names::cluster_of(pod.meta()) == Some(cluster.metadata.key()) {
        return Ok(());
    }
    let (name, label, value) = (pod.name_any(), Metadata::CLUSTER_LABEL, &cluster.metadata.name);
    Err(PlatformError::Blocked(format!(
        "Pod {name} has lost its label {label}={value}. Put it back, or delete the pod."
    )))
}

/// Creates an object, or returns the one that has its name.
async fn create<K>(api: &Api<K>, wanted: &K) -> Result<K, Failure>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let (name, params) = (wanted.name_any(), PostParams::default());
    let step = format!("create {} {name}", K::kind(&()));
    match call(&step, api.get_opt(&name)).await? {
        Some(found) => Ok(found),
        None => call(&step, api.create(&params, wanted)).await,
    }
}

fn class_of(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.storage_class_name.as_deref()
}

fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some())
}

/// Whether a claim has the class and the size that the spec asks for.
fn matches_spec(cluster: &DatabaseCluster, claim: &PersistentVolumeClaim) -> bool {
    let bytes = |text: &str| {
        Quantity::try_from(Scalar::Text(text.to_owned())).ok().map(|size| size.units())
    };
    let requests = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
    let size = requests.and_then(|requests| bytes(&requests.get("storage")?.0));
    size == bytes(objects::storage_size(cluster))
        && objects::storage_class(cluster).is_none_or(|class| class_of(claim) == Some(class))
}

impl KubernetesPlatform {
    pub(crate) async fn ensure(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
        member: Ordinal,
    ) -> Result<(), PlatformError> {
        let name = member.name(&cluster.metadata.name);
        let wanted = objects::pod(cluster, profile, member, &self.agent_image)?;
        let known = self.objects(cluster);
        let (pod, claim) =
            (known.pods.get(&name), known.claims.get(&names::claim(cluster, member)));
        if pod.is_none() || claim.is_none() {
            self.hold(cluster).await?;
        }
        let claim = match claim {
            Some(claim) => PersistentVolumeClaim::clone(claim),
            None => self.create_claim(cluster, member).await?,
        };
        // A claim that has no volume yet holds nothing, so a corrected spec can replace it.
        let doomed = claim.metadata.deletion_timestamp.is_some();
        if !doomed && !is_bound(&claim) && !matches_spec(cluster, &claim) {
            return self.delete_unbound(cluster, &claim).await;
        }
        let Some(pod) = pod else {
            if doomed {
                return Err(PlatformError::Waiting(format!(
                    "Claim {} is being deleted.",
                    claim.name_any()
                )));
            }
            let pod = create(&self.api(cluster), &wanted).await?;
            check_owner(cluster, &pod)?;
            return check_label(cluster, &pod);
        };
        let digest = |pod| names::annotation(Pod::meta(pod), names::DIGEST_ANNOTATION);
        let outdated = digest(pod) != digest(&wanted);
        let why = match () {
            () if pod.metadata.deletion_timestamp.is_some() => return Ok(()),
            () if diagnosis::has_ended(pod) => "it has ended",
            () if diagnosis::runs(pod) => return stale(cluster, &name, outdated, &claim),
            () if outdated => "it did not start, and the spec has changed",
            () if doomed => "its claim is being deleted",
            () => return Err(self.why_not_started(cluster, pod, &claim).await?),
        };
        self.delete_pod(cluster, member, &pod.uid().unwrap_or_default(), why).await
    }

    /// Adds the finalizer. It fails for a cluster that is gone, so a stale view creates nothing.
    async fn hold(&self, cluster: &DatabaseCluster) -> Result<(), Failure> {
        let of = &cluster.metadata;
        let api = resources::api(&self.client, DatabaseCluster::KIND, Some(&of.namespace));
        let step = format!("add a finalizer to {}", of.name);
        let stored = call(&step, api.get(&of.name)).await?;
        if stored.uid().as_ref() != Some(&of.uid) || stored.metadata.deletion_timestamp.is_some() {
            return Err(Failure::NotFound(format!("{} is being deleted.", of.name)));
        }
        if stored.finalizers().iter().any(|finalizer| finalizer == names::FINALIZER) {
            return Ok(());
        }
        let patch = Patch::Apply(json!({
            "apiVersion": API_VERSION, "kind": DatabaseCluster::KIND,
            "metadata": {"name": of.name, "uid": of.uid, "finalizers": [names::FINALIZER]},
        }));
        call(&step, api.patch(&of.name, &PatchParams::apply(names::FIELD_MANAGER), &patch))
            .await
            .map(drop)
    }

    async fn create_claim(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<PersistentVolumeClaim, PlatformError> {
        if let Some(class) = objects::storage_class(cluster) {
            let classes = Api::<StorageClass>::all(self.client.clone());
            if call("read the storage class", classes.get_opt(class)).await?.is_none() {
                return Err(PlatformError::Blocked(format!(
                    "There is no storage class {class} (spec.storage.className). \
                     \"kubectl get storageclass\" lists those that exist."
                )));
            }
        }
        let claim = create(&self.api(cluster), &objects::claim(cluster, member)?).await?;
        match names::cluster_of(claim.meta()) == Some(cluster.metadata.key()) {
            true => Ok(claim),
            false => Err(clash("PersistentVolumeClaim", &claim.name_any())),
        }
    }

    /// Conditional on the version too, since it may have been bound since it was seen.
    async fn delete_unbound(
        &self,
        cluster: &DatabaseCluster,
        claim: &PersistentVolumeClaim,
    ) -> Result<(), PlatformError> {
        let only_so = kube::api::Preconditions {
            uid: claim.uid(),
            resource_version: claim.resource_version(),
        };
        let params = kube::api::DeleteParams::default().preconditions(only_so);
        let (api, name) = (self.api::<PersistentVolumeClaim>(cluster), claim.name_any());
        call(&format!("replace claim {name}"), api.delete(&name, &params)).await?;
        Ok(())
    }

    /// A failed mount or a failed provisioning shows only in events.
    async fn why_not_started(
        &self,
        cluster: &DatabaseCluster,
        pod: &Pod,
        claim: &PersistentVolumeClaim,
    ) -> Result<PlatformError, Failure> {
        let (kind, object) =
            if is_bound(claim) { ("Pod", pod.meta()) } else { ("Claim", claim.meta()) };
        let (name, uid) =
            (object.name.clone().unwrap_or_default(), object.uid.clone().unwrap_or_default());
        let mut events = events::about(&self.client, &cluster.metadata.namespace, &uid).await?;
        let reasons = [
            "FailedMount",
            "FailedAttachVolume",
            "FailedCreatePodSandBox",
            "ProvisioningFailed",
            "FailedBinding",
        ];
        Ok(match events.pop().filter(|last| reasons.contains(&last.reason.as_str())) {
            Some(last) => PlatformError::Failed(format!(
                "{kind} {name} is held up: {}.",
                last.message.trim_end_matches('.')
            )),
            None => PlatformError::Waiting(format!("Pod {} is not Ready.", pod.name_any())),
        })
    }

    /// Deletes a pod by UID, and says so in an event. Already gone is success.
    pub(crate) async fn delete_pod(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
        uid: &str,
        why: &str,
    ) -> Result<(), PlatformError> {
        let name = member.name(&cluster.metadata.name);
        let known = self
            .objects(cluster)
            .pods
            .remove(&name)
            .filter(|pod| pod.uid().as_deref() == Some(uid));
        if known.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some()) {
            return Ok(());
        }
        let outcome = client::delete(&self.api::<Pod>(cluster), "pod", &name, uid).await;
        let (kind, reason, message) = match &outcome {
            Ok(true) => (EventType::Normal, "PodUpdate", format!("Deleted pod {name}: {why}.")),
            Ok(false) => {
                (EventType::Normal, "PodUpdate", format!("Pod {name} was already gone: {why}."))
            }
            Err(failure) => (EventType::Warning, "PodUpdateError", failure.to_string()),
        };
        let event =
            Event { time: jiff::Timestamp::now(), kind, reason: reason.to_owned(), message };
        let stored = match outcome {
            Ok(_) => events::add(&self.client, cluster, &event).await,
            // It is tried again for as long as it fails.
            Err(_) => events::add_once(&self.client, cluster, &event).await,
        };
        if let Err(error) = stored {
            tracing::warn!(cluster = cluster.metadata.name, %error, "cannot store an event");
        }
        outcome.map(drop).map_err(Into::into)
    }
}

/// A running member that the spec no longer describes is never passed off as up to date.
fn stale(
    cluster: &DatabaseCluster,
    member: &str,
    outdated: bool,
    claim: &PersistentVolumeClaim,
) -> Result<(), PlatformError> {
    match () {
        () if claim.metadata.deletion_timestamp.is_some() => Err(PlatformError::Blocked(format!(
            "Claim {} is being deleted, so {member} loses its data when its pod goes. Delete the \
             pod while the other members are Ready, and it is copied from them.",
            claim.name_any()
        ))),
        () if outdated => Err(PlatformError::Blocked(format!(
            "Pod {member} was made from an earlier spec. Delete the pods one at a time, each once \
             the others are Ready, or take the change back."
        ))),
        () if !matches_spec(cluster, claim) => Err(PlatformError::Blocked(format!(
            "Claim {} has another size or class than spec.storage. Change the claim, or take the \
             change back.",
            claim.name_any()
        ))),
        () => Ok(()),
    }
}
