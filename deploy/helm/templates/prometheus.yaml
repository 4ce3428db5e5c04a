{{- $labels := merge (include "sinkworker.labels" . | fromYaml) .Values.prometheus.labels }}
{{- if .Values.prometheus.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "sinkworker.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.prometheus.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- /* The chart's alerts.yml is a link to the one in deploy/prometheus. */}}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
