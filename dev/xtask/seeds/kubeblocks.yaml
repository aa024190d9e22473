apiVersion: apps.kubeblocks.io/v1
kind: Cluster
metadata: {name: shop, namespace: team, labels: {tier: gold}}
spec:
  clusterDef: mysql
  terminationPolicy: Delete
  componentSpecs:
  - name: db
    serviceVersion: 8.4.2
    replicas: 3
    resources: {limits: {cpu: "1", memory: 2Gi}, requests: {cpu: 500m}}
    env: [{name: TZ, value: UTC}]
    volumeClaimTemplates:
    - name: data
      spec: {storageClassName: fast, resources: {requests: {storage: 20Gi}}}
---
apiVersion: operations.kubeblocks.io/v1alpha1
kind: OpsRequest
metadata: {name: grow}
spec:
  clusterName: shop
  type: HorizontalScaling
  timeoutSeconds: 600
  horizontalScaling: [{componentName: db, scaleOut: {replicaChanges: 2}}]
---
apiVersion: operations.kubeblocks.io/v1alpha1
kind: OpsRequest
metadata: {name: tune}
spec:
  clusterName: shop
  type: Reconfiguring
  reconfigures: [{componentName: db, parameters: [{key: max_connections, value: "500"}]}]
