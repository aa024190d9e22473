//! The operator's Deployment of two replicas.

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};

use super::{Installation, NAME, object};
use crate::{Scope, names};

pub(super) const WATCH_FLAG: &str = "--watch-namespaces=";

const USER: u32 = 65532;

/// Whether the operator that a Deployment runs watches a namespace.
pub(crate) fn watches(deployment: &Deployment, namespace: &str) -> bool {
    let pod = deployment.spec.iter().flat_map(|spec| &spec.template.spec);
    let containers = pod.flat_map(|pod| &pod.containers);
    let mut arguments = containers.flat_map(|container| container.args.iter().flatten());
    let watched = arguments.find_map(|argument| argument.strip_prefix(WATCH_FLAG));
    watched.is_none_or(|watched| watched.split(',').any(|name| name == namespace))
}

impl Installation<'_> {
    /// The Deployment and its disruption budget.
    pub(super) fn operator(&self) -> [Value; 2] {
        let labels = json!({"app.kubernetes.io/name": NAME});
        let selector = json!({"matchLabels": labels});
        let pod = json!({
            "serviceAccountName": NAME,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            // The spread counts only nodes that could take a replica, so a single node gets both.
            // It counts only the replicas of one revision, so they are still spread after a rolling
            // update.
            "topologySpreadConstraints": [{
                "topologyKey": "kubernetes.io/hostname", "maxSkew": 1,
                "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor",
                "labelSelector": selector, "matchLabelKeys": ["pod-template-hash"],
            }],
            "containers": [self.container()],
        });
        let deployment = json!({"spec": {
            "replicas": 2,
            "selector": selector,
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }});
        let budget = json!({"spec": {
            "minAvailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }});
        [
            object("apps/v1", "Deployment", NAME, Some(self.namespace), deployment),
            object("policy/v1", "PodDisruptionBudget", NAME, Some(self.namespace), budget),
        ]
    }

    fn container(&self) -> Value {
        let mut arguments = vec!["operator".to_owned(), format!("--agent-image={}", self.image)];
        if let Scope::Namespaces(namespaces) = self.scope {
            arguments.push(format!("{WATCH_FLAG}{}", namespaces.join(",")));
        }
        json!({
            "name": "operator",
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["/usr/local/bin/quorate"],
            "args": arguments,
            "env": crate::objects::log_format(self.json_logs),
            "ports": [{"name": "probes", "containerPort": names::PROBE_PORT}],
            "readinessProbe": {
                "httpGet": {"path": names::READINESS_PATH, "port": "probes"},
                "periodSeconds": 2, "timeoutSeconds": 3,
            },
            // There are no limits, because throttling the operator would slow a failover.
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "readOnlyRootFilesystem": true,
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    }
}
