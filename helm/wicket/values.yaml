# No image is published: build one from the Dockerfile.
image:
  repository: wicket
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The text of wicket.yaml and wicket.lock: --set-file config=wicket.yaml --set-file lock=wicket.lock
# Default: no servers, and the caller `admin`, whose key is ${ADMIN_KEY}.
config: ""
lock: ""
# In their place, a ConfigMap with the keys wicket.yaml and wicket.lock.
existingConfigMap: ""

# Where npm and pypi servers are: `image` if installed when it was built, or `volume` for each pod to download them.
packages: image

# The variable ADMIN_KEY, and the key that `helm test` uses. Without a Secret's name, the chart makes one.
adminKey: {secretName: "", secretKey: key}

# Variables, by name: text, or a source such as {secretKeyRef: {name: tickets, key: token}}. They override the chart's.
env: {}
# Such as [{secretRef: {name: wicket-tokens}}].
envFrom: []
# For ${file:PATH}, certificates, and servers' data.
volumes: []
volumeMounts: []

# More than 1 needs `cluster`.
replicaCount: 1

# Naming the database's Secret turns cluster mode on.
cluster:
  # postgresql://user:password@host/name
  database: {secretName: "", secretKey: database}
  # At least 32 characters. It encrypts the keys in the database, so it must never change or be lost.
  key: {secretName: "", secretKey: key}
  # Optional: redis://host:6379/0
  redis: {secretName: "", secretKey: redis}

# Each pod's volume, for its journal. Kubernetes does not let an upgrade change these.
persistence:
  size: 10Gi
  # Default: the cluster's default class.
  storageClass: ""

# Local servers run in the gateway's container, and count towards these.
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

# 0 is 25 s more than `limits.drain` in `config`. Set it if an existing ConfigMap raises that limit.
terminationGracePeriodSeconds: 0

# Where hosts and browsers reach the gateway, such as https://mcp.example.com. Overrides `public_url`.
publicUrl: ""

# The end of Services' full names.
clusterDomain: cluster.local

service:
  type: ClusterIP
  port: 8300
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecretName: ""
  # For long streams, and for requests up to `limits.request_size`. Other controllers have settings of their own.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 16m

httpRoute:
  enabled: false
  parentRefs: []
  hostnames: []
  annotations: {}

# Takes the place of replicaCount, and needs `cluster`.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Percent of the CPU request.
  targetCPUUtilization: 80

# Made only for several replicas.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Who may reach the gateway, and who its keyless metrics. Default: the pods of this namespace.
  from: [{podSelector: {}}]
  metricsFrom: [{podSelector: {}}]
  # With any rule here, pods reach only that, DNS and each other. List the database, Redis, servers and issuers.
  egress: []

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# These meet the restricted Pod Security profile.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise each start would open the owner-only state directory to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# An existing account. Its token is not mounted.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Default: over nodes and zones, where possible.
topologySpreadConstraints: []
