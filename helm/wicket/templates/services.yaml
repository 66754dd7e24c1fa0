apiVersion: v1
kind: Service
metadata:
  {{- include "wicket.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "wicket.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
---
# Metrics need no key, so they are kept off the Service that may face outwards.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "wicket.name" . }}-pods
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "wicket.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "wicket.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9300, targetPort: metrics}
