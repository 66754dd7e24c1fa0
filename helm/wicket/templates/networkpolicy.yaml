{{- with .Values.networkPolicy }}
{{- if .enabled -}}
{{- $replicas := dict "podSelector" (dict "matchLabels" (include "wicket.selector" $ | fromYaml)) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "wicket.metadata" $ | nindent 2 }}
spec:
  {{- toYaml $replicas | nindent 2 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 8300}]
      from:
        - podSelector:
            matchLabels:
              {{- include "wicket.release" $ | nindent 14 }}
              app.kubernetes.io/component: test
        {{- with .from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with .metricsFrom }}
    - ports: [{port: 9300}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    - ports: [{port: 8302}]
      from:
        {{- list $replicas | toYaml | nindent 8 }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 8302}]
      to:
        {{- list $replicas | toYaml | nindent 8 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
