# Pods with `runtimeClassName: thimble` run in a guest.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: thimble
handler: thimble
overhead:
  podFixed:
    # 64Mi for the guest's kernel, and 32Mi for Thimble's processes on the host.
    memory: 96Mi
scheduling:
  nodeSelector:
    thimble: enabled
