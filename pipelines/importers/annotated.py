"""Scenes that a JSON file describes and whose images are files, as in CLEVR and COCO."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pipelines import storage
from pipelines.importers.base import Conversion, blaming, jobs_of
from pipelines.importers.pictures import load_images
from pipelines.importers.segments import paint
from pipelines.shards.images import Size, encode_png
from pipelines.shards.publish import Sample


class Described(NamedTuple):
    key: str
    where: str
    truth: dict[str, Any]
    image: storage.File | None
    segmentations: Sequence[Any] = ()
    size: Size | None = None
    """Of the mask; None if the scene has none."""


def convert_described(scenes: Sequence[Described], annotations: Sequence[storage.File]) -> Conversion:
    files = [*annotations, *(scene.image for scene in scenes if scene.image)]
    return Conversion(
        files, jobs_of(scenes, _samples, lambda scene: scene.image.size if scene.image else 0), len(scenes)
    )


def _samples(scenes: list[Described]) -> Iterator[Sample]:
    for scene, (image, ending) in zip(scenes, load_images([scene.image for scene in scenes]), strict=True):
        with blaming(scene.where):
            mask = encode_png(paint(scene.segmentations, scene.size)) if scene.size else None
        yield Sample(scene.key, scene.truth, image, ending, mask)
