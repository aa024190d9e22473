//! Why a member's pod does not serve, read from the pod and its node.

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, PodCondition};
use kube::ResourceExt;
use quorate_operator::Obstacle;

use crate::names;

/// The conditions of a pod that are read here. The cache keeps no others.
pub(crate) const CONDITIONS: [&str; 2] = ["Ready", "PodScheduled"];

/// The facts about a node that the operator uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeState {
    pub cordoned: bool,
    pub ready: bool,
}

impl NodeState {
    pub fn of(node: &Node) -> Self {
        let mut conditions =
            node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        Self {
            cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true),
            ready: conditions.any(|found| found.type_ == "Ready" && found.status == "True"),
        }
    }
}

pub(crate) fn node_name(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|found| found.type_ == kind)
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten()
}

fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// Whether a pod's agent is running, according to the kubelet's last report.
pub(crate) fn is_agent_running(pod: &Pod) -> bool {
    let mut ours = containers(pod).filter(|container| container.name == names::CONTAINER);
    ours.any(|container| container.state.as_ref().is_some_and(|state| state.running.is_some()))
}

/// Whether the kubelet will never start a pod again, as after an eviction for memory.
pub(crate) fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
}

/// The most basic reason why a pod does not serve, if there is one.
pub(crate) fn problem(pod: &Pod, node: Option<NodeState>) -> Option<Obstacle> {
    let name = pod.name_any();
    if let Some(node) = node_name(pod).filter(|_| node.is_some_and(|node| !node.ready)) {
        return Some(Obstacle::Failed(format!(
            "Node {node}, which holds {name}, is not ready. Bring it back if you can. If it is \
             gone for good, delete the node. Delete the member's claim only if its volume was \
             destroyed with the node."
        )));
    }
    if pod.metadata.deletion_timestamp.is_some() {
        return Some(Obstacle::Waiting(format!("Pod {name} is being deleted.")));
    }
    if let Some(refusal) = condition(pod, "PodScheduled").filter(|found| found.status == "False") {
        let why = refusal.message.as_deref().unwrap_or_default();
        let why = why.split(" preemption:").next().unwrap_or(why).trim_end_matches('.');
        return Some(Obstacle::Failed(format!("Pod {name} cannot be scheduled: {why}.")));
    }
    let problem = containers(pod).find_map(|container| container_problem(&name, container));
    // The read-only Service sends no client to a pod that is not Ready.
    problem.or_else(|| {
        (!is_ready(pod)).then(|| Obstacle::Waiting(format!("Pod {name} is not Ready.")))
    })
}

fn container_problem(pod: &str, container: &ContainerStatus) -> Option<Obstacle> {
    let (name, image) = (&container.name, &container.image);
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let why = waiting.message.as_deref().unwrap_or_default().trim_end_matches('.');
    match waiting.reason.as_deref()? {
        // The kubelet alternates between these reasons. One message for all keeps the status
        // steady.
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
            Some(Obstacle::Blocked(format!(
                "Pod {pod} cannot pull the image {image}. Check its name and the pull Secrets; \
                 \"kubectl describe pod {pod}\" has the registry's answer."
            )))
        }
        "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
            Some(Obstacle::Blocked(format!("Container {name} of pod {pod} cannot start: {why}.")))
        }
        "CrashLoopBackOff" => {
            let ended = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
            let last_line = ended.and_then(|ended| {
                ended.message.as_deref()?.lines().last().or(ended.reason.as_deref())
            });
            let last_line = last_line.unwrap_or("its log may say why").trim_end_matches('.');
            Some(Obstacle::Failed(format!(
                "Container {name} of pod {pod} keeps ending: {last_line}."
            )))
        }
        _ => None,
    }
}
