# Workers have no probes: they open no port, and a sweep takes back what they leave undone.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sepsis-cds-worker
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: sepsis-cds
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: *labels
    spec:
      # The Service's links would set SEPSIS_CDS_PORT to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *labels }
      containers:
        - name: worker
          image: sepsis-cds
          args: [worker]
          env:
            - name: SEPSIS_CDS_CONFIG
              value: /etc/sepsis-cds/settings.toml
            - name: SEPSIS_CDS_DATABASE_URL
              valueFrom: { secretKeyRef: { name: sepsis-cds, key: database-url } }
            - name: SEPSIS_CDS_BROKER_URL
              valueFrom: { secretKeyRef: { name: sepsis-cds, key: broker-url } }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/sepsis-cds, readOnly: true }
            - { name: keys, mountPath: /etc/sepsis-cds-keys, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          configMap: { name: sepsis-cds-settings }
        - name: keys
          secret:
            secretName: sepsis-cds
            defaultMode: 288 # 0440
            items: [{ key: client.pem, path: client.pem }]
        - name: tmp
          emptyDir: { medium: Memory, sizeLimit: 128Mi }
