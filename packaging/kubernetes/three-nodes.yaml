# Three brokers that form a cluster. It needs the image and this secret; see docs/install.md.
#
#   kubectl create secret generic spillway --from-literal=password="$(openssl rand -hex 16)" \
#       --from-literal=cluster-secret="$(openssl rand -hex 32)"

apiVersion: v1
kind: ConfigMap
metadata:
  name: spillway
data:
  spillway.toml: |
    # Users, permissions, queues and address settings go here, and apply without a restart.
    [cluster]
    secret-file = "/etc/spillway-secret/cluster-secret"
    nodes.spillway-0.peer = "spillway-0.spillway-nodes:7001"
    nodes.spillway-1.peer = "spillway-1.spillway-nodes:7001"
    nodes.spillway-2.peer = "spillway-2.spillway-nodes:7001"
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
  # The nodes must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: spillway }
  ports:
    - { name: peer, port: 7001 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spillway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: spillway }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spillway
spec:
  # As many as there are nodes in the ConfigMap.
  replicas: 3
  serviceName: spillway-nodes
  # No pod is ready until the cluster has formed, so none may wait for another.
  podManagementPolicy: Parallel
  # Time to catch up, before a rolling update takes the next.
  minReadySeconds: 30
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
      affinity:
        podAntiAffinity:
          # Only preferred, so that it also runs on one machine. In production, require it.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: spillway }
      containers:
        - name: spillway
          image: spillway:0.1.0
          env:
            - { name: SPILLWAY_CONFIG, value: /etc/spillway/spillway.toml }
            - { name: SPILLWAY_USER, value: admin }
            - name: SPILLWAY_PASSWORD
              valueFrom:
                secretKeyRef: { name: spillway, key: password }
            - name: SPILLWAY_CLUSTER_NODE
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: stomp, containerPort: 61613 }
            - { name: admin, containerPort: 8161 }
            - { name: peer, containerPort: 7001 }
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
            - { name: secret, mountPath: /etc/spillway-secret, readOnly: true }
      volumes:
        - name: config
          configMap: { name: spillway }
        - name: secret
          secret: { secretName: spillway }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
