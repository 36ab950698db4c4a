# A group of three. See docs/operations.md for the image and the secret that it needs.
apiVersion: v1
kind: Service
metadata:
  name: holdfast
spec:
  selector: { app: holdfast }
  ports:
    - { name: clients, port: 6379 }
---
# Members must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: holdfast-members
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: holdfast }
  ports:
    - { name: clients, port: 6379 }
    - { name: peers, port: 16379 }
    - { name: admin, port: 9479 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: holdfast
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: holdfast }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: holdfast
spec:
  serviceName: holdfast-members
  replicas: 3
  # After all have stopped, the first is not ready until a second runs. Updates still go one by one.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: holdfast }
  template:
    metadata:
      labels: { app: holdfast }
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # They would set HOLDFAST_PORT, which is a setting.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: holdfast }
      containers:
        - name: holdfast
          image: holdfast:0.1.0
          command:
            - sh
            - -c
            - |
              [ "$POD" = "$FOUNDER" ] || export HOLDFAST_JOIN=holdfast:6379
              exec holdfast --advertise "$POD.holdfast-members.$NAMESPACE.svc"
          env:
            # Empty this once the group has formed, so that a pod that loses its volume joins again.
            - { name: FOUNDER, value: holdfast-0 }
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            - name: HOLDFAST_PEER_SECRET
              valueFrom:
                secretKeyRef: { name: holdfast, key: peer-secret }
            - name: HOLDFAST_REQUIREPASS
              valueFrom:
                secretKeyRef: { name: holdfast, key: password }
            - { name: HOLDFAST_LOG_FORMAT, value: json }
            - { name: HOLDFAST_MAXMEMORY, value: 1gb }
            - { name: HOLDFAST_THREADS, value: "2" }
          ports:
            - { name: clients, containerPort: 6379 }
            - { name: peers, containerPort: 16379 }
            - { name: admin, containerPort: 9479 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
