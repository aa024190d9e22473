# Generated from crates/kubernetes/src/install. Do not edit.
apiVersion: v2
name: quorate
description: A database operator that loses no acknowledged write
version: 0.1.0
appVersion: "0.1.0"
