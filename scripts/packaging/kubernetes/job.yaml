# Ten sandboxes, three at a time, each in a guest of its own.
apiVersion: batch/v1
kind: Job
metadata:
  name: sandboxes
spec:
  completions: 10
  parallelism: 3
  completionMode: Indexed
  template:
    spec:
      runtimeClassName: thimble
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: sandbox
          image: busybox
          command: [sh, -c, 'echo "sandbox $JOB_COMPLETION_INDEX on $(uname -r)"']
          resources:
            requests:
              cpu: 100m
            limits:
              cpu: 1
              memory: 128Mi
