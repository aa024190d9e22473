apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: correct horse}
---
apiVersion: quorate.dev/v1beta1
kind: DatabaseCluster
metadata: {name: shop}
spec:
  engine: postgres
  adminSecretName: login
  removedMembers: [shop-1]
  services: {readOnly: {maxLag: 1m30s, annotations: {a: b}}}
  podTemplate: {spec: {priority: 5, nodeSelector: {disk: fast}}}
  backup:
    destination: {url: "s3://backups/shop", region: north}
    schedule: "*/15 3 * * MON-FRI"
    timeZone: Europe/Oslo
    retention: {maxAge: 7d, minCount: 2}
  restore: {source: {url: "gs://backups/old"}, time: "2026-12-24T10:00:00Z"}
---
apiVersion: quorate.dev/v1beta1
kind: LogicalDatabase
metadata: {name: orders}
spec: {cluster: shop, name: orders, owner: orders, secretName: orders}
