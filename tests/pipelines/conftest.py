"""Shards written and read without the product's own tar code."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


class Handmade:
    @staticmethod
    def image(pixels, kind="PNG", **options):
        stream = io.BytesIO()
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(stream, kind, **options)
        return stream.getvalue()

    @staticmethod
    def pixels(number, size=(12, 16)):
        return np.random.default_rng(number).integers(0, 256, (*size, 3), np.uint8)

    @staticmethod
    def record(number):
        objects = [
            {
                "label": ["cube", "ball"][at % 2],
                "attributes": {"x": number + at / 4, "tone": ["red", "blue"][number % 2]},
            }
            for at in range(number % 4)
        ]
        return {"objects": objects, "scene": {"light": number / 2}}

    @classmethod
    def members(cls, numbers, images=True):
        """Scene n has the key `s{n}`, n % 4 objects and the light n / 2."""
        members = []
        for number in numbers:
            members += [(f"s{number}.png", cls.image(cls.pixels(number)))] if images else []
            members.append((f"s{number}.json", cls.record(number)))
        return members

    @staticmethod
    def tar(path, members, mode="w", **options):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(path, mode, **options) as archive:
            for name, content in members:
                data = content if isinstance(content, bytes) else json.dumps(content).encode()
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
        return str(path)

    @staticmethod
    def unpack(folder):
        """Every member of the shards in a folder: JSON parsed, PNG as pixels, the rest as bytes."""
        members = {}
        for path in sorted(Path(folder).glob("*.tar")):
            with tarfile.open(path) as archive:
                for info in archive:
                    data = archive.extractfile(info).read()
                    if info.name.endswith(".png"):
                        data = np.asarray(Image.open(io.BytesIO(data)))
                    members[info.name] = json.loads(data) if info.name.endswith(".json") else data
        return members


@pytest.fixture(scope="session")
def handmade():
    return Handmade


@pytest.fixture(scope="session")
def samples():
    """Real files from other projects, which are not part of this one."""
    folder = Path(__file__).resolve().parents[3] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the sample files are absent")
    return folder
