apiVersion: apps/v1
kind: Deployment
metadata:
  name: sepsis-cds
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: sepsis-cds
      app.kubernetes.io/component: service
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
        - name: service
          image: sepsis-cds
          args: [serve]
          env:
            - name: SEPSIS_CDS_CONFIG
              value: /etc/sepsis-cds/settings.toml
            - name: SEPSIS_CDS_DATABASE_URL
              valueFrom: { secretKeyRef: { name: sepsis-cds, key: database-url } }
            - name: SEPSIS_CDS_BROKER_URL
              valueFrom: { secretKeyRef: { name: sepsis-cds, key: broker-url } }
          ports: [{ name: http, containerPort: 8080 }]
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            failureThreshold: 60
          # Not /ready: restarting a pod does not mend its database.
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 20
            timeoutSeconds: 15
          readinessProbe:
            httpGet: { path: /ready, port: http }
            timeoutSeconds: 8
          lifecycle:
            # Calls keep arriving until the Service has dropped the pod.
            preStop: { exec: { command: [sleep, "5"] } }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 2Gi }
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
---
apiVersion: v1
kind: Service
metadata:
  name: sepsis-cds
spec:
  selector:
    app.kubernetes.io/name: sepsis-cds
    app.kubernetes.io/component: service
  ports: [{ name: http, port: 80, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sepsis-cds
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: sepsis-cds
      app.kubernetes.io/component: service
