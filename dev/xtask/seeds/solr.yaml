apiVersion: solr.apache.org/v1beta1
kind: SolrCloud
metadata: {name: books}
spec:
  replicas: 5
  solrImage: {tag: 9.10.1}
  solrJavaMem: -Xms1g -Xmx1g
  solrOpts: -Dsolr.autoSoftCommit.maxTime=1000
  dataStorage: {persistent: {pvcTemplate: {spec: {resources: {requests: {storage: 5Gi}}}}}}
  updateStrategy: {managed: {maxPodsUnavailable: 25%, maxShardReplicasUnavailable: 1}}
  zookeeperRef: {connectionInfo: {internalConnectionString: "zk-0:2181,zk-1:2181", chroot: /books}}
  backupRepositories: [{name: far, s3: {bucket: backups, region: north, baseLocation: books}}]
---
apiVersion: solr.apache.org/v1beta1
kind: SolrBackup
metadata: {name: nightly}
spec:
  solrCloud: books
  repositoryName: far
  recurrence: {schedule: "CRON_TZ=Europe/Oslo 0 3 * * *", maxSaved: 5}
