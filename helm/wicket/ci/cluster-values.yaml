replicaCount: 3
cluster:
  database: {secretName: wicket-cluster}
  key: {secretName: wicket-cluster}
  redis: {secretName: wicket-cluster}
publicUrl: https://mcp.example.com
ingress: {enabled: true, className: nginx, host: mcp.example.com, tlsSecretName: mcp-tls}
networkPolicy:
  enabled: true
  from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  egress: [{ports: [{port: 443}, {port: 5432}, {port: 6379}]}]
