# Generated from crates/kubernetes/src/install. Do not edit.

# The image that holds quorate and quorate-agent.
image: quorate:0.1.0

# The only namespaces to run clusters in. An empty list means all namespaces.
watchNamespaces: []

# Whether the operator and the members log JSON.
jsonLogs: false

# Whether to add PodMonitors, for the Prometheus operator.
podMonitors: false
