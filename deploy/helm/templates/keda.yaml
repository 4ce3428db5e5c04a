{{- if .Values.keda.enabled }}
{{- $job := .Values.keda.job }}
{{- if .Values.prometheus.podMonitor }}
  {{- $job = $job | default (print .Release.Namespace "/" .Release.Name) }}
{{- end }}
{{- $job = required "set keda.job to the workers' job label, or turn on prometheus.podMonitor" $job }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "sinkworker.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ .Release.Name | quote }}}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    - type: prometheus
      # The age is the whole fleet's, and is not to be divided among the workers.
      metricType: Value
      metadata:
        serverAddress: {{ required "set keda.prometheusURL" .Values.keda.prometheusURL | quote }}
        query: {{ printf "max(sinkworker_backlog_age_seconds{job=%q})" $job | quote }}
        threshold: {{ quote .Values.keda.backlogSeconds }}
{{- end }}
