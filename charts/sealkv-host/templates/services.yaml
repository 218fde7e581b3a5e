# For scraping metrics from inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-monitor
  labels:
    {{- include "sealkv-host.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sealkv-host.selector" . | nindent 4 }}
  ports:
    - {name: monitor, port: 9379, targetPort: monitor}
{{- $service := .Values.service }}
{{- if and $service.sourceRanges (ne $service.type "LoadBalancer") }}
{{- fail "service.sourceRanges restricts only a LoadBalancer" }}
{{- end }}
{{- $hosts := list }}
{{- range $partition := until (int .Values.partitions) }}
{{- range $number := until (int $.Values.hostsPerPartition) }}
{{- $host := printf "%s-%d-%d" $.Release.Name $partition $number }}
{{- $hosts = append $hosts $host }}
{{- $dns := dict "external-dns.alpha.kubernetes.io/hostname" (printf "%s.%s" $host $.Values.domain) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $host }}
  labels:
    {{- include "sealkv-host.labels" $ | nindent 4 }}
  annotations:
    {{- merge (dict) (get $service.annotationsByHost $host | default dict) $service.annotations $dns | toYaml | nindent 4 }}
spec:
  type: {{ $service.type }}
  # A host becomes ready only once the keeper has reached it at this address.
  publishNotReadyAddresses: true
  {{- with $service.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "sealkv-host.selector" $ | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $host }}
  ports:
    - {name: tls, port: {{ int $service.port }}, targetPort: tls}
{{- end }}
{{- end }}
{{- range keys $service.annotationsByHost }}
{{- if not (has . $hosts) }}
{{- fail (printf "service.annotationsByHost names %s, but the hosts are %s" . (join ", " $hosts)) }}
{{- end }}
{{- end }}
