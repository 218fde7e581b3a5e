# For scraping metrics from inside the cluster. Nothing else dials a keeper.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-monitor
  labels:
    {{- include "sealkv-keeper.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sealkv-keeper.selector" . | nindent 4 }}
  ports:
    - {name: monitor, port: 9380, targetPort: monitor}
