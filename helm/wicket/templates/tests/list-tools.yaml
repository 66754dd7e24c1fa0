apiVersion: v1
kind: Pod
metadata:
  name: {{ include "wicket.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "wicket.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "wicket.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: list-tools
      {{- include "wicket.container" . | nindent 6 }}
      command:
        - python
        - -c
        - |
          {{- .Files.Get "files/list_tools.py" | trim | nindent 10 }}
      env:
        - name: ADDRESS
          value: {{ include "wicket.name" . }}:{{ int .Values.service.port }}
        - name: ADMIN_KEY
          valueFrom: {{ (include "wicket.env" . | fromYaml).ADMIN_KEY | toJson }}
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 64Mi}
