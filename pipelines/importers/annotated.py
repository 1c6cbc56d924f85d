"""From annotated images, of whatever format, to the scenes of shards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lcm.data.frames.cells import as_categories
from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.base import Conversion, blaming, jobs_of
from pipelines.importers.layout import below, common_folder
from pipelines.importers.options import Options
from pipelines.importers.orientation import drawn_upright
from pipelines.importers.pictures import READERS, image_keys, load_images, read_header
from pipelines.importers.regions import Annotated, Frame, check_count, frame_of, place
from pipelines.shards.images import encode_png
from pipelines.shards.publish import Sample


class _Scene(NamedTuple):
    key: str
    annotated: Annotated
    frame: Frame


def convert_annotated(
    scenes: Sequence[Annotated], read: Sequence[storage.File], left_out: Counter[str], options: Options
) -> Conversion:
    """`read` are the annotation files. With several splits, each has shards of its own, named after it."""
    scenes = _once_each(scenes, left_out)
    scenes = in_split(scenes, [scene.split for scene in scenes], options.split, left_out)
    with ThreadPoolExecutor(READERS) as pool:
        headers = list(pool.map(read_header, [scene.image for scene in scenes]))
    upright = [options.frame == "upright"] * len(scenes) if options.frame else drawn_upright(scenes, headers)
    placed = []
    for key, scene, header, choice in zip(_keys(scenes), scenes, headers, upright, strict=True):
        with blaming(scene.where):
            frame = frame_of(scene, header, choice)
            placed.append(_Scene(key, _on_image(scene, frame, left_out), frame))
    segmented = any(scene.mask or any(each.segmentation for each in scene.instances or ()) for scene in scenes)
    several = len({scene.split for scene in scenes}) > 1
    jobs = (
        (count, job, split if several else "")
        for split, members in groupby(placed, lambda scene: scene.annotated.split)
        for count, job in jobs_of(members, partial(_samples, segmented), lambda scene: scene.annotated.image.size)
    )
    files = [*read, *(scene.image for scene in scenes), *(scene.mask.file for scene in scenes if scene.mask)]
    return Conversion(files, jobs, len(scenes), left_out)


def spelled_alike(scenes: list[Annotated]) -> list[Annotated]:
    """For formats in which a label is typed anew for each object: `Cat` and `cat` become one, as in a table."""
    items = [each.item for scene in scenes for each in scene.instances or () if "label" in each.item]
    labels = as_categories(pa.array([item["label"] for item in items], pa.string()))
    for item, label in zip(items, labels.to_pylist(), strict=True):
        item["label"] = label
    return scenes


def _once_each(scenes: Sequence[Annotated], left_out: Counter[str]) -> list[Annotated]:
    """An image may be listed again, as by `trainval` after `train`, but only with the same objects."""
    first: dict[str, Annotated] = {}
    for scene in scenes:
        known = first.setdefault(scene.image.url, scene)
        if known is not scene:
            if [each[:2] for each in known.instances or ()] != [each[:2] for each in scene.instances or ()]:
                raise InputError(f"{scene.where}: this image has other objects in {known.where}; import one at a time")
            left_out["repeated entries of an image"] += 1
    return sorted(first.values(), key=lambda scene: (scene.split, scene.image.url))


def in_split[T](scenes: list[T], splits: Sequence[str], wanted: str | None, left_out: Counter[str]) -> list[T]:
    """The scenes that `--split` asks for, given the split of each."""
    if wanted is None:
        return scenes
    chosen = [scene for scene, split in zip(scenes, splits, strict=True) if split == wanted.casefold()]
    if not chosen:
        raise InputError(f"--split {wanted}: the data set has {', '.join(sorted(set(splits) - {''})) or 'no splits'}")
    left_out["images of other splits"] += len(scenes) - len(chosen)
    return chosen


def _keys(scenes: Sequence[Annotated]) -> list[str]:
    """The images' names, or their paths where the names repeat."""
    names = [scene.name for scene in scenes]
    if len({name.rpartition(".")[0] for name in names}) < len(names):
        root = common_folder(scene.image for scene in scenes)
        names = [below(scene.image, root) for scene in scenes]
    return image_keys(names)


def _on_image(scene: Annotated, frame: Frame, left_out: Counter[str]) -> Annotated:
    if scene.instances is None:
        return scene
    kept = [each for each in scene.instances if each.box is None or frame.clip(each.box)]
    left_out["objects whose box is empty or off the image"] += len(scene.instances) - len(kept)
    check_count(len(kept))
    return scene._replace(instances=kept)


def _samples(segmented: bool, scenes: list[_Scene]) -> Iterator[Sample]:
    """The truth has a mask only where every object has one."""
    images = load_images([scene.annotated.image for scene in scenes])
    for (key, scene, frame), (image, ending) in zip(scenes, images, strict=True):
        if scene.instances is None and scene.mask is None:
            yield Sample(key, dict(scene.fields), image, ending)
            continue
        with blaming(scene.where):
            objects, ids = place(scene, frame)
        if segmented and not objects and ids is None:
            ids = frame.turn_mask(np.zeros(frame.size, np.uint8))
        given = None if ids is None else encode_png(ids)
        whole = all(each.segmentation for each in scene.instances or ())
        yield Sample(key, {"objects": objects, **scene.fields}, image, ending, given if whole else None, None, given)
