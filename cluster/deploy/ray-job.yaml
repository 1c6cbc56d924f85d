# One training run on a cluster of its own, for KubeRay 1.6 or newer. Replace REGISTRY and BUCKET.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: lcm-train
spec:
  entrypoint: lcm train --data s3://BUCKET/scenes --out s3://BUCKET/runs/first --workers 2 --run.device gpu
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  backoffLimit: 3 # A new cluster repeats the command, which resumes.
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: lcm # It must be bound to a role that the bucket's policy names.
          containers:
            - name: head
              image: &image REGISTRY/lcm-train:0.1.0
              resources:
                limits: {cpu: 2, memory: 8Gi}
    workerGroupSpecs:
      - groupName: data
        replicas: 1
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: lcm
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: 8, memory: 28Gi}
      - groupName: gpu
        replicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: lcm
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: 3, memory: 12Gi, nvidia.com/gpu: 1}
