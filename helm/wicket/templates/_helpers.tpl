{{/* A StatefulSet's name must leave room for a revision's hash within a label's 63 characters. */}}
{{- define "wicket.name" -}}
{{- $name := ternary .Release.Name (printf "%s-wicket" .Release.Name) (contains "wicket" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "wicket.release" -}}
app.kubernetes.io/name: wicket
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "wicket.selector" -}}
{{ include "wicket.release" . }}
app.kubernetes.io/component: gateway
{{- end -}}

{{- define "wicket.labels" -}}
{{ include "wicket.release" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "wicket.metadata" -}}
name: {{ include "wicket.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "wicket.labels" . | nindent 2 }}
{{- end -}}

{{- define "wicket.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{/* Named after the image, so that in a rollout old pods are not handed a lock whose packages only new pods have. */}}
{{- define "wicket.configMap" -}}
{{- $own := printf "%s-%s" (include "wicket.name" .) (include "wicket.image" . | sha256sum | trunc 8) -}}
{{- .Values.existingConfigMap | default $own -}}
{{- end -}}

{{- define "wicket.adminSecret" -}}
{{- .Values.adminKey.secretName | default (printf "%s-admin" (include "wicket.name" .)) -}}
{{- end -}}

{{- define "wicket.mostReplicas" -}}
{{- ternary .Values.autoscaling.maxReplicas .Values.replicaCount .Values.autoscaling.enabled | int -}}
{{- end -}}

{{/* 5 s of preStop, the drain, 15 s to ship the journal, and 5 s to spare. */}}
{{- define "wicket.gracePeriod" -}}
{{- $drain := dig "drain" "" ((fromYaml .Values.config).limits | default dict) | toString | nospace -}}
{{- $drain = regexReplaceAll "^([0-9.]+)$" $drain "${1}s" -}}
{{- $seconds := toDate "2006 -0700" "1970 +0000" | dateModify $drain | unixEpoch | int | default 25 -}}
{{- .Values.terminationGracePeriodSeconds | default (add $seconds 25) | int -}}
{{- end -}}

{{/* What the gateway's pods and the test's have in common. */}}
{{- define "wicket.pod" -}}
automountServiceAccountToken: false
# A Service named wicket would otherwise add WICKET_* variables.
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $name, $value := pick .Values "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ toYaml (dict $name $value) }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "wicket.container" -}}
image: {{ include "wicket.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end -}}

{{/* What `serve` and `migrate` have in common. */}}
{{- define "wicket.gatewayContainer" -}}
{{ include "wicket.container" . }}
{{- $env := include "wicket.env" . | fromYaml }}
{{- range $name, $value := .Values.env }}
{{- $_ := set $env $name $value }}
{{- end }}
env:
  {{- range $name, $value := $env }}
  - name: {{ $name | quote }}
    {{ kindIs "map" $value | ternary "valueFrom" "value" }}: {{ toJson $value }}
  {{- end }}
{{- with .Values.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/wicket, readOnly: true}
  - {name: state, mountPath: /var/lib/wicket}
  - {name: tmp, mountPath: /tmp}
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "wicket.env" -}}
ADMIN_KEY:
  secretKeyRef: {name: {{ include "wicket.adminSecret" . | quote }}, key: {{ .Values.adminKey.secretKey | quote }}}
WICKET_CONFIG: /etc/wicket/wicket.yaml
WICKET_LISTEN: 0.0.0.0:8300
WICKET_METRICS_LISTEN: 0.0.0.0:9300
# A folder inside the volume, which the gateway makes owner-only.
WICKET_STATE_DIR: /var/lib/wicket/state
WICKET_PACKAGE_DIR: {{ eq .Values.packages "image" | ternary "/opt/wicket/packages" "/var/lib/wicket/state/packages" }}
WICKET_LOG_FORMAT: json
WICKET_ALLOWED_HOSTS: {{ include "wicket.hosts" . | quote }}
{{- with .Values.publicUrl }}
WICKET_PUBLIC_URL: {{ quote . }}
{{- end }}
{{- if .Values.cluster.database.secretName }}
WICKET_CLUSTER_NAME: {fieldRef: {fieldPath: metadata.name}}
WICKET_CLUSTER_ADVERTISE: {fieldRef: {fieldPath: status.podIP}}
WICKET_CLUSTER_LISTEN: 0.0.0.0:8302
{{- range $name, $source := .Values.cluster }}
{{- if $source.secretName }}
WICKET_CLUSTER_{{ upper $name }}:
  secretKeyRef: {name: {{ quote $source.secretName }}, key: {{ quote $source.secretKey }}}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The cluster's domain is spelled out: a wildcard there would also match a stranger's name. */}}
{{- define "wicket.hosts" -}}
{{- $service := printf "%s.%s" (include "wicket.name" .) .Release.Namespace -}}
{{- $hosts := list (include "wicket.name" .) $service (printf "%s.svc" $service) (printf "%s.svc.%s" $service .Values.clusterDomain) -}}
{{- if .Values.ingress.enabled }}{{ $hosts = append $hosts .Values.ingress.host }}{{ end -}}
{{- if .Values.httpRoute.enabled }}{{ $hosts = concat $hosts .Values.httpRoute.hostnames }}{{ end -}}
{{- $hosts | uniq | join "," -}}
{{- end -}}
