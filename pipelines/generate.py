"""`lcm generate`: the scenes of a world, with their truth."""

import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from lcm.errors import InputError
from lcm.worlds.catalogue import make_world
from lcm.worlds.world import World
from pipelines.shards.images import encode_png
from pipelines.shards.publish import Progress, Sample, Written, publish

SHARD_SCENES = 2500
MOST_SCENES = 10**9


def generate(
    world: str,
    scenes: int,
    out: str,
    *,
    world_seed: int = 0,
    seed: int = 0,
    split: str | None = None,
    annotate: float = 0.01,
    images: bool = True,
    progress: Progress | None = None,
) -> Written:
    """Each scene depends on the seeds, the split and its own number alone."""
    if not 1 <= scenes <= MOST_SCENES:
        raise InputError(f"--scenes must be between 1 and {MOST_SCENES:,}, not {scenes}")
    if min(seed, world_seed) < 0:
        raise InputError("--seed and --world-seed must not be negative")
    made = make_world(world, world_seed)
    split = split or made.splits[0]
    if split not in made.splits:
        raise InputError(f"--split {split}: the world {world} has {', '.join(made.splits)}")
    spans = (range(first, min(first + SHARD_SCENES, scenes)) for first in range(0, scenes, SHARD_SCENES))
    return publish(
        ((len(span), partial(_draw, made, split, seed, span, images)) for span in spans),
        out,
        prefix=f"{world}-{world_seed}-{split}-{seed}",
        recipe={"world": world, "world_seed": world_seed, "split": split, "seed": seed}
        | {"scenes": scenes, "images": images},
        annotate=annotate,
        total=scenes,
        beside={"graph.json": made.graph.model_dump_json(indent=1, exclude_none=True).encode()},
        progress=progress,
    )


def _draw(world: World, split: str, seed: int, span: range, images: bool) -> Iterator[Sample]:
    for index in span:
        drawn = world.draw(np.random.default_rng([seed, zlib.crc32(split.encode()), index]), split)
        image, mask = (encode_png(part) if images and part is not None else None for part in (drawn.image, drawn.mask))
        yield Sample(f"{split}-{seed}-{index:09d}", drawn.truth, image, mask=mask)
