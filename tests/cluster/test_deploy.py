"""The files that start clusters."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
import ray
import yaml
from packaging.requirements import Requirement
from packaging.version import Version
from ray.autoscaler._private.util import prepare_config, validate_config

from cluster.arguments import parse
from pipelines.run_settings import RunSettings
from pipelines.training.placement import Node, Plan, launchable, plan_cluster

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "cluster/deploy"
PINS = dict(line.split("==") for line in (DEPLOY / "constraints.txt").read_text().splitlines() if "==" in line)


@pytest.fixture
def config():
    return prepare_config(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text()))


@pytest.mark.skipif(Version(ray.__version__) < Version(PINS["ray"]), reason="the launcher runs the pinned Ray")
def test_ray_accepts_the_cluster_and_none_of_its_unsafe_defaults_is_left(config):
    validate_config(config)
    commands = " ".join(line for key, lines in config.items() if key.endswith("_commands") for line in lines)
    assert "--dashboard-host=127.0.0.1" in commands
    assert "0.0.0.0" not in commands
    assert "ray-wheels" not in commands
    assert config["auth_mode"] == "token"
    assert all("IamInstanceProfile" in kind["node_config"] for kind in config["available_node_types"].values())


def test_a_cluster_with_no_gpu_up_yet_still_trains_on_gpus(config):
    up = [Node(0), Node(8)]
    assert plan_cluster(RunSettings(), up, launchable(config, up)) == Plan(1, 1, cpus=2, gpus=1, threads=2)
    assert plan_cluster(RunSettings(workers=8), up, launchable(config, up)).workers == 8


def test_every_dependency_is_pinned_and_every_image_has_the_pinned_ray():
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        requirement = Requirement(line)
        assert PINS[requirement.name] in requirement.specifier
    for path in (ROOT / "ray_cluster.yaml", DEPLOY / "Dockerfile"):
        assert {image.split("-")[0] for image in path.read_text().split("rayproject/ray:")[1:]} == {PINS["ray"]}


@pytest.mark.parametrize(("name", "command"), [("ray-job.yaml", "train"), ("ray-cron-job.yaml", "retrain")])
def test_kuberay_jobs_hold_a_valid_command_and_the_gpus_for_it(name, command):
    spec = yaml.safe_load((DEPLOY / name).read_text())["spec"]
    job = spec.get("jobTemplate", spec)
    arguments, settings = parse(shlex.split(job["entrypoint"])[1:])
    cluster = job["rayClusterSpec"]
    assert (arguments.command, cluster["rayVersion"], cluster["authOptions"]["mode"]) == (command, PINS["ray"], "token")
    nodes = [
        Node(limits["cpu"], limits.get("nvidia.com/gpu", 0), group["replicas"])
        for group in cluster["workerGroupSpecs"]
        for limits in [group["template"]["spec"]["containers"][0]["resources"]["limits"]]
    ]
    assert plan_cluster(settings.run, nodes, nodes).backend == "nccl"
    assert settings.run.device == "gpu", "or a job with too old a driver holds GPUs and trains on the CPU"


def test_the_policy_lets_the_scheduled_job_write_its_registry_and_not_the_scenes():
    line = (DEPLOY / "crontab").read_text().splitlines()[-1]
    arguments, _ = parse(shlex.split(line.partition(" -- ")[2].partition(" >> ")[0]))
    statements = json.loads((DEPLOY / "bucket-policy.json").read_text())["Statement"]

    def allowed(url):
        resource = f"arn:aws:s3:::{url.removeprefix('s3://')}/*"
        return {a for s in statements if s["Effect"] == "Allow" and resource in s["Resource"] for a in s["Action"]}

    assert allowed(arguments.data) == {"s3:GetObject"}
    assert allowed(arguments.out) >= {"s3:GetObject", "s3:PutObject", "s3:DeleteObject"}
    assert allowed("s3://BUCKET") == set()
    assert allowed("s3://BUCKET/configs") == {"s3:GetObject"}


def test_the_head_may_create_the_role_that_spot_instances_need_and_no_other():
    statements = json.loads((DEPLOY / "head-policy.json").read_text())["Statement"]
    (creating,) = (each for each in statements if "iam:CreateServiceLinkedRole" in each["Action"])
    assert [resource.rpartition("/")[2] for resource in creating["Resource"]] == ["AWSServiceRoleForEC2Spot"]
