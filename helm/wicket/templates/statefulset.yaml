{{- include "wicket.check" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "wicket.metadata" . | nindent 2 }}
  annotations:
    wicket/mode: {{ empty .Values.cluster.database.secretName | ternary "single" "cluster" }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  serviceName: {{ include "wicket.name" . }}-pods
  # No replica waits for another to start. Updates still go one at a time.
  podManagementPolicy: Parallel
  # Time for load balancers to take up a new pod before the next one stops.
  minReadySeconds: 10
  # A volume may hold records that the database does not have yet.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "wicket.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "wicket.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The gateway reloads the rest of its configuration as it runs.
        checksum/fixed-at-start: {{ pick (fromYaml .Values.config) "audit" "cluster" "tls" | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "wicket.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "wicket.gracePeriod" . }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "wicket.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      {{- if .Values.cluster.database.secretName }}
      initContainers:
        - name: migrate
          args: [migrate]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "wicket.gatewayContainer" . | nindent 10 }}
      {{- end }}
      containers:
        - name: wicket
          args: [serve]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "wicket.gatewayContainer" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 8300}
            - {name: metrics, containerPort: 9300}
            {{- if .Values.cluster.database.secretName }}
            - {name: replicas, containerPort: 8302}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # SIGTERM closes the listener, so first let proxies learn that the pod is going.
            preStop:
              sleep: {seconds: 5}
      volumes:
        - name: config
          configMap: {name: {{ include "wicket.configMap" . | quote }}}
        - name: tmp
          emptyDir: {}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.persistence.size }}}
