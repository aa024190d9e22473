//! Gives a member its claim and its pod, and replaces a pod that cannot serve.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use quorate_api::{API_VERSION, DatabaseCluster, EngineProfile, EventType, Metadata, Ordinal};
use quorate_operator::{CLUSTER_FINALIZER, PlatformError, Progress};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::claims::{is_bound, is_replaceable};
use crate::client::{self, Failure, call};
use crate::{KubernetesPlatform, diagnosis, events, names, objects, resources};

pub(crate) fn clash(kind: &str, name: &str) -> PlatformError {
    PlatformError::Blocked(format!(
        "{kind} {name} exists and does not belong to this cluster. Use another name, or remove it \
         once you know that nothing needs it."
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
        false if of_namesake => Err(PlatformError::Conflict(format!(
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
        "Pod {name} has lost its label {label}={value}. Put the label back."
    )))
}

/// Creates an object, or returns the one that has its name.
pub(crate) async fn create<K>(api: &Api<K>, wanted: &K) -> Result<K, Failure>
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

/// Events are not asked for sooner: the API server reads all of a namespace's to answer.
const USUAL_START_SECONDS: i64 = 10;

impl KubernetesPlatform {
    pub(crate) async fn ensure(
        &self,
        cluster: &DatabaseCluster,
        profile: &EngineProfile,
        member: Ordinal,
    ) -> Result<Progress, PlatformError> {
        let name = member.name(&cluster.metadata.name);
        let wanted = objects::pod(cluster, profile, member, &self.agent_image)?;
        let known = self.objects(cluster);
        let (pod, claim) =
            (known.pods.get(&name), known.claims.get(&names::claim(cluster, member)));
        let lacks_claim = claim.is_none() && !cluster.spec.is_ephemeral();
        if pod.is_none() || lacks_claim {
            self.hold(cluster).await?;
        }
        let claim = match lacks_claim {
            true => Some(self.create_claim(cluster, member).await?),
            false => claim
                .filter(|_| !cluster.spec.is_ephemeral())
                .map(|it| PersistentVolumeClaim::clone(it)),
        };
        let doomed = claim.as_ref().is_some_and(|it| it.metadata.deletion_timestamp.is_some());
        if let Some(claim) =
            claim.as_ref().filter(|claim| !doomed && is_replaceable(cluster, claim))
        {
            return self.delete_unbound(cluster, claim).await.map(|()| Progress::Done);
        }
        let Some(pod) = pod else {
            if doomed {
                return Ok(Progress::Pending(format!(
                    "Claim {} is being deleted.",
                    names::claim(cluster, member)
                )));
            }
            let pod = create(&self.api(cluster), &wanted).await?;
            check_owner(cluster, &pod)?;
            return check_label(cluster, &pod).map(|()| Progress::Done);
        };
        let why = match () {
            () if pod.metadata.deletion_timestamp.is_some() => return Ok(Progress::Done),
            () if diagnosis::has_ended(pod) => "it has ended",
            () if diagnosis::runs(pod) && doomed => {
                return Err(PlatformError::Blocked(format!(
                    "Claim {} is being deleted, so {name} loses its data when its pod goes. To keep \
                     the data, set the reclaim policy of its PersistentVolume to Retain now. Delete the \
                     pod only while other members are Ready and hold all that it does.",
                    names::claim(cluster, member)
                )));
            }
            () if diagnosis::runs(pod) => return Ok(Progress::Done),
            () if is_outdated(cluster, profile, pod) => {
                "it did not start, and the spec has changed"
            }
            () if doomed => "its claim is being deleted",
            () => return self.why_not_started(cluster, pod, claim.as_ref()).await,
        };
        self.delete_pod(cluster, member, &pod.uid().unwrap_or_default(), why).await?;
        Ok(Progress::Done)
    }

    /// A kubelet renews a pod's files about once a minute, and whenever the pod changes.
    pub(crate) async fn touch_pod(
        &self,
        cluster: &DatabaseCluster,
        member: Ordinal,
    ) -> Result<(), Failure> {
        let name = member.name(&cluster.metadata.name);
        let Some(uid) = self.objects(cluster).pods.get(&name).and_then(|pod| pod.uid()) else {
            return Ok(());
        };
        let annotations = json!({names::REFRESH_ANNOTATION: jiff::Timestamp::now()});
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": annotations}}));
        let (pods, step) = (self.api::<Pod>(cluster), format!("refresh the Secret of {name}"));
        match call(&step, pods.patch(&name, &PatchParams::default(), &patch)).await {
            Err(Failure::NotFound(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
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
        if stored.finalizers().iter().any(|finalizer| finalizer == CLUSTER_FINALIZER) {
            return Ok(());
        }
        let patch = Patch::Apply(json!({
            "apiVersion": API_VERSION, "kind": DatabaseCluster::KIND,
            "metadata": {"name": of.name, "uid": of.uid, "finalizers": [CLUSTER_FINALIZER]},
        }));
        call(&step, api.patch(&of.name, &PatchParams::apply(names::FIELD_MANAGER), &patch))
            .await
            .map(drop)
    }

    /// A failed mount or a failed provisioning shows only in events.
    async fn why_not_started(
        &self,
        cluster: &DatabaseCluster,
        pod: &Pod,
        claim: Option<&PersistentVolumeClaim>,
    ) -> Result<Progress, PlatformError> {
        let (kind, object) =
            claim.filter(|it| !is_bound(it)).map_or(("Pod", pod.meta()), |it| ("Claim", it.meta()));
        let (name, uid) =
            (object.name.clone().unwrap_or_default(), object.uid.clone().unwrap_or_default());
        let now = jiff::Timestamp::now().as_second();
        let mut events = match &object.creation_timestamp {
            Some(made) if now - made.0.as_second() < USUAL_START_SECONDS => Vec::new(),
            _ => events::about(&self.client, &cluster.metadata.namespace, &uid).await?,
        };
        let reasons = [
            "FailedMount",
            "FailedAttachVolume",
            "FailedCreatePodSandBox",
            "ProvisioningFailed",
            "FailedBinding",
        ];
        match events.pop().filter(|last| reasons.contains(&last.reason.as_str())) {
            Some(last) => Err(PlatformError::Failed(format!(
                "{kind} {name} is held up: {}.",
                last.message.trim_end_matches('.')
            ))),
            None => Ok(Progress::Pending(format!("Pod {} is not Ready.", pod.name_any()))),
        }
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
        let outcome = client::delete(&self.api::<Pod>(cluster), "pod", &name, uid).await;
        let (kind, reason, message) = match &outcome {
            Ok(true) => (EventType::Normal, "PodUpdate", format!("Deleted pod {name}: {why}.")),
            Ok(false) => {
                (EventType::Normal, "PodUpdate", format!("Pod {name} was already gone: {why}."))
            }
            Err(failure) => (EventType::Warning, "PodUpdateError", failure.to_string()),
        };
        events::say(&self.client, cluster, kind, reason, &message).await;
        outcome.map(drop).map_err(Into::into)
    }
}

/// Whether a pod was made from an earlier spec.
pub(crate) fn is_outdated(cluster: &DatabaseCluster, profile: &EngineProfile, pod: &Pod) -> bool {
    names::annotation(pod.meta(), names::DIGEST_ANNOTATION)
        != Some(&objects::pod_digest(cluster, profile))
}

/// Whether the pods have to be replaced to go from one spec to the other.
pub fn replaces(old: &DatabaseCluster, new: &DatabaseCluster, profile: &EngineProfile) -> bool {
    objects::pod_digest(old, profile) != objects::pod_digest(new, profile)
}
