{{/* Labels are text, also when --set makes a number or a boolean of one. */}}
{{- define "dl-audit.labels" -}}
{{- range $name, $value := . }}
{{ $name }}: {{ $value | quote }}
{{- end }}
{{- end }}

{{- define "dl-audit.metadata" -}}
name: {{ .name | quote }}
labels:
  app.kubernetes.io/name: {{ .release.Name | quote }}
  {{- with .labels }}{{ include "dl-audit.labels" . | trim | nindent 2 }}{{ end }}
{{- end }}
