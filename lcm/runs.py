"""The files of a run that need no pipeline: its record, and a new run written in one go."""

from collections.abc import Mapping
from typing import Any, Literal

import fsspec
from pydantic import BaseModel

from lcm.data.schema import Supervision
from lcm.errors import InputError

MODEL = "model.safetensors"
HISTORY = ("config.yaml", "metrics.jsonl", "metrics.json", "run.json")
"""The files that tell how a model was trained."""


class RunRecord(BaseModel):
    """The contents of `run.json`."""

    format: Literal[1] = 1
    status: Literal["training", "finished"] = "training"
    owner: str
    """Drawn anew by each command that takes the run on. The workers of an earlier one stop when they see it."""
    settings: dict[str, Any]
    """The settings that decide what is learnt."""
    fingerprint: str
    origin: str | None = None
    """A digest of the models that the run started from, if any."""
    supervision: Supervision
    scenes: dict[str, int]
    skipped: int = 0
    """Bad scenes that were left out. `skipped.json` lists them."""
    steps: int = 0
    seconds: float = 0
    reached: str | None = None
    """The stage after which `model.safetensors` was written: `end`, unless training was told to stop earlier."""
    validation: dict[str, float | None] = {}
    """What can be measured on the validation scenes without truth."""


def write_run(url: str, files: Mapping[str, bytes]) -> None:
    """Write `files` into a new or empty folder, all or none. One that holds the same model is only completed."""
    try:
        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise InputError(f"{url}: {error}") from None
    begun: list[str] = []
    try:
        held = {found.removeprefix(path).strip("/") for found in filesystem.find(path)}
        if held and not (MODEL in held and filesystem.cat_file(f"{path}/{MODEL}") == files[MODEL]):
            raise InputError(f"{url}: is not an empty folder, and nothing is overwritten; choose another path")
        if "file" in filesystem.protocol:  # On S3, this would create the bucket.
            filesystem.makedirs(path, exist_ok=True)
        for name in (name for name in files if name not in held):
            begun.append(f"{path}/{name}")
            filesystem.pipe_file(begun[-1], files[name])
    except OSError as error:
        for file in filter(filesystem.exists, begun):
            filesystem.rm_file(file)
        raise OSError(error.errno, error.strerror or str(error), url) from None
