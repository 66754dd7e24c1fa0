cluster:
  database: {secretName: postgres-app, secretKey: uri}
  key: {secretName: wicket-cluster}
autoscaling: {enabled: true}
publicUrl: https://mcp.example.com
httpRoute: {enabled: true, parentRefs: [{name: public, namespace: gateways}], hostnames: [mcp.example.com]}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
grafanaDashboard: {enabled: true}
