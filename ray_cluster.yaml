# An autoscaling cluster on AWS. docs/clusters.md has the steps; in short:
#   make wheel && ray up ray_cluster.yaml
#   ray submit ray_cluster.yaml cluster/submit.py -- train --data s3://BUCKET/scenes --out s3://BUCKET/runs/first
cluster_name: lcm
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-cpu
  container_name: lcm
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  # It runs the driver and the autoscaler. With no CPUs on offer, it gets no other work.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: lcm-head}
      <<: &machine
        # Ubuntu with Docker and NVIDIA's driver. Everything else comes from the container.
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  # These decode shards and hold the decoded scenes, so they are not spot instances.
  data:
    min_workers: 1
    max_workers: 4
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: lcm-worker}
      <<: *machine
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    docker:
      worker_image: rayproject/ray:2.61.0-py314-cu130
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: lcm-worker}
      <<: *machine

file_mounts:
  /tmp/lcm: ./dist

# These replace Ray's defaults, which install a nightly build and open the dashboard to every address.
setup_commands:
  - pip install --constraint /tmp/lcm/constraints.txt /tmp/lcm/lcm_train-*.whl
  - pip install --no-deps --force-reinstall /tmp/lcm/lcm_train-*.whl
head_setup_commands:
  - pip install --constraint /tmp/lcm/constraints.txt boto3 s3fs
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
