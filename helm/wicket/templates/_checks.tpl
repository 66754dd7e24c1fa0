{{/* Values that are each valid, but cannot work together. */}}
{{- define "wicket.check" -}}
{{- $cluster := .Values.cluster -}}
{{- $several := gt (include "wicket.mostReplicas" . | int) 1 -}}
{{- $installed := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "wicket.name" .) | dig "metadata" "annotations" "wicket/mode" "" -}}
{{- if $cluster.database.secretName -}}
  {{- if not $cluster.key.secretName -}}
    {{- fail "cluster needs a key, which encrypts the keys kept in PostgreSQL and must never change. Put 32 or more random characters in a Secret, and set cluster.key.secretName." -}}
  {{- end -}}
  {{- if and $several (eq $installed "single") -}}
    {{- fail "This release runs as one process, whose state must move into PostgreSQL before other replicas start. Upgrade with cluster, replicaCount 1 and no autoscaling; once that pod is ready, scale up." -}}
  {{- end -}}
{{- else if $several -}}
  {{- fail "Several replicas (replicaCount above 1, or autoscaling) need cluster: without a shared database, each would have its own sessions, approvals, blocks and limits. Set cluster.database.secretName and cluster.key.secretName, or run one replica." -}}
{{- else if eq $installed "cluster" -}}
  {{- fail "This release keeps its blocks, approvals and keys in PostgreSQL, and would lose them without cluster. Keep the cluster values, which work with one replica too, or uninstall first." -}}
{{- else if or $cluster.key.secretName $cluster.redis.secretName (fromYaml .Values.config).cluster -}}
  {{- fail "There are cluster settings, in the values or in config, but the chart has no database. Set cluster.database.secretName, or remove them." -}}
{{- end -}}
{{- if and .Values.existingConfigMap (or .Values.config .Values.lock) -}}
  {{- fail "existingConfigMap takes the place of config and lock. Set one or the other." -}}
{{- end -}}
{{- if and (fromYaml .Values.config).servers (not .Values.lock) -}}
  {{- fail "config names servers, but there is no lock, so hosts would be offered nothing. Run `wicket lock`, and add --set-file lock=wicket.lock." -}}
{{- end -}}
{{- if and .Values.autoscaling.enabled (gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas)) -}}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas. Correct one of them." -}}
{{- end -}}
{{- if and .Values.ingress.enabled (not .Values.ingress.host) -}}
  {{- fail "The gateway answers only to names that it knows. Set ingress.host." -}}
{{- end -}}
{{- if and .Values.httpRoute.enabled (not (and .Values.httpRoute.hostnames .Values.httpRoute.parentRefs)) -}}
  {{- fail "A route needs a Gateway, and names for Wicket to answer to. Set httpRoute.parentRefs and httpRoute.hostnames." -}}
{{- end -}}
{{- if and (or .Values.ingress.enabled .Values.httpRoute.enabled) (not (or .Values.publicUrl .Values.existingConfigMap (fromYaml .Values.config).public_url)) -}}
  {{- fail "Links for signing in and approving would name the pod's own address. Set publicUrl, such as https://mcp.example.com." -}}
{{- end -}}
{{- end -}}
