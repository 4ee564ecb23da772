# One broker. It needs the image and this secret; see docs/install.md.
#
#   kubectl create secret generic spillway --from-literal=password="$(openssl rand -hex 16)"

apiVersion: v1
kind: ConfigMap
metadata:
  name: spillway
data:
  spillway.toml: |
    # Users, permissions, queues and address settings go here, and apply without a restart.
---
# For clients.
apiVersion: v1
kind: Service
metadata:
  name: spillway
spec:
  selector: { app.kubernetes.io/name: spillway }
  ports:
    - { name: amqp, port: 5672 }
    - { name: stomp, port: 61613 }
    - { name: admin, port: 8161 }
---
# Gives each pod a host name.
apiVersion: v1
kind: Service
metadata:
  name: spillway-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: spillway }
  ports:
    - { name: admin, port: 8161 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spillway
spec:
  # More would be separate brokers. For a cluster, see three-nodes.yaml.
  replicas: 1
  serviceName: spillway-nodes
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: spillway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: spillway }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: spillway
          image: spillway:0.1.0
          env:
            - { name: SPILLWAY_CONFIG, value: /etc/spillway/spillway.toml }
            - { name: SPILLWAY_USER, value: admin }
            - name: SPILLWAY_PASSWORD
              valueFrom:
                secretKeyRef: { name: spillway, key: password }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: stomp, containerPort: 61613 }
            - { name: admin, containerPort: 8161 }
          # It passes during a recovery too, however long that takes.
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
            timeoutSeconds: 2
          # A quarter of the limit is for messages. The rest of a backlog goes to disk.
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /etc/spillway, readOnly: true }
      volumes:
        - name: config
          configMap: { name: spillway }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
