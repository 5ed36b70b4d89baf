# Three nodes, on Kubernetes 1.28 or later. Set the image, which the Dockerfile builds, and the bucket.
# The nodes are open to the whole network until they are given TLS and SHADOWLOG_AUTH: see docs/security.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  # Bind it to a role that may use the bucket.
  name: shadowlog
---
apiVersion: v1
kind: Service
metadata:
  name: shadowlog-nodes
spec:
  clusterIP: None
  # Nodes must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: shadowlog}
  ports:
    - {name: kafka, port: 9092}
    - {name: rpc, port: 9093}
---
apiVersion: v1
kind: Service
metadata:
  # Clients start at shadowlog:9092.
  name: shadowlog
spec:
  selector: {app.kubernetes.io/name: shadowlog}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 9644}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shadowlog
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: shadowlog}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shadowlog
spec:
  serviceName: shadowlog-nodes
  replicas: 3
  # No founder is ready until all have started.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: shadowlog}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shadowlog}
    spec:
      serviceAccountName: shadowlog
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: shadowlog}
      containers:
        - name: shadowlog
          image: shadowlog:local
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: SHADOWLOG_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - {name: DOMAIN, value: shadowlog-nodes.$(NAMESPACE).svc}
            - {name: SHADOWLOG_BUCKET, value: "s3://my-bucket/prod?region=eu-west-1"}
            - {name: SHADOWLOG_ADVERTISE, value: "$(POD).$(DOMAIN):9092"}
            - {name: SHADOWLOG_RPC_LISTEN, value: "0.0.0.0:9093"}
            - {name: SHADOWLOG_RPC_ADVERTISE, value: "$(POD).$(DOMAIN):9093"}
            - {name: SHADOWLOG_SEEDS, value: "shadowlog-0.$(DOMAIN):9093,shadowlog-1.$(DOMAIN):9093,shadowlog-2.$(DOMAIN):9093"}
            # Without a limit on CPU, a node would count all of the machine's cores.
            - {name: SHADOWLOG_SHARDS, value: "2"}
            - {name: SHADOWLOG_SHUTDOWN_TIMEOUT, value: 45s}
            - {name: SHADOWLOG_LOG_FORMAT, value: json}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: rpc, containerPort: 9093}
            - {name: http, containerPort: 9644}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
