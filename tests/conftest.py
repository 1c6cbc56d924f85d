"""One Ray and one S3 server for the whole test run, both on the loopback interface."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from typing import NamedTuple
from unittest.mock import patch

import pytest

from cluster.session import answers, confine, connect

# Scripts that tests start. The search for doctests would import them.
collect_ignore = ["cluster/four_nodes.py", "lcm/training/two_workers.py"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def pytest_configure():
    """Ray's workers inherit this environment, so it is fixed before either server starts."""
    confine()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",
        AWS_ACCESS_KEY_ID="tests",
        AWS_SECRET_ACCESS_KEY=secrets.token_hex(16),
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        OMP_NUM_THREADS="1",
        MLFLOW_DISABLE_TELEMETRY="true",
        no_proxy="127.0.0.1,localhost",
    )


@pytest.fixture(scope="session")
def ray_session():
    """Images go through Ray Data however few they are, as those of a real data set do."""
    with connect("local"), patch("pipelines.data.decoding._SLIGHT_PICTURED_BYTES", 0):
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """MinIO where it is installed, and moto elsewhere. Gives a filesystem on it."""
    import s3fs

    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    folder = tmp_path_factory.mktemp("s3")
    if minio := shutil.which("minio"):
        command = [minio, "server", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs", folder / "data"]
    else:
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        while not answers(f"127.0.0.1:{port}"):
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        yield s3fs.S3FileSystem(use_listings_cache=False)
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3(s3_server):
    """The URL of a new, empty bucket."""
    bucket = f"bucket-{secrets.token_hex(6)}"
    s3_server.mkdir(bucket)
    return f"s3://{bucket}"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def lcm(ray_session, capsys):
    """Runs a command line in this process, on the shared Ray."""
    from cluster.cli import run

    def command(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return command


@pytest.fixture(scope="session")
def without_ray_train():
    """A context that trains in this process, which saves Ray Train's start in a test of something else."""
    from pipelines.training.worker import fit

    return lambda: patch("pipelines.train.launch", lambda job, data, *_: fit(job, data.source()))


@pytest.fixture
def training_in_this_process(without_ray_train):
    with without_ray_train():
        yield


@pytest.fixture(scope="session")
def mlflow_store(tmp_path_factory):
    """A client of the local store to which `track.mlflow` logs. Its files lie beside it, for the project `lcm`."""
    from mlflow import MlflowClient

    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        client = MlflowClient()
        client.create_experiment("lcm", str(folder))
        yield client


@pytest.fixture(scope="session")
def tracked_runs(mlflow_store):
    """The entries of a group, by name."""
    experiment = mlflow_store.get_experiment_by_name("lcm").experiment_id
    return lambda group: {
        run.info.run_name: run for run in mlflow_store.search_runs([experiment], f"tags.`group` = '{group}'")
    }
