# Written by `make generate`. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "ray-reaper"
  namespace: "ray-reaper"
  labels:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
    app.kubernetes.io/version: "0.3.0"
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ray-reaper-policy-editor
  namespace: "ray-reaper"
  labels:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [rayreaper.dev]
    resources: [rayreappolicies]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ray-reaper-policy-viewer
  namespace: "ray-reaper"
  labels:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [rayreaper.dev]
    resources: [rayreappolicies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ray-reaper
  namespace: "ray-reaper"
  labels:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [rayreaper.dev]
    resources: [rayreappolicies]
    verbs: [get, list, watch]
  - apiGroups: [rayreaper.dev]
    resources: [rayreappolicies/status]
    verbs: [update]
  # No delete: Kubernetes removes a state along with the policy that owns it.
  - apiGroups: [rayreaper.dev]
    resources: [rayreapstates]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ray-reaper-pause]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ray-reaper]
    verbs: [get, update]
  # Kubernetes cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ray-reaper
  namespace: "ray-reaper"
  labels:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
    app.kubernetes.io/version: "0.3.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ray-reaper
subjects:
  - kind: ServiceAccount
    name: "ray-reaper"
    namespace: "ray-reaper"
---
apiVersion: v1
kind: Service
metadata:
  name: ray-reaper
  namespace: "ray-reaper"
  labels:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ray-reaper
  namespace: "ray-reaper"
  labels:
    app.kubernetes.io/name: ray-reaper
    app.kubernetes.io/instance: "ray-reaper"
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ray-reaper
      app.kubernetes.io/instance: "ray-reaper"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: ray-reaper
        app.kubernetes.io/name: ray-reaper
        app.kubernetes.io/version: 0.3.0
    spec:
      serviceAccountName: "ray-reaper"
      automountServiceAccountToken: true
      # The Service would otherwise put RAY_REAPER_* variables in the environment.
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "ray-reaper:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - operator
            - --namespace=ray-reaper
            - "--http-host=0.0.0.0"
            - --http-port=8080
            - --log-format=json
            - --log-level=info
          ports:
            - name: http
              containerPort: 8080
          # Importing Google's clients is slow on a crowded node.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              cpu: "1"
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        # In memory, so that the cluster autoscaler does not take it for data worth keeping.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: ray-reaper
                    app.kubernetes.io/instance: "ray-reaper"
