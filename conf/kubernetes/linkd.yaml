# Three replicas of linkd in front of the Service `web` in the namespace `shop`.
# Put in your own names and image, and then: kubectl apply --namespace shop -f conf/kubernetes

apiVersion: v1
kind: ConfigMap
metadata:
  name: linkd
data:
  linkd.conf: |
    listen: ":8000"
    admin_listen: ":9000"     # probes and metrics, on a port that the Service doesn't expose
    watch: true               # follow this ConfigMap
    shutdown_delay: 5s        # until the load balancer has dropped this pod
    shutdown_timeout: 20s

    upstreams:
      app: kubernetes://web.shop:http

    routes:
      - {path: /*, upstream: app}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: linkd
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: linkd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: linkd}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9000"}
    spec:
      serviceAccountName: linkd
      terminationGracePeriodSeconds: 30  # more than shutdown_delay and shutdown_timeout together
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: linkd
          image: linkd:0.2.0
          ports:
            - {name: http, containerPort: 8000}
            - {name: admin, containerPort: 9000}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {cpu: "2", memory: 512Mi}  # linkd runs a loop for each of these CPUs
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/linkd}  # a subPath would never be updated
            - {name: spool, mountPath: /var/tmp}       # for large uploads of unknown length
      volumes:
        - {name: settings, configMap: {name: linkd}}
        - {name: spool, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: linkd
spec:
  selector: {app.kubernetes.io/name: linkd}
  ports:
    - {name: http, port: 80, targetPort: http}
