"""The shards that every reader gets, and an S3 server on the loopback interface to serve them."""

import io
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from PIL import Image

from cluster.session import answers
from lcm.worlds.catalogue import make_world
from pipelines.shards.tar import pack

SHARDS = 10


class Kind(NamedTuple):
    ending: str
    scenes: int
    size: tuple[int, int]
    """The height and width that every reader must deliver."""


KINDS = {"png": Kind("png", 20_000, (64, 64)), "jpeg": Kind("jpg", 1_000, (48, 64))}


def write_set(folder: Path, kind: Kind) -> None:
    """An image and a JSON member per scene. The shards are copies of one, which no reader can tell."""
    folder.mkdir()
    world, generator = make_world("tabletop", 0), np.random.default_rng(0)
    members = []
    for number in range(kind.scenes // SHARDS):
        drawn = world.draw(generator, world.splits[0])
        stream = io.BytesIO()
        if kind.ending == "png":
            Image.fromarray(drawn.image).save(stream, "PNG")
        else:
            _photograph(generator).save(stream, "JPEG", quality=90)
        record = orjson.dumps({name: drawn.truth[name] for name in ("objects", "scene")})
        members += [(f"{number:06d}.{kind.ending}", stream.getvalue()), (f"{number:06d}.json", record)]
    (first := folder / "000.tar").write_bytes(pack(members))
    repeat(first, folder, SHARDS)


def repeat(shard: Path, folder: Path, times: int) -> None:
    folder.mkdir(exist_ok=True)
    for number in range(times):
        if not (link := folder / f"{number:03d}.tar").exists():
            link.hardlink_to(shard)


def _photograph(generator: np.random.Generator) -> Image.Image:
    """1280×960 with detail at every scale, which takes about 2 bits per pixel, as a photograph does."""
    pixels = np.full((960, 1280, 3), 128, np.float32)
    for step, strength in ((160, 40), (40, 20), (10, 12), (4, 8), (2, 5)):
        noise = generator.normal(128, strength, (960 // step, 1280 // step, 3)).clip(0, 255).astype(np.uint8)
        pixels += np.asarray(Image.fromarray(noise).resize((1280, 960), Image.Resampling.BILINEAR), np.float32) - 128
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


@contextmanager
def minio(folder: Path) -> Iterator[None]:
    """Points the environment at the server, so it must start before Ray does."""
    if not (program := shutil.which("minio")):
        raise SystemExit("This benchmark needs `minio` on the PATH.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    user, password = "benchmark", secrets.token_hex(16)
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID=user,
        AWS_SECRET_ACCESS_KEY=password,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        no_proxy="127.0.0.1",
    )
    own = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [program, "server", "--address", f"127.0.0.1:{port}", "--certs-dir", f"{folder}/certs", f"{folder}/data"]
    server = subprocess.Popen(command, env=os.environ | own, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None and not answers(f"127.0.0.1:{port}"):
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()
