"""A folder of images, to any depth, with what annotates them: scene files, masks or a metadata file."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers import companions, imagefolder, sidecars
from pipelines.importers.annotated import convert_annotated, in_split
from pipelines.importers.base import Conversion, jobs_of
from pipelines.importers.layout import Album, below, common_folder, folder_split, parts, stem
from pipelines.importers.options import Options
from pipelines.importers.pictures import READERS, image_keys, is_image
from pipelines.importers.regions import Annotated
from pipelines.importers.segments import MaskFile
from pipelines.shards.finding import find_files

_SIGNS = {
    "voc": (".xml", rb"(?i)<annotation[\s>]"),
    "yolo": (".txt", rb"\A\W*\d+([ \t]+[\d.,e-]+){4,}\s"),
    "coco": (".json", rb'"(category_id|coco_url|licenses|supercategory)"\s*:|"images"\s*:\s*\[\s*\{'),
    "clevr": (".json", rb'"image_filename"\s*:'),
}
"""By format, the ending of its annotation files and what the start of one holds."""
_SNIFFED_FILES, _SNIFFED_BYTES = 16, 2**16


def convert(source: str, options: Options) -> Conversion:
    files = find_files(source, lambda name: True)
    by_url = {file.url.lower(): file for file in files}
    images = [file for file in files if is_image(file.url)]
    members = {member for image in images for member in sidecars.beside(image, by_url)}
    given = _given_masks(options.masks, images)
    images = [file for file in images if file not in members and file not in given]
    if not images:
        raise InputError(f"{source}: no images (PNG, JPEG, WebP, BMP, GIF or TIFF) are here")
    root = common_folder(images)
    images, found, maps = companions.separate(images, root)
    masks = companions.pair_masks(images, root, sorted(given) or found, common_folder(given) if given else root)
    if options.masks and not masks:
        raise InputError(f"{options.masks}: no mask here is named like an image below {root}")
    left_out = Counter(
        {
            "maps of depth, flow and the like": len(maps),
            "masks without an image of their own": len({*given, *found}) - len(masks),
        }
    )
    unread = set(files).difference(images, given, found, maps)
    metadata = {
        file: rows
        for file in files
        if parts(file.url)[-1] in imagefolder.METADATA and (rows := imagefolder.read_metadata(file, options))
    }
    if not metadata and not masks:
        return _plain(images, by_url, unread, options, left_out)
    root = common_folder([*images, *metadata])
    scenes = [
        Annotated(name := below(image, root), image.url, image, None, split=folder_split(name)) for image in images
    ]
    if metadata:
        scenes = imagefolder.described(metadata, Album(root, root), options, left_out)
        left_out["images that no metadata file lists"] = len(set(images).difference(scene.image for scene in scenes))
    scenes = [_with_mask(scene, masks.get(scene.image), left_out) for scene in scenes]
    scenes, clips = companions.with_kubric(scenes, {file.url: file for file in files}, options.label, left_out)
    if not metadata and not clips:
        _refuse_label(options)
    return convert_annotated(
        scenes, [*metadata, *clips], left_out + _count(unread.difference(metadata, clips)), options
    )


def _given_masks(folder: str | None, images: Sequence[storage.File]) -> set[storage.File]:
    """Where the images lie in the same folder, the masks are told by their names."""
    masks = set(find_files(folder, is_image)) if folder else set()
    return set(companions.separate(images, common_folder(images))[1]) if images and masks >= set(images) else masks


def _with_mask(scene: Annotated, mask: MaskFile | None, left_out: Counter[str]) -> Annotated:
    left_out["masks of images whose objects the metadata lists"] += mask is not None and scene.instances is not None
    return scene._replace(mask=mask) if scene.instances is None else scene


def _plain(
    images: list[storage.File],
    by_url: dict[str, storage.File],
    unread: set[storage.File],
    options: Options,
    left_out: Counter[str],
) -> Conversion:
    _refuse_label(options)
    root = common_folder(images)
    keys = image_keys([below(image, root) for image in images])
    scenes = [
        sidecars.Scene(key, image, *sidecars.beside(image, by_url)) for key, image in zip(keys, images, strict=True)
    ]
    used = [
        file
        for scene in scenes
        for file in (scene.image, scene.record, scene.truth, scene.mask, scene.instances)
        if file
    ]
    unread.difference_update(used)
    records = [file for scene in scenes for file in (scene.record, scene.truth) if file]
    with ThreadPoolExecutor(READERS) as pool:
        unread.update(filter(None, pool.map(lambda file: None if sidecars.read_scene(file) else file, records)))
    _refuse_other_formats(sorted(unread), images)
    scenes = in_split(scenes, [folder_split(below(image, root)) for image in images], options.split, left_out)
    return Conversion(
        used, jobs_of(scenes, sidecars.samples, lambda scene: scene.image.size), len(scenes), left_out + _count(unread)
    )


def _refuse_label(options: Options) -> None:
    if options.label:
        raise InputError("--label has no meaning for a folder without a metadata file")


def _refuse_other_formats(unread: Sequence[storage.File], images: Sequence[storage.File]) -> None:
    stems = {stem(image.url) for image in images}
    for format, (ending, sign) in _SIGNS.items():
        suspects = [
            file
            for file in unread
            if file.url.lower().endswith(ending) and file.size and (ending == ".json" or stem(file.url) in stems)
        ]
        for file in suspects[:_SNIFFED_FILES]:
            if re.search(sign, storage.read(file.url, 0, min(file.size, _SNIFFED_BYTES)) + b"\n"):
                raise InputError(
                    f"{file.url}: these annotations would be ignored; use `lcm import {format}`, "
                    "or name the images alone, as in 'FOLDER/**/*.jpg'"
                )


def _count(unread: set[storage.File]) -> Counter[str]:
    endings = (name.rpartition(".")[2][:12] if "." in (name := parts(file.url)[-1]) else "" for file in sorted(unread))
    return Counter(f"files that were not read ({'*.' + ending if ending else 'no ending'})" for ending in endings)
