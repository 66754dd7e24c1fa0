{{- if not .Values.existingConfigMap -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "wicket.configMap" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "wicket.labels" . | nindent 4 }}
data:
  wicket.yaml: {{ .Values.config | default (.Files.Get "files/wicket.yaml") | toYaml | indent 2 | trimPrefix "  " }}
  {{- with .Values.lock }}
  wicket.lock: {{ toYaml . | indent 2 | trimPrefix "  " }}
  {{- end }}
{{- end }}
