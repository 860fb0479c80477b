# dl-audit on every GPU node. It asks for no nvidia.com/gpu, so it takes no GPU away from jobs.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dl-audit
  labels:
    app.kubernetes.io/name: dl-audit
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dl-audit
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dl-audit
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "10400"
    spec:
      # The runtime class and the label are those of NVIDIA's GPU Operator.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      # A node that is tainted for a fault is the one to watch.
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      containers:
        - name: dl-audit
          image: dl-audit:local # Build it from the Containerfile, and name your copy here.
          args: [serve, --sysroot, /host, --listen, "0.0.0.0:10400", --state-dir, /var/lib/dl-audit]
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
          ports:
            - name: metrics
              containerPort: 10400
          # /healthz speaks for the process, so a bad GPU restarts nothing.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            - {name: state, mountPath: /var/lib/dl-audit}
      volumes:
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: state, emptyDir: {}}
