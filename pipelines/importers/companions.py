"""Images that are no scenes but belong to one: its mask, and maps of its depth, flow and the like."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pipelines import storage
from pipelines.importers.base import blaming, read_json
from pipelines.importers.fields import Fields
from pipelines.importers.layout import below, parts, stem
from pipelines.importers.regions import Annotated
from pipelines.importers.segments import MaskFile, read_ids

KUBRIC = "metadata.json"

_IMAGE = re.compile(r"(jpeg|png)?(images?|imgs?)|rgba?|colou?r|frames?|jpe?g|png|forward|backward|object")
"""Words that may differ between an image and its companions, and do not make a file a companion."""
_MASK = re.compile(r"masks?|segs?|segmentations?|instances?")
_OTHER_MAP = re.compile(r"depths?|disparity|normals?|flows?|coordinates|labels?|annotations?|gt")
_SAMPLED_MASKS = 32
"""If none of so many masks has two values besides the background, the masks are binary."""


def separate(
    images: Sequence[storage.File], root: str
) -> tuple[list[storage.File], list[storage.File], list[storage.File]]:
    """Scenes, masks and other maps. A file is a companion only if, but for words such as `mask` or `depth`, its path is
    another image's: `segmentation_07.png` beside `rgba_07.png`, or `masks/a.png` beside `images/a.jpg`."""
    marks = {file: [word for part in _words(below(file, root)) for word in part if _marks_map(word)] for file in images}
    plain = {_identity(below(file, root)) for file in images if not marks[file]}
    kinds: tuple[list[storage.File], list[storage.File], list[storage.File]] = [], [], []
    scenes, masks, maps = kinds
    for file in images:
        companion = marks[file] and _identity(below(file, root)) in plain
        (scenes if not companion else masks if any(map(_MASK.fullmatch, marks[file])) else maps).append(file)
    return kinds


def pair_masks(
    images: Sequence[storage.File], root: str, masks: Sequence[storage.File], mask_root: str
) -> dict[storage.File, MaskFile]:
    """Each image's mask: the one with its path, or failing that with the same end of it, where that is unambiguous."""
    identities: list[Callable[[str], Any]] = [
        lambda path: (*parts(path)[:-1], stem(path)),
        _identity,
        lambda path: _identity(path)[-2:],
        lambda path: _identity(path)[-1:],
    ]
    paired: dict[storage.File, storage.File] = {}
    for identity in identities:
        taken = set(paired.values())
        of_masks = _unique(masks, mask_root, identity)
        for key, image in _unique(images, root, identity).items():
            if key in of_masks and of_masks[key] not in taken:
                paired.setdefault(image, of_masks[key])
    sample = list(paired.values())[:: len(paired) // _SAMPLED_MASKS + 1]
    binary = all(np.count_nonzero(np.unique(read_ids(MaskFile(file)))) < 2 for file in sample)
    return {image: MaskFile(mask, "components" if binary else "values") for image, mask in paired.items()}


def with_kubric(
    scenes: Sequence[Annotated], files: Mapping[str, storage.File], label: str | None, left_out: Counter[str]
) -> tuple[list[Annotated], list[storage.File]]:
    """Kubric writes a clip's frames to a folder, with `metadata.json`, whose `instances[i]` has the id i + 1 in every
    mask. Gives the scenes with those objects, and the files read."""
    fields = Fields(label, ["asset_id"])
    clips: dict[storage.File, dict[int, dict[str, Any]]] = {}
    result = []
    for scene in scenes:
        folder = storage.parent(scene.image.url)
        file = files.get(storage.join(folder, KUBRIC)) if scene.mask else None
        if file and file not in clips:
            with blaming(file.url):
                clips[file] = dict(enumerate(_kubric_objects(read_json(file), fields, left_out), 1))
        if file and scene.mask and clips[file]:
            times = re.findall(r"\d+", stem(scene.name))
            clip = {"group": scene.name.rpartition("/")[0] or storage.name(folder)} | (
                {"time": int(times[-1])} if times else {}
            )
            scene = scene._replace(mask=MaskFile(scene.mask.file), items=clips[file], fields={**scene.fields, **clip})
        result.append(scene)
    used = [file for file, items in clips.items() if items]
    left_out += fields.left_out(used[0].url) if used else Counter()
    return result, used


def _kubric_objects(content: Any, fields: Fields, left_out: Counter[str]) -> Iterable[dict[str, Any]]:
    for track, instance in enumerate(content.get("instances", ()) if isinstance(content, dict) else (), 1):
        single = {name: value for name, value in instance.items() if not isinstance(value, list | dict)}
        left_out["lists in metadata.json, such as an object's positions"] += len(instance) - len(single)
        category = single.pop("category" if "category" in single else "shape", None)
        yield fields.item(category, single | {"track_id": track})


def _words(path: str) -> list[list[str]]:
    return [re.findall(r"[^\W\d_]+|\d+", part) for part in (*parts(path)[:-1], stem(path))]


def _marks_map(word: str) -> bool:
    return bool(_MASK.fullmatch(word) or _OTHER_MAP.fullmatch(word))


def _identity(path: str) -> tuple[str, ...]:
    """A path without the words that only tell a file's role."""
    kept = (
        " ".join(word for word in part if not _marks_map(word) and not _IMAGE.fullmatch(word)) for part in _words(path)
    )
    return tuple(filter(None, kept))


def _unique(files: Sequence[storage.File], root: str, identity: Callable[[str], Any]) -> dict[Any, storage.File]:
    found = defaultdict(list)
    for file in files:
        found[identity(below(file, root))].append(file)
    return {key: same[0] for key, same in found.items() if len(same) == 1}
