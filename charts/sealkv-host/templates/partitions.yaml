{{- $isSgx := eq .Values.mode "sgx" }}
{{- $resources := deepCopy .Values.resources }}
{{- if $isSgx }}
{{- /* AESM makes the quotes, so a host needs no sgx.intel.com/provision. */}}
{{- $devices := dict "sgx.intel.com/enclave" 1 "sgx.intel.com/epc" .Values.sgx.epc }}
{{- $resources = mergeOverwrite $resources (dict "limits" $devices "requests" $devices) }}
{{- end }}
{{- $checksum := dict "checksum/config" (include "sealkv-host.config" . | sha256sum) }}
{{- range $partition := until (int .Values.partitions) }}
{{- $selector := printf "%s\nsealkv/partition: \"%d\"" (include "sealkv-host.selector" $) $partition }}
{{- with $ }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-{{ $partition }}
  labels:
    {{- include "sealkv-host.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # No host is ready while the keeper is away. AlwaysAllow would then let a drain take them all.
  unhealthyPodEvictionPolicy: IfHealthyBudget
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-{{ $partition }}
  labels:
    {{- include "sealkv-host.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.hostsPerPartition }}
  serviceName: {{ .Release.Name }}-monitor
  # The primary may be any host, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ .Values.updateStrategy }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
      annotations:
        {{- merge (dict) $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- range uniq (list "kubernetes.io/hostname" .Values.topologyKey) }}
            - topologyKey: {{ quote . }}
              labelSelector:
                matchLabels:
                  {{- $selector | nindent 18 }}
            {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        {{- if and $isSgx (hasKey .Values.sgx "deviceGroup") }}
        supplementalGroups: [{{ int .Values.sgx.deviceGroup }}]
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: host
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [sealkv]
          args:
            - serve
            - --config=/etc/sealkv/config/host.toml
            - --log-format={{ .Values.logFormat }}
          ports:
            - {name: tls, containerPort: 6379}
            - {name: monitor, containerPort: 9379}
          # The monitor answers once the enclave is loaded, which takes longer with a larger heap.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # A locked store is healthy: it waits for its keeper, and a restart would not help.
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 10
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/sealkv}
            - {name: config, mountPath: /etc/sealkv/config, readOnly: true}
            # For `sealkv doctor`.
            - {name: tmp, mountPath: /tmp}
            {{- if $isSgx }}
            - {name: signature, mountPath: /etc/sealkv/signature, readOnly: true}
            - {name: aesmd-socket, mountPath: /var/run/aesmd, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}-config}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
        {{- if $isSgx }}
        - name: signature
          configMap:
            name: {{ quote .Values.sgx.signatureConfigMap }}
            items: [{key: sealkv.sig, path: sealkv.sig}]
        - name: aesmd-socket
          hostPath: {path: {{ quote .Values.sgx.aesmFolder }}, type: Directory}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- if hasKey .Values.storage "className" }}
        storageClassName: {{ quote .Values.storage.className }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
{{- end }}
{{- end }}
