# What Dagster's chart does not make. For a namespace of its own; see docs/deploy.md.
# Change the image, and name a storage class whose file locks hold across nodes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prism
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Ti
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prism-api
spec:
  replicas: 2
  selector:
    matchLabels: { app: prism-api }
  template:
    metadata:
      labels: { app: prism-api }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be named PRISM_*
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        # Fetches what `live` needs, once for all pods.
        - name: stage
          image: &image registry.example/prism:0.1.0
          args: [prism-stage]
          envFrom: &settings
            - configMapRef: { name: prism }
          volumeMounts: &mounts
            - { name: state, mountPath: /var/lib/prism }
            - { name: secrets, mountPath: /run/secrets/prism, readOnly: true }
      containers:
        - name: api
          image: *image
          args: [prism, api, --host, 0.0.0.0]
          envFrom: *settings
          volumeMounts: *mounts
          ports:
            - containerPort: 8092
          readinessProbe:
            httpGet: { path: /health, port: 8092 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: state
          persistentVolumeClaim: { claimName: prism }
        - name: secrets
          secret: { secretName: prism, defaultMode: 288 } # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: prism-challenge
spec:
  selector: { app: prism-api }
  ports:
    - port: 8092
---
# Dagster's UI and code server take commands without a login, and the chart binds both to 0.0.0.0.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: this-namespace-only
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: api-from-anywhere
spec:
  podSelector:
    matchLabels: { app: prism-api }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8092
