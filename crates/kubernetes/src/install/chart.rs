//! The Helm chart: the same objects, with Helm's expressions in place of the choices.

use std::collections::BTreeMap;

use quorate_api::EngineProfile;

use super::deployment::WATCH_FLAG;
use super::{Installation, crds, yaml};
use crate::Scope;

const NOTICE: &str = "# Generated from crates/kubernetes/src/install. Do not edit.\n";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const IF_SCOPED: &str = "{{- if .Values.watchNamespaces }}";

/// Each file of the chart, by its path.
pub(super) fn files(
    profiles: &[&EngineProfile],
) -> Result<BTreeMap<&'static str, String>, serde_saphyr::ser::Error> {
    let watched =
        Scope::Namespaces(vec!["{{ join `,` (sortAlpha (uniq .Values.watchNamespaces)) }}".into()]);
    let with = |scope| Installation {
        image: "{{ .Values.image }}",
        namespace: "{{ $.Release.Namespace }}",
        scope,
        json_logs: false,
        pod_monitors: false,
    };
    let (cluster_wide, scoped) = (with(&Scope::All), with(&watched));
    let rbac = format!(
        "{}{IF_SCOPED}\n{}{{{{- range uniq .Values.watchNamespaces }}}}\n{}{{{{- end }}}}\n\
         {{{{- else }}}}\n{}{{{{- end }}}}\n",
        yaml(cluster_wide.own_rbac())?,
        yaml(scoped.cluster_rbac())?,
        yaml(scoped.namespace_rbac("{{ . }}"))?,
        yaml(cluster_wide.cluster_rbac())?,
    );
    let only_if_scoped = |line: &str| {
        if line.contains(WATCH_FLAG) {
            format!("{IF_SCOPED}\n{line}\n{{{{- end }}}}\n")
        } else {
            format!("{line}\n")
        }
    };
    let operator: String = yaml(scoped.operator())?.lines().map(only_if_scoped).collect();
    let operator =
        operator.replace("value: text", "value: {{ .Values.jsonLogs | ternary `json` `text` }}");
    let monitors = format!(
        "{{{{- if .Values.podMonitors }}}}\n{}{{{{- end }}}}\n",
        yaml(cluster_wide.monitors())?
    );
    let chart = format!(
        "apiVersion: v2\nname: quorate\n\
         description: A database operator that loses no acknowledged write\n\
         version: {VERSION}\nappVersion: \"{VERSION}\"\n"
    );
    let values = format!(
        "\n# The image that holds quorate and quorate-agent.\nimage: quorate:{VERSION}\n\n\
         # The only namespaces to run clusters in. An empty list means all namespaces.\nwatchNamespaces: []\n\n\
         # Whether the operator and the members log JSON.\njsonLogs: false\n\n\
         # Whether to add PodMonitors, for the Prometheus operator.\npodMonitors: false\n"
    );
    let files = [
        ("Chart.yaml", chart),
        ("values.yaml", values),
        // Not under crds/, which Helm never upgrades.
        ("templates/definitions.yaml", yaml(crds::all(profiles))?),
        ("templates/rights.yaml", rbac),
        ("templates/operator.yaml", operator),
        ("templates/monitors.yaml", monitors),
    ];
    Ok(files.into_iter().map(|(path, text)| (path, format!("{NOTICE}{text}"))).collect())
}
