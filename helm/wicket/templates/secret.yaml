{{- if not .Values.adminKey.secretName -}}
{{- $name := include "wicket.adminSecret" . -}}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" .Values.adminKey.secretKey "" -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "wicket.labels" . | nindent 4 }}
data:
  {{ quote .Values.adminKey.secretKey }}: {{ $kept | default (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
