image: {repository: registry.example.com/wicket, digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
imagePullSecrets: [{name: registry}]
existingConfigMap: my-config
adminKey: {secretName: my-keys, secretKey: admin}
packages: volume
env:
  WICKET_LOG_FORMAT: text
  TICKETS_TOKEN: {secretKeyRef: {name: my-keys, key: tickets}}
envFrom: [{secretRef: {name: my-tokens}}]
volumes: [{name: docs, persistentVolumeClaim: {claimName: docs}}]
volumeMounts: [{name: docs, mountPath: /srv/docs}]
persistence: {size: 1Gi, storageClass: fast}
terminationGracePeriodSeconds: 120
service: {type: LoadBalancer, port: 80, annotations: {example.com/internal: "true"}}
networkPolicy: {enabled: true, from: [], metricsFrom: []}
podAnnotations: {example.com/team: platform}
podLabels: {team: platform}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
