# Generated from crates/kubernetes/src/install. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: quorate
  name: databaseclusters.quorate.dev
spec:
  group: quorate.dev
  names:
    kind: DatabaseCluster
    plural: databaseclusters
    shortNames:
    - dbc
    singular: databasecluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.engine
      name: Engine
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.readyMembers
      name: Ready
      type: integer
    - jsonPath: .status.primary
      name: Primary
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A replicated database.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            properties:
              name:
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
            type: object
          spec:
            description: The desired state of a replicated database.
            properties:
              adminSecretName:
                description: A Secret with the administrator's `password`, and optionally `username`. The default is a generated one, named after the cluster with `-admin` added. The servers follow its password.
                type: string
              backup:
                description: Where backups and logs go, how often, and for how long.
                properties:
                  destination:
                    description: The cluster's archive. No other cluster may write into it.
                    properties:
                      endpoint:
                        description: The store's address, unless it is the vendor's own.
                        type: string
                      region:
                        description: The bucket's region, for s3.
                        type: string
                      secretName:
                        description: A Secret with the store's credentials. The default is the member's workload identity.
                        type: string
                      url:
                        description: Such as s3://bucket/shop, gs://bucket/shop, az://container/shop or file:///backups/shop.
                        type: string
                    required:
                    - url
                    type: object
                  retention:
                    description: When backups are deleted. If unset, those that the default schedule made go after 14 days, and all others stay.
                    properties:
                      maxAge:
                        description: Older backups are deleted, such as after 7d. Without it only those of the default schedule are.
                        type: string
                      minCount:
                        description: So many of the newest whole backups stay, however old. The default and the least is 1.
                        maximum: 65535
                        minimum: 1
                        type: integer
                    type: object
                  schedule:
                    description: When to take backups, as five cron fields. The default is "0 3 * * *", which is daily.
                    type: string
                  timeZone:
                    description: The schedule's time zone, such as Europe/Berlin. The default is UTC.
                    type: string
                required:
                - destination
                type: object
              deletionPolicy:
                description: "What becomes of volumes and passwords when the cluster is deleted. The default is Retain.\n- Retain: They are kept, and the same manifest brings the data back.\n- Delete: They are deleted."
                enum:
                - Retain
                - Delete
                type: string
              durability:
                description: "What a commit waits for. The default is required from 3 members, else preferred.\n- required: A majority of members. Writes stop without one.\n- preferred: A majority of members while there is one; then the primary goes on alone.\n- async: Nothing. A failover can lose the newest writes."
                enum:
                - required
                - preferred
                - async
                type: string
              engine:
                description: "The database to run: mysql, mariadb, postgres, solr or zookeeper."
                enum:
                - mysql
                - mariadb
                - postgres
                - solr
                - zookeeper
                type: string
                x-kubernetes-validations:
                - message: cannot change; make a cluster with another name
                  rule: self == oldSelf
              errantTransactionsPolicy:
                description: "What becomes of a member with transactions that the primary lacks. The default is manual.\n- manual: It stays quarantined, with its data untouched, until a user decides.\n- rebuild: The transactions are saved on the primary's volume, and the member gets a fresh copy.\n- inject-empty: The primary commits empty transactions in their place, and the member keeps their changes.\nMySQL only."
                enum:
                - manual
                - rebuild
                - inject-empty
                type: string
              failover:
                description: When a primary is given up.
                properties:
                  detectAfter:
                    description: How long a primary may be silent. A crash is noticed at once. The default is 2s.
                    maxLength: 64
                    pattern: ^([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: use a length of time from 500ms to 600s
                      rule: self.matches('^([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+$') && duration(self) >= duration('500ms') && duration(self) <= duration('600s')
                type: object
              image:
                description: The server's image on Kubernetes. The default is the vendor's stock image for the version.
                type: string
              members:
                default: 3
                description: How many members, the primary included.
                maximum: 100
                minimum: 1
                type: integer
              parameters:
                additionalProperties:
                  description: A parameter's value.
                  x-kubernetes-preserve-unknown-fields: true
                description: Server settings, by the engine's own names.
                type: object
              podTemplate:
                description: A PodTemplateSpec that is merged over each member's pod on Kubernetes. The server's container is named `database`.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              removedMembers:
                description: Members that were removed by name. New members get other names.
                items:
                  type: string
                type: array
              resources:
                description: Each member's processor and memory. The server's buffers are sized from the memory.
                properties:
                  limits:
                    additionalProperties:
                      description: An amount such as `10Gi`, `500m` or `2`.
                      pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: The most that it may use.
                    type: object
                  requests:
                    additionalProperties:
                      description: An amount such as `10Gi`, `500m` or `2`.
                      pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: What is set aside for it.
                    type: object
                type: object
              restore:
                description: The archive that the cluster gets its first data from. It counts only at creation.
                properties:
                  backup:
                    description: The backup's name. Without a time, no logs are replayed after it.
                    type: string
                  source:
                    description: The archive. It is only read.
                    properties:
                      endpoint:
                        description: The store's address, unless it is the vendor's own.
                        type: string
                      region:
                        description: The bucket's region, for s3.
                        type: string
                      secretName:
                        description: A Secret with the store's credentials. The default is the member's workload identity.
                        type: string
                      url:
                        description: Such as s3://bucket/shop, gs://bucket/shop, az://container/shop or file:///backups/shop.
                        type: string
                    required:
                    - url
                    type: object
                  time:
                    description: The moment to go back to, such as 2026-12-24T10:00:00Z. The default is the latest.
                    type: string
                required:
                - source
                type: object
              services:
                description: How clients reach the cluster.
                properties:
                  readOnly:
                    description: The route to the replicas.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: The Service's annotations.
                        type: object
                      maxLag:
                        description: A replica that lags by more gets no new clients. The default is 30s.
                        maxLength: 64
                        pattern: ^([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+$
                        type: string
                        x-kubernetes-validations:
                        - message: use a length of time such as 30s
                          rule: self.matches('^([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+$') && duration(self) > duration('0s')
                      name:
                        description: The Service's name on Kubernetes. The default is the cluster's with `-ro` added.
                        maxLength: 63
                        pattern: ^([a-z]([-a-z0-9]*[a-z0-9])?)?$
                        type: string
                      type:
                        description: "The Service's type. The default is ClusterIP.\n- ClusterIP: From inside the Kubernetes cluster.\n- NodePort: Also at a port of each node.\n- LoadBalancer: Also through a load balancer."
                        enum:
                        - ClusterIP
                        - NodePort
                        - LoadBalancer
                        type: string
                    type: object
                  readWrite:
                    description: The route to the primary.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: The Service's annotations.
                        type: object
                      name:
                        description: The Service's name on Kubernetes. The default is the cluster's with `-rw` added.
                        maxLength: 63
                        pattern: ^([a-z]([-a-z0-9]*[a-z0-9])?)?$
                        type: string
                      type:
                        description: "The Service's type. The default is ClusterIP.\n- ClusterIP: From inside the Kubernetes cluster.\n- NodePort: Also at a port of each node.\n- LoadBalancer: Also through a load balancer."
                        enum:
                        - ClusterIP
                        - NodePort
                        - LoadBalancer
                        type: string
                    type: object
                type: object
              solr:
                description: What is particular to SolrCloud.
                properties:
                  maxMembersUnavailable:
                    description: "How many members an update may have away at once: a number, or a share of them. The default is 25%."
                    pattern: ^[1-9][0-9]*%?$
                    x-kubernetes-int-or-string: true
                  maxShardReplicasUnavailable:
                    description: The same for the replicas of each shard. The default is 1. A shard always keeps one.
                    pattern: ^[1-9][0-9]*%?$
                    x-kubernetes-int-or-string: true
                  repositories:
                    description: Object stores that a DatabaseBackup may name, beside spec.backup.destination.
                    items:
                      description: A place for backups, with a name.
                      properties:
                        destination:
                          description: Where it is.
                          properties:
                            endpoint:
                              description: The store's address, unless it is the vendor's own.
                              type: string
                            region:
                              description: The bucket's region, for s3.
                              type: string
                            secretName:
                              description: A Secret with the store's credentials. The default is the member's workload identity.
                              type: string
                            url:
                              description: Such as s3://bucket/shop, gs://bucket/shop, az://container/shop or file:///backups/shop.
                              type: string
                          required:
                          - url
                          type: object
                        name:
                          description: What a DatabaseBackup calls it.
                          type: string
                      required:
                      - name
                      - destination
                      type: object
                    type: array
                  zookeeper:
                    description: The ensemble that keeps the cluster's state. The default is one of its own.
                    properties:
                      connectionString:
                        description: One that exists, such as "zk-0:2181,zk-1:2181/search". The fields but secretName are for one that the cluster makes.
                        type: string
                      image:
                        description: Its servers' image on Kubernetes.
                        type: string
                      members:
                        description: How many members. The default is 3.
                        maximum: 65535
                        minimum: 0
                        type: integer
                      podTemplate:
                        description: A PodTemplateSpec that is merged over each member's pod on Kubernetes.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      resources:
                        description: Each member's processor and memory.
                        properties:
                          limits:
                            additionalProperties:
                              description: An amount such as `10Gi`, `500m` or `2`.
                              pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: The most that it may use.
                            type: object
                          requests:
                            additionalProperties:
                              description: An amount such as `10Gi`, `500m` or `2`.
                              pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                              x-kubernetes-preserve-unknown-fields: true
                            description: What is set aside for it.
                            type: object
                        type: object
                      secretName:
                        description: "A Secret for the one that exists: username and password to log in with, ca.crt for TLS, or both."
                        type: string
                      storage:
                        description: Each member's volume. The default class is the cluster's own.
                        properties:
                          className:
                            description: Its storage class. The default is the Kubernetes cluster's own.
                            type: string
                          ephemeral:
                            description: "Keeps the data in the pod, with no claim. Solr only: replicas are moved off before a restart."
                            type: boolean
                          size:
                            description: Its size. The default is 10Gi.
                            pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                type: object
              stopped:
                description: Stops the servers, and keeps the data.
                type: boolean
              storage:
                description: Each member's volume.
                properties:
                  className:
                    description: Its storage class. The default is the Kubernetes cluster's own.
                    type: string
                  ephemeral:
                    description: "Keeps the data in the pod, with no claim. Solr only: replicas are moved off before a restart."
                    type: boolean
                  size:
                    description: Its size. The default is 10Gi.
                    pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                type: object
              tls:
                description: How clients' connections are protected.
                properties:
                  required:
                    description: Refuses clients that do not speak TLS. Solr and ZooKeeper speak it only then.
                    type: boolean
                  secretName:
                    description: A Secret with `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes it. The default is a certificate from the cluster's own authority.
                    type: string
                type: object
              topology:
                description: How the members replicate. Each engine has a default.
                enum:
                - ""
                - cloud
                - ensemble
                - galera
                - replication
                type: string
              version:
                description: A release series such as "8.4", or an exact version. The default is the tested series, pinned in the status at creation.
                maxLength: 64
                type: string
            required:
            - engine
            type: object
            x-kubernetes-validations:
            - fieldPath: .version
              message: this version of MySQL is not supported; use "8.4" or "8.0", or a patch release of it
              rule: self.engine != 'mysql' || !has(self.version) || self.version.matches('^((8[.]4|8[.]0)([.][0-9]+)?)?$')
            - fieldPath: .version
              message: this version of MariaDB is not supported; use "10.11", or a patch release of it
              rule: self.engine != 'mariadb' || !has(self.version) || self.version.matches('^((10[.]11)([.][0-9]+)?)?$')
            - fieldPath: .version
              message: this version of PostgreSQL is not supported; use "17" or "18" or "16", or a patch release of it
              rule: self.engine != 'postgres' || !has(self.version) || self.version.matches('^((17|18|16)([.][0-9]+)?)?$')
            - fieldPath: .version
              message: this version of Solr is not supported; use "9.10", or a patch release of it
              rule: self.engine != 'solr' || !has(self.version) || self.version.matches('^((9[.]10)([.][0-9]+)?)?$')
            - fieldPath: .version
              message: this version of ZooKeeper is not supported; use "3.9", or a patch release of it
              rule: self.engine != 'zookeeper' || !has(self.version) || self.version.matches('^((3[.]9)([.][0-9]+)?)?$')
          status:
            description: The state of a replicated database, as read back from its members.
            properties:
              acceptedSpec:
                description: The last spec that was accepted. It stays in force while a later one is refused.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              backup:
                description: What its backups can bring back.
                properties:
                  destination:
                    description: The archive that the fields below describe, once it has been tried.
                    properties:
                      endpoint:
                        description: The store's address, unless it is the vendor's own.
                        type: string
                      region:
                        description: The bucket's region, for s3.
                        type: string
                      secretName:
                        description: A Secret with the store's credentials. The default is the member's workload identity.
                        type: string
                      url:
                        description: Such as s3://bucket/shop, gs://bucket/shop, az://container/shop or file:///backups/shop.
                        type: string
                    required:
                    - url
                    type: object
                  lastBackup:
                    description: The last backup that succeeded.
                    type: string
                  lastSuccess:
                    description: When it did.
                    format: date-time
                    type: string
                  nextBackup:
                    description: When the schedule takes the next.
                    format: date-time
                    type: string
                  problem:
                    description: Why the archive is stalled.
                    type: string
                  refused:
                    description: Whether that takes a user to mend, or the archive has never worked.
                    type: boolean
                  restorableFrom:
                    description: The earliest time that can be restored.
                    format: date-time
                    type: string
                  restorableTo:
                    description: The latest. It moves twice a minute while there are writes, and then rests.
                    format: date-time
                    type: string
                type: object
              conditions:
                description: Ready, Available, Durable, Stalled, VolumeFilling, with a destination ArchiveStalled, and with shards ShardOffline. Stalled is true while only a user can help.
                items:
                  description: One fact about a cluster, in Kubernetes' usual form.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: "\"True\" or \"False\"."
                      type: string
                    type:
                      description: Which fact.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              endpoints:
                description: Where clients connect.
                properties:
                  readOnly:
                    description: Leads to the ready replicas.
                    properties:
                      host:
                        description: A host name or an IP address.
                        type: string
                      port:
                        description: A TCP port.
                        maximum: 65535
                        minimum: 0
                        type: integer
                    required:
                    - host
                    - port
                    type: object
                  readWrite:
                    description: Leads to the primary.
                    properties:
                      host:
                        description: A host name or an IP address.
                        type: string
                      port:
                        description: A TCP port.
                        maximum: 65535
                        minimum: 0
                        type: integer
                    required:
                    - host
                    - port
                    type: object
                required:
                - readWrite
                - readOnly
                type: object
              members:
                description: Each member.
                items:
                  description: One member.
                  properties:
                    address:
                      description: Where its server listens.
                      properties:
                        host:
                          description: A host name or an IP address.
                          type: string
                        port:
                          description: A TCP port.
                          maximum: 65535
                          minimum: 0
                          type: integer
                      required:
                      - host
                      - port
                      type: object
                    dataMayDiffer:
                      description: Whether it kept the changes of errant transactions that were covered by empty ones.
                      type: boolean
                    name:
                      description: Its name.
                      type: string
                    pendingRestart:
                      description: Whether a setting waits for a restart.
                      type: boolean
                    pids:
                      description: Its processes, when it runs on this machine.
                      properties:
                        agent:
                          description: The agent.
                          minimum: 0
                          type: integer
                        server:
                          description: The server, while it runs.
                          minimum: 0
                          type: integer
                      required:
                      - agent
                      type: object
                    quarantined:
                      description: Whether it has transactions that the primary lacks.
                      type: boolean
                    ready:
                      description: Whether clients may be sent to it.
                      type: boolean
                    role:
                      description: "Its role.\n- primary: It takes writes.\n- replica: It follows the primary.\n- none: It is joining, quarantined or not yet judged."
                      enum:
                      - primary
                      - replica
                      - none
                      type: string
                    supersededAt:
                      description: When a full copy last replaced data of its own that may have rows which the others lack. That data is in the folder `superseded` on its volume.
                      format: date-time
                      type: string
                    version:
                      description: Its server's version.
                      type: string
                    volumeSize:
                      description: The size that its volume has, on Kubernetes.
                      type: string
                  required:
                  - name
                  - role
                  - ready
                  - quarantined
                  - pendingRestart
                  type: object
                type: array
              message:
                description: What it waits for, and what the user can do.
                type: string
              observedGeneration:
                description: The generation of the spec that this describes.
                type: integer
              phase:
                description: "The state in one word. Ready means that every member is ready on the current spec.\n- Creating: It has not served yet.\n- Ready: Every member is ready on the current spec.\n- Degraded: It takes writes, but something is wrong with a member.\n- Updating: It is on its way to the current spec.\n- FailingOver: The primary is being replaced.\n- Unavailable: It takes no writes, and the message says what it waits for.\n- Stopped: Its servers are down, and its data is kept."
                enum:
                - Creating
                - Ready
                - Degraded
                - Updating
                - FailingOver
                - Unavailable
                - Stopped
                type: string
              primary:
                description: The member that takes writes.
                type: string
              readyMembers:
                description: How many of them are ready.
                maximum: 65535
                minimum: 0
                type: integer
              record:
                description: Who leads and who votes. All of it but `epoch` is the operator's own.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replicas:
                description: How many members there are.
                maximum: 65535
                minimum: 0
                type: integer
              successor:
                description: The member that takes over next.
                type: string
              version:
                description: The version that the cluster is pinned to.
                type: string
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.members
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: quorate
  name: databaseoperations.quorate.dev
spec:
  group: quorate.dev
  names:
    kind: DatabaseOperation
    plural: databaseoperations
    shortNames:
    - dbop
    singular: databaseoperation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A change to a cluster, or a one-off act on it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: One act on a cluster. Exactly one act is given, and only `cancel` may change afterwards.
            properties:
              cancel:
                description: Gives the operation up, if it has not passed the point of no return.
                type: boolean
              cluster:
                description: The name of the cluster, in the same namespace.
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              expandVolume:
                description: Grows every member's volume.
                properties:
                  size:
                    description: The new size.
                    pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                required:
                - size
                type: object
              rebuild:
                description: Replaces one member's data with a fresh copy.
                properties:
                  member:
                    description: Its name.
                    type: string
                required:
                - member
                type: object
              reconfigure:
                description: Changes server settings. The spec gets them once one member has run on them.
                properties:
                  parameters:
                    additionalProperties:
                      description: A parameter's value.
                      x-kubernetes-preserve-unknown-fields: true
                    description: The parameters to set, by the engine's own names. Others stay as they are.
                    type: object
                  remove:
                    description: The parameters to return to their defaults.
                    items:
                      type: string
                    type: array
                type: object
              recover:
                description: Goes on from one member when a majority is gone for good.
                properties:
                  acceptDataLoss:
                    description: "Must be true: acknowledged writes that this member lacks are lost."
                    type: boolean
                  from:
                    description: The member whose data becomes the truth.
                    type: string
                required:
                - from
                type: object
                x-kubernetes-validations:
                - message: "acceptDataLoss must be true: acknowledged writes that the member lacks will be lost"
                  rule: has(self.acceptDataLoss) && self.acceptDataLoss
              resolve:
                description: Ends one member's quarantine, whatever the cluster's policy.
                properties:
                  member:
                    description: Its name.
                    type: string
                  policy:
                    description: "How: rebuild or inject-empty.\n- manual: It stays quarantined, with its data untouched, until a user decides.\n- rebuild: The transactions are saved on the primary's volume, and the member gets a fresh copy.\n- inject-empty: The primary commits empty transactions in their place, and the member keeps their changes.\nMySQL only."
                    enum:
                    - manual
                    - rebuild
                    - inject-empty
                    type: string
                required:
                - member
                - policy
                type: object
              restart:
                description: "Restarts every server: the replicas one at a time, then the primary after a switchover."
                type: object
              rotatePasswords:
                description: Replaces the passwords that Quorate generated, while the cluster serves.
                type: object
              scale:
                description: Adds or removes members.
                properties:
                  by:
                    description: "Instead of `members`: how many more there are to be, or fewer if it is negative."
                    maximum: 32767
                    minimum: -32768
                    type: integer
                  members:
                    description: How many members there are to be.
                    maximum: 32767
                    minimum: 1
                    type: integer
                  remove:
                    description: Members that must go. Without `members` or `by`, none takes their place.
                    items:
                      type: string
                    type: array
                type: object
              setResources:
                description: Changes the amounts that it names, and keeps the others.
                properties:
                  limits:
                    additionalProperties:
                      description: An amount such as `10Gi`, `500m` or `2`.
                      pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: The most that it may use.
                    type: object
                  requests:
                    additionalProperties:
                      description: An amount such as `10Gi`, `500m` or `2`.
                      pattern: ^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: What is set aside for it.
                    type: object
                type: object
              start:
                description: Starts a stopped cluster.
                type: object
              stop:
                description: Stops the servers, and keeps the data.
                type: object
              switchover:
                description: Moves the primary role to a replica.
                properties:
                  to:
                    description: The member to move it to. The default is the cluster's successor.
                    type: string
                type: object
              timeout:
                description: How long it may take from when its turn comes. The default is 6h.
                maxLength: 16
                pattern: ^([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+$
                type: string
              upgrade:
                description: Moves to a later release of the same series.
                properties:
                  image:
                    description: Its image. It is needed when the cluster names an image of its own.
                    type: string
                  version:
                    description: The new version.
                    type: string
                required:
                - version
                type: object
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: "give exactly one of: expandVolume, rebuild, reconfigure, recover, resolve, restart, rotatePasswords, scale, setResources, start, stop, switchover, upgrade"
              rule: "(has(self.expandVolume) ? 1 : 0) + (has(self.rebuild) ? 1 : 0) + (has(self.reconfigure) ? 1 : 0) + (has(self.recover) ? 1 : 0) + (has(self.resolve) ? 1 : 0) + (has(self.restart) ? 1 : 0) + (has(self.rotatePasswords) ? 1 : 0) + (has(self.scale) ? 1 : 0) + (has(self.setResources) ? 1 : 0) + (has(self.start) ? 1 : 0) + (has(self.stop) ? 1 : 0) + (has(self.switchover) ? 1 : 0) + (has(self.upgrade) ? 1 : 0) == 1"
            - message: only cancel may change; give a new operation a new name
              rule: self.cluster == oldSelf.cluster && (!has(self.expandVolume) || has(oldSelf.expandVolume) && self.expandVolume == oldSelf.expandVolume) && (!has(self.rebuild) || has(oldSelf.rebuild) && self.rebuild == oldSelf.rebuild) && (!has(self.reconfigure) || has(oldSelf.reconfigure) && self.reconfigure == oldSelf.reconfigure) && (!has(self.recover) || has(oldSelf.recover) && self.recover == oldSelf.recover) && (!has(self.resolve) || has(oldSelf.resolve) && self.resolve == oldSelf.resolve) && (!has(self.restart) || has(oldSelf.restart) && self.restart == oldSelf.restart) && (!has(self.rotatePasswords) || has(oldSelf.rotatePasswords) && self.rotatePasswords == oldSelf.rotatePasswords) && (!has(self.scale) || has(oldSelf.scale) && self.scale == oldSelf.scale) && (!has(self.setResources) || has(oldSelf.setResources) && self.setResources == oldSelf.setResources) && (!has(self.start) || has(oldSelf.start) && self.start == oldSelf.start) && (!has(self.stop) || has(oldSelf.stop) && self.stop == oldSelf.stop) && (!has(self.switchover) || has(oldSelf.switchover) && self.switchover == oldSelf.switchover) && (!has(self.upgrade) || has(oldSelf.upgrade) && self.upgrade == oldSelf.upgrade) && has(self.timeout) == has(oldSelf.timeout) && (!has(self.timeout) || self.timeout == oldSelf.timeout)
          status:
            description: How far an operation has come.
            properties:
              clusterGeneration:
                description: The first generation of the cluster's spec that was seen to hold that change.
                type: integer
              message:
                description: What it waits for, or how it ended.
                type: string
              order:
                description: Orders the operations that were created within one second.
                type: integer
              patch:
                description: What it changes in the cluster's spec, as a JSON merge patch in text form.
                type: string
              phase:
                description: "The state in one word. Succeeded means that the result was read back.\n- Pending: It has not begun.\n- Running: It has begun.\n- Succeeded: Its result was read back.\n- Failed: It cannot be done.\n- Cancelled: It was given up."
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
              progress:
                description: Steps done out of all, such as "1/2".
                type: string
              startedAt:
                description: When its turn came.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: quorate
  name: databasebackups.quorate.dev
spec:
  group: quorate.dev
  names:
    kind: DatabaseBackup
    plural: databasebackups
    shortNames:
    - dbbackup
    singular: databasebackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.member
      name: Member
      type: string
    - jsonPath: .status.size
      name: Size
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: One backup of a cluster.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: One backup of a cluster. Only `cancel` may change afterwards.
            properties:
              cancel:
                description: Gives the backup up, unless it is complete.
                type: boolean
              cluster:
                description: The name of the cluster, in the same namespace.
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              collections:
                description: The Solr collections to back up. The default is all of them.
                items:
                  maxLength: 200
                  type: string
                maxItems: 1000
                type: array
              destination:
                description: Where it goes. The default is the cluster's own destination.
                properties:
                  endpoint:
                    description: The store's address, unless it is the vendor's own.
                    type: string
                  region:
                    description: The bucket's region, for s3.
                    type: string
                  secretName:
                    description: A Secret with the store's credentials. The default is the member's workload identity.
                    type: string
                  url:
                    description: Such as s3://bucket/shop, gs://bucket/shop, az://container/shop or file:///backups/shop.
                    type: string
                required:
                - url
                type: object
              repository:
                description: "Instead: the name of one of the cluster's spec.solr.repositories."
                type: string
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: only cancel may change; give a new backup a new name
              rule: self.cluster == oldSelf.cluster && has(self.destination) == has(oldSelf.destination) && (!has(self.destination) || self.destination == oldSelf.destination) && has(self.repository) == has(oldSelf.repository) && (!has(self.repository) || self.repository == oldSelf.repository) && has(self.collections) == has(oldSelf.collections) && (!has(self.collections) || self.collections == oldSelf.collections)
          status:
            description: How far a backup has come.
            properties:
              attempts:
                description: How many attempts have begun.
                minimum: 0
                type: integer
              completedAt:
                description: When the last of them ended.
                format: date-time
                type: string
              id:
                description: Its name in the archive, which no other backup has.
                type: string
              includes:
                description: "While it runs: what the primary held when it began, and so what it has to hold."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              member:
                description: The member that it is taken from.
                type: string
              message:
                description: What it waits for, or how it ended.
                type: string
              phase:
                description: "The state in one word. Succeeded means that all that a restore needs is stored.\n- Pending: It has not begun.\n- Running: It has begun.\n- Succeeded: Its result was read back.\n- Failed: It cannot be done.\n- Cancelled: It was given up."
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
              restorableFrom:
                description: The earliest time that can be restored from it.
                format: date-time
                type: string
              restorableTo:
                description: The latest, without logs. The cluster's status says how far those reach.
                format: date-time
                type: string
              size:
                description: The bytes that it takes in the archive.
                minimum: 0
                type: integer
              startedAt:
                description: When the last of them began.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: quorate
  name: logicaldatabases.quorate.dev
spec:
  group: quorate.dev
  names:
    kind: LogicalDatabase
    plural: logicaldatabases
    shortNames:
    - ldb
    singular: logicaldatabase
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.cluster
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: One application's database on a cluster.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: One database and its owner. Only `deletionPolicy` and `adopt` may change afterwards.
            properties:
              adopt:
                description: Takes over a database or a user that exists, and sets the user's password.
                type: boolean
              cluster:
                description: The name of the cluster, in the same namespace.
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                type: string
              deletionPolicy:
                description: "What becomes of the data, the user and the Secret. The default is Retain.\n- Retain: They are kept, and the same manifest brings the data back.\n- Delete: They are deleted."
                enum:
                - Retain
                - Delete
                type: string
              name:
                description: The database's name. The default is the resource's, with "_" for "-".
                maxLength: 253
                type: string
              owner:
                description: The user that may do everything in it. The default is the database's name.
                maxLength: 253
                type: string
              secretName:
                description: The Secret for the application. One of your own gives the password, and is not changed. The default is the resource's name and "-database".
                maxLength: 253
                type: string
            required:
            - cluster
            type: object
            x-kubernetes-validations:
            - message: only deletionPolicy and adopt may change; make another LogicalDatabase
              rule: has(self.cluster) == has(oldSelf.cluster) && (!has(self.cluster) || self.cluster == oldSelf.cluster) && has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name) && has(self.owner) == has(oldSelf.owner) && (!has(self.owner) || self.owner == oldSelf.owner) && has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName) || self.secretName == oldSelf.secretName)
          status:
            description: How a database stands.
            properties:
              claimed:
                description: Whether the database and the user are this resource's. Nothing is made or dropped before.
                type: boolean
              conditions:
                description: Ready is true once the owner has logged in to the database with the Secret's password.
                items:
                  description: One fact about a cluster, in Kubernetes' usual form.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this describes.
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: "\"True\" or \"False\"."
                      type: string
                    type:
                      description: Which fact.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              createdIn:
                description: The identity of the cluster's data in which the database was made. It is never made twice in the same data.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
