"""One pass of each reader. All decode every image and its JSON, and deliver batches of uint8 at the same size."""

import io
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import cv2
import numpy as np
import webdataset
from PIL import Image
from torch.utils.data import DataLoader

from benchmarks.ingest.sets import Kind
from lcm.data.splits import PARTS
from pipelines import storage
from pipelines.data.prepared import prepare
from pipelines.data.settings import DataSettings
from pipelines.resources import machine_cores
from pipelines.shards.listing import list_shards

BATCH = 128

Pass = Callable[[], int]
"""Reads, and gives the number of scenes delivered."""


def first_pass(url: str, kind: Kind) -> Pass:
    def run() -> int:
        source = prepare(list_shards(url), DataSettings()).source()
        return sum(_count(batch.images, kind) for part in PARTS for batch in source.scan(part, BATCH))

    return run


def later_epochs(url: str, kind: Kind) -> Pass:
    data = prepare(list_shards(url), DataSettings())
    batches = data.source().batches(BATCH, 0, 0)
    return lambda: sum(_count(batch.images, kind) for batch in islice(batches, 10 * data.counts["train"] // BATCH))


def ray_reader(url: str, kind: Kind) -> Pass:
    """Its own decoders, with the resizing in the same task and one task per core."""
    import ray.data

    ray.data.DataContext.get_current().enable_progress_bars = False
    system, path = storage.arrow_filesystem(url)
    decoders = [True, partial(_resize_field, kind)]

    def run() -> int:
        dataset = ray.data.read_webdataset(path, filesystem=system, decoder=decoders, concurrency=machine_cores())
        return sum(_count(batch[kind.ending], kind) for batch in dataset.iter_batches(batch_size=BATCH))

    return run


def webdataset_reader(url: str, kind: Kind, reduced: bool = False) -> Pass:
    """A persistent worker per core, which also batches. `reduced` swaps in a reduced-size JPEG decoder like ours."""
    system, _ = storage.filesystem(url)
    urls = [shard.url if storage.is_local(url) else system.sign(shard.url, 3600) for shard in list_shards(url)]
    decoder = webdataset.handle_extension(kind.ending, partial(_decode_reduced, kind)) if reduced else "rgb8"
    dataset = webdataset.WebDataset(urls, shardshuffle=False).decode(decoder).map(partial(_resize_field, kind))
    batches = dataset.to_tuple(kind.ending, "json").batched(BATCH)
    loader = DataLoader(batches, batch_size=None, num_workers=machine_cores(), persistent_workers=True)
    return lambda: sum(_count(images, kind) for images, _ in loader)


def _decode_reduced(kind: Kind, data: bytes) -> Any:
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", kind.size[::-1])
    return np.asarray(image)


def _resize_field(kind: Kind, sample: dict[str, Any]) -> dict[str, Any]:
    if sample[kind.ending].shape[:2] != kind.size:
        cv2.setNumThreads(0)
        sample[kind.ending] = cv2.resize(sample[kind.ending], kind.size[::-1], interpolation=cv2.INTER_AREA)
    return sample


def _count(images: Any, kind: Kind) -> int:
    if tuple(images.shape[1:]) != (*kind.size, 3):
        raise AssertionError(f"a reader delivered images of the shape {images.shape}")
    return len(images)
