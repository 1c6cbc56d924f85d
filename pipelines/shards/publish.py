"""Writing a folder of shards in parallel on Ray, so that it is either whole or marked as unfinished."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import orjson
import ray

from lcm.errors import InputError
from pipelines import storage
from pipelines.resources import cores
from pipelines.shards.manifest import MANIFEST, UNFINISHED, Contents, Manifest, read_manifest
from pipelines.shards.tar import pack

_NUMPY = orjson.OPT_SERIALIZE_NUMPY
_SHOWN = ("objects", "scene", "group", "time", "regime", "intervened", "set_aside")
_ALWAYS = ("label", "intervened")  # Shown of an object that is not annotated.
_OUTDATED = "another version of lcm wrote this, and read the source differently; choose a new folder"

Progress = Callable[[int, int], None]
"""Told how much is done, and of what total; 0 if that is unknown."""


class Sample(NamedTuple):
    """One scene to write. An image's `ending` is its file type."""

    key: str
    truth: dict[str, Any] | None = None
    image: bytes | None = None
    ending: str = "png"
    mask: bytes | None = None
    record: dict[str, Any] | None = None
    """What training may see, if that is less than the truth."""
    instances: bytes | None = None
    """Given masks, which training may see where the scene is annotated. `mask` is truth."""


Job = Callable[[], Iterable[Sample]]
"""Makes the scenes of one shard, in a Ray task."""
Batch = tuple[int, Job] | tuple[int, Job, str]
"""A job with its number of scenes, and perhaps a split to name its shard after."""


class Written(NamedTuple):
    url: str
    scenes: int
    shards: int
    left_out: Mapping[str, int] = {}
    """How many of each thing the source holds and the shards do not."""


def publish(
    jobs: Iterable[Batch],
    out: str,
    *,
    prefix: str,
    recipe: dict[str, Any],
    annotate: float,
    total: int = 0,
    beside: Mapping[str, bytes] = {},
    progress: Progress | None = None,
) -> Written:
    """Write a shard for each job. The same `recipe` may be written again.

    Finished shards of another edition are only compared with those that would be written.
    """
    if not 0 <= annotate <= 1:
        raise InputError(f"--annotate must be a fraction between 0 and 1, not {annotate}")
    out = storage.absolute(out)
    manifest = Manifest(recipe=recipe | {"annotate": annotate})
    finished = _claim(out, manifest)
    if finished and finished.recipe == manifest.recipe:
        return _written(out, finished)
    running: dict[ray.ObjectRef, str] = {}
    done: dict[str, Contents] = {}

    def wait_until(most: int) -> None:
        while len(running) > most:
            (ready,), _ = ray.wait(list(running))
            name, contents = running.pop(ready), ray.get(ready)
            if isinstance(contents, InputError):
                raise contents
            done[name] = contents
            if progress:
                progress(sum(shard.scenes for shard in done.values()), total)

    try:
        first = 0
        for number, (scenes, job, *split) in enumerate(jobs):
            wait_until(cores() - 1)
            name = "-".join(filter(None, [prefix, *split, f"{number:06d}.tar"]))
            running[_write_shard.remote(storage.join(out, name), job, first, annotate, bool(finished))] = name
            first += scenes
        wait_until(0)
        if not done:
            raise InputError("the source holds no scenes")
    except InputError:
        # The mended input will have another recipe. Nothing of this attempt may stand in its way.
        ray.wait(list(running), num_returns=len(running))
        if not finished:
            for name in [*(name for name in storage.children(out) if name.startswith(f"{prefix}-")), UNFINISHED]:
                storage.remove(storage.join(out, name))
        raise
    if finished:
        if done != finished.shards:
            raise InputError(f"{out}: {_OUTDATED}")
        return _written(out, finished)
    manifest.shards = dict(sorted(done.items()))
    for name, data in {**beside, MANIFEST: manifest.model_dump_json(indent=1).encode()}.items():
        storage.write(storage.join(out, name), data)
    storage.remove(storage.join(out, UNFINISHED))
    return _written(out, manifest)


def _claim(out: str, wanted: Manifest) -> Manifest | None:
    """Mark the folder as unfinished, unless it already holds these shards: then give their manifest."""
    storage.probe(out)
    if storage.stat(out):
        raise InputError(f"{out}: this is a file, and the output is a folder")
    begun = read_manifest(out, UNFINISHED)
    earlier = begun or read_manifest(out)
    occupied = any(not name.startswith(".") for name in storage.children(out))
    if earlier.request != wanted.request if earlier else occupied:
        raise InputError(f"{out}: this folder already holds other data; choose a new one")
    if earlier and not begun:
        sizes = {storage.name(file.url): file.size for file in storage.walk(out)}
        if any(sizes.get(name, shard.size) != shard.size for name, shard in earlier.shards.items()):
            raise InputError(f"{out}: the shards here were changed after they were written; choose a new folder")
        if sizes.keys() >= earlier.shards.keys():
            return earlier
    if earlier and earlier.recipe != wanted.recipe:
        raise InputError(f"{out}: another version of lcm left this folder incomplete; remove it, or choose a new one")
    if not begun and not storage.claim(storage.join(out, UNFINISHED), wanted.model_dump_json().encode()):
        raise InputError(f"{out}: another command is writing to this folder")
    return None


@ray.remote(num_cpus=1)
def _write_shard(url: str, job: Job, first: int, annotate: float, compare: bool) -> Contents | InputError:
    members: list[tuple[str, bytes]] = []
    index = first
    try:
        for sample in job():
            annotated = math.ceil(round((index + 1) * annotate, 9)) > math.ceil(round(index * annotate, 9))
            members += [(f"{sample.key}.{ending}", data) for ending, data in _members(sample, annotated) if data]
            index += 1
        data = pack(members)
        if not compare:
            storage.write(url, data)
        elif storage.read_optional(url) != data:
            raise InputError(f"{url}: {_OUTDATED}")
    except InputError as error:
        return error
    return Contents(size=len(data), scenes=index - first)


def _members(sample: Sample, annotated: bool) -> list[tuple[str, bytes | None]]:
    """Training may see every label, and the attributes and regions of scenes that are annotated or have no image."""
    known = sample.truth if sample.record is None else sample.record
    shown = {name: value for name, value in (known or {}).items() if name in _SHOWN}
    if sample.image and not annotated:
        shown.pop("scene", None)
    if sample.image and not annotated and "objects" in shown:
        shown["objects"] = [{name: item[name] for name in _ALWAYS if name in item} for item in shown["objects"]]
    record, truth = (orjson.dumps(part, option=_NUMPY) if part else None for part in (shown, sample.truth))
    masks = [("mask.png", sample.mask), ("instances.png", sample.instances if annotated else None)]
    return [(sample.ending, sample.image), ("json", record), ("truth.json", truth), *masks]


def _written(out: str, manifest: Manifest) -> Written:
    return Written(out, sum(shard.scenes for shard in manifest.shards.values()), len(manifest.shards))
