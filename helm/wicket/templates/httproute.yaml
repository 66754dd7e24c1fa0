{{- with .Values.httpRoute }}
{{- if .enabled -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "wicket.metadata" $ | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- pick . "parentRefs" "hostnames" | toYaml | nindent 2 }}
  rules:
    - backendRefs:
        - {name: {{ include "wicket.name" $ }}, port: {{ int $.Values.service.port }}}
      # No limit: streams stay open, and the gateway times calls itself.
      timeouts: {request: 0s}
{{- end }}
{{- end }}
