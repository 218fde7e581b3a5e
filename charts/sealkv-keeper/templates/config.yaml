{{- /* The names of the Service and of pods' revisions begin with it, and must fit a DNS label. */}}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,39}$" .Release.Name) }}
{{- fail "the release's name must begin with a letter, and have at most 40 letters, digits and dashes" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-chart
  labels:
    {{- include "sealkv-keeper.labels" . | nindent 4 }}
data:
  {{- include "sealkv-keeper.files" . | nindent 2 }}
