"""A folder of images, to any depth, with what annotates them: scene files, masks or a metadata file."""

import re
from collections import Counter
from collections.abc import Sequence

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers import companions, imagefolder, sidecars
from pipelines.importers.annotated import convert_annotated, in_split
from pipelines.importers.base import Conversion
from pipelines.importers.layout import Album, below, common_folder, folder_split, parts, stem
from pipelines.importers.options import Options
from pipelines.importers.pictures import is_image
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
    images = [file for file in files if is_image(file.url)]
    beside, given = sidecars.members(images, files), _given_masks(options.masks, images)
    images = sorted(set(images).difference(given, *beside.values()))
    if not images:
        raise InputError(f"{source}: no images (PNG, JPEG, WebP, BMP, GIF or TIFF) are here")
    root = common_folder(images)
    images, found, maps = companions.separate(images, root)
    masks = companions.pair_masks(images, root, sorted(given) or found, storage.absolute(options.masks or root))
    if options.masks and not masks:
        raise InputError(f"{options.masks}: no mask here is named like an image below {root}")
    left_out = Counter({"maps of depth, flow and the like": len(maps)})
    left_out["masks without an image of their own"] = len({*given, *found}) - len(masks)
    tables = [file for file in files if parts(file.url)[-1] in imagefolder.METADATA]
    metadata = {file: rows for file in tables if (rows := imagefolder.read_metadata(file, options))}
    if options.label and not metadata and not any(storage.name(file.url) == companions.KUBRIC for file in files):
        raise InputError("--label has no meaning for a folder without a metadata file")
    if metadata or masks:
        conversion = _annotated(images, masks, metadata, files, options, left_out)
    else:
        chosen = in_split(images, [folder_split(below(image, root)) for image in images], options.split, left_out)
        conversion = sidecars.convert_members(chosen, root, beside, left_out)
    unread = sorted(set(files).difference(conversion.files, images, given, found, maps))
    if not metadata and not options.masks:
        _refuse_other_formats(unread, images)
    return conversion._replace(left_out=Counter(conversion.left_out) + Counter(map(_unread_kind, unread)))


def _annotated(
    images: list[storage.File],
    masks: dict[storage.File, MaskFile],
    metadata: dict[storage.File, list[imagefolder.Row]],
    files: list[storage.File],
    options: Options,
    left_out: Counter[str],
) -> Conversion:
    root = common_folder([*images, *metadata])
    if metadata:
        scenes = imagefolder.described(metadata, Album(root, root), options, left_out)
        left_out["images that no metadata file lists"] = len(set(images).difference(scene.image for scene in scenes))
    else:
        names = {image: below(image, root) for image in images}
        scenes = [Annotated(name, image.url, image, None, split=folder_split(name)) for image, name in names.items()]
    listed = sum(scene.image in masks for scene in scenes if scene.instances is not None)
    left_out["masks of images whose objects the metadata lists"] = listed
    scenes = [scene._replace(mask=masks.get(scene.image)) if scene.instances is None else scene for scene in scenes]
    scenes, clips = companions.with_kubric(scenes, {file.url: file for file in files}, options.label, left_out)
    return convert_annotated(scenes, [*metadata, *clips], left_out, options)


def _given_masks(folder: str | None, images: Sequence[storage.File]) -> set[storage.File]:
    """Where the images lie in the same folder, the masks are told by their names."""
    masks = set(find_files(folder, is_image)) if folder else set()
    return set(companions.separate(images, common_folder(images))[1]) if images and masks >= set(images) else masks


def _refuse_other_formats(unread: Sequence[storage.File], images: Sequence[storage.File]) -> None:
    stems = {stem(image.url) for image in images}
    for format, (ending, sign) in _SIGNS.items():
        suspects = [file for file in unread if file.size and file.url.lower().endswith(ending)]
        suspects = [file for file in suspects if ending == ".json" or stem(file.url) in stems]
        for file in suspects[:_SNIFFED_FILES]:
            if re.search(sign, storage.read(file.url, 0, min(file.size, _SNIFFED_BYTES)) + b"\n"):
                raise InputError(
                    f"{file.url}: these annotations would be ignored; use `lcm import {format}`, "
                    "or name the images alone, as in 'FOLDER/**/*.jpg'"
                )


def _unread_kind(file: storage.File) -> str:
    _, dot, ending = parts(file.url)[-1].rpartition(".")
    return f"files that were not read ({f'*.{ending:.12}' if dot else 'no ending'})"
