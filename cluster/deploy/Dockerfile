# The image of the KubeRay manifests. From the repository's root:
#   make wheel && docker build -f cluster/deploy/Dockerfile -t REGISTRY/lcm-train:0.1.0 dist
FROM rayproject/ray:2.61.0-py311-cu128
COPY constraints.txt lcm_train-*.whl /tmp/lcm/
RUN pip install --no-cache-dir --constraint /tmp/lcm/constraints.txt /tmp/lcm/lcm_train-*.whl
