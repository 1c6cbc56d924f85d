# The image of the KubeRay manifests. From the repository's root:
#   make wheel && docker build -f cluster/deploy/Dockerfile -t REGISTRY/lcm-train:0.1.0 dist
# PyPI's torch is built for CUDA 13, which needs a Turing or newer GPU and driver 580 or newer.
FROM rayproject/ray:2.61.0-py314-cu130
COPY constraints.txt lcm_train-*.whl /tmp/lcm/
RUN pip install --no-cache-dir --constraint /tmp/lcm/constraints.txt /tmp/lcm/lcm_train-*.whl
