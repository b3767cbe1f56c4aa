# Installs Thimble on each node that has the label thimble=enabled.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: thimble-installer
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app: thimble-installer
  template:
    metadata:
      labels:
        app: thimble-installer
    spec:
      nodeSelector:
        thimble: enabled
      automountServiceAccountToken: false
      # It restarts the node's containerd.
      hostPID: true
      initContainers:
        - name: install
          image: &image thimble-installer:0.2.0 # Put your registry's name before this.
          securityContext:
            privileged: true
          volumeMounts:
            - name: host
              mountPath: /host
      containers:
        - name: idle
          image: *image
          command: [sh, -c, 'trap exit TERM; sleep 2147483647 & wait']
          resources:
            limits:
              memory: 16Mi
      volumes:
        - name: host
          hostPath:
            path: /
