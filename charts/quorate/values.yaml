# Generated from crates/kubernetes/src/install. Do not edit.

# Holds quorate and quorate-agent.
image: quorate:0.1.0

# The only namespaces to run clusters in. With none, it is all.
watchNamespaces: []
