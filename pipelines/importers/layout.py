"""How data sets lie in folders: their splits, and which image an annotation means."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.base import read_text
from pipelines.importers.pictures import is_image
from pipelines.shards.finding import find_files

_SPLIT = r"(?:train(?:val|ing)?|val(?:id|idation)?|test(?:ing|-dev)?|dev)\d*"
_ANNOTATION_FOLDERS = ("scenes", "annotations")
_IMAGE_FOLDERS = ("images", "jpegimages")
_FEW_NAMESAKES = 8
"""More images of one name, as the frames of many clips are, are looked up by their folders before they are compared."""
_LEVELS_UP = 3
"""From `panoptic/`, `labels/train/` or `yolo/labels/train/` to the folder that holds `images/`."""


def parts(path: str) -> list[str]:
    """The names along a path, as Windows and macOS compare them."""
    return [part for part in re.split(r"[\\/]", unicodedata.normalize("NFC", path).casefold()) if part not in ("", ".")]


def stem(path: str) -> str:
    """The last of `parts`, without its ending."""
    name = parts(path)[-1]
    return name.rpartition(".")[0] or name


def below(file: storage.File, folder: str) -> str:
    return file.url.removeprefix(folder).lstrip("/")


def common_folder(files: Iterable[storage.File]) -> str:
    return "/".join(_shared([file.url.split("/")[:-1] for file in files])) or "/"


def folder_split(path: str) -> str:
    """The innermost folder of a path that is named as a split, such as `train` or `val2017`."""
    return next((part for part in parts(path)[-2::-1] if re.fullmatch(_SPLIT, part)), "")


def name_split(path: str) -> str:
    """The split in a file's own name, as in `instances_val2017.json`."""
    return next(iter(re.findall(rf"(?<![a-z]){_SPLIT}(?![a-z])", stem(path))[::-1]), "")


def is_split_list(file: storage.File) -> bool:
    return bool(re.fullmatch(rf"{_SPLIT}\.txt", parts(file.url)[-1]))


def listed_splits(lists: Sequence[storage.File]) -> dict[str, str]:
    """The split of each image's stem, from files such as `train.txt`. Of two that list it, the shorter counts."""
    named = [
        (stem(file.url), [line.strip() for line in read_text(file).splitlines() if parts(line.strip())])
        for file in lists
    ]
    named.sort(key=lambda pair: (pair[0].startswith("trainval"), len(pair[1])), reverse=True)
    return {stem(line) if is_image(line) else parts(line)[-1]: split for split, lines in named for line in lines}


class Album:
    """The images below the folder given. Without one, those of the data set that the annotations belong to: below
    its folder, or else in the nearest `images/` beside it. `skipped` are folders of masks."""

    def __init__(self, annotations: str, given: str | None, skipped: Iterable[str] = ()) -> None:
        self._remedy = "" if given else "; give its folder with --images"
        folder = storage.parent(annotations) if storage.stat(annotations) else storage.absolute(annotations)
        if storage.name(folder).lower() in _ANNOTATION_FOLDERS:
            folder = storage.parent(folder)
        self.folder = storage.absolute(given) if given else folder
        masks = tuple(f"{storage.absolute(url)}/" for url in skipped)
        self.files = [file for file in find_files(self.folder, is_image) if not file.url.startswith(masks)]
        if not self.files and not given and (beside := _images_beside(folder)):
            self.folder, self.files = beside, find_files(beside, is_image)
        self._by_stem: dict[str, list[storage.File]] = defaultdict(list)
        self._by_folder: dict[tuple[str, str], list[storage.File]] = defaultdict(list)
        for file in self.files:
            self._by_stem[key := stem(file.url)].append(file)
            for name in set(parts(below(file, self.folder))[:-1]):
                self._by_folder[key, name].append(file)

    def match(self, name: str, annotations: str) -> list[storage.File]:
        """The images that `name` may mean, whatever its ending. Of several, those with that ending, on the path
        given, in folders named like the annotations', in one that their name mentions, in `images/`, and in that
        letter case."""
        path, origin = parts(name) or [""], parts(annotations)
        found = self._by_stem.get(key := stem(name) if is_image(name) else path[-1], [])
        if len(found) > _FEW_NAMESAKES:
            narrower = (self._by_folder.get((key, folder)) for folder in path[:-1] or origin[:-1])
            found = min(filter(None, narrower), key=len, default=found)

        def fit(file: storage.File) -> tuple[int, ...]:
            *folders, own = parts(file.url)
            return (
                own == path[-1],
                len(_shared([folders[::-1], path[-2::-1]])),
                (Counter(folders) & Counter(origin[:-1])).total(),
                len(_shared([folders[::-1], origin[-2::-1]])),
                folders[-1] in origin[-1] if folders else False,
                any(folder in _IMAGE_FOLDERS for folder in parts(below(file, self.folder))),
                storage.name(file.url).startswith(name.rpartition("/")[2]),
            )

        best = max(map(fit, found)) if len(found) > 1 else None
        return [file for file in found if best is None or fit(file) == best]

    def find(self, name: str, annotations: str) -> storage.File:
        found = self.match(name, annotations)
        if len(found) != 1:
            trouble = f"is both {found[0].url} and {found[1].url}" if found else f"is nowhere below {self.folder}"
            raise InputError(f"{annotations}: the image {name!r} {trouble}{self._remedy}")
        return found[0]

    def named_like(self, annotation: storage.File) -> storage.File | None:
        """The image that has an annotation file's own name, unless it lies in another split."""
        name = storage.name(annotation.url).rpartition(".")[0]
        if not self.match(name, annotation.url):
            return None
        image = self.find(name, annotation.url)
        root = common_folder([annotation, image])
        splits = {folder_split(below(file, root))[:3] for file in (annotation, image)}
        return image if len(splits - {""}) < 2 else None

    def others(self, used: Iterable[storage.File]) -> list[storage.File]:
        taken = set(used)
        return [file for file in self.files if file not in taken]


def _shared(paths: Sequence[Sequence[str]]) -> list[str]:
    """The names that all paths begin with."""
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))]


def _images_beside(folder: str) -> str | None:
    for _ in range(_LEVELS_UP):
        folder = storage.parent(folder)
        if folder.endswith(("/", ":")):  # Above the bucket, or the root of the disk.
            break
        with suppress(InputError):  # A folder above the data set need not be readable.
            for name in storage.children(folder):
                if name.lower() in _IMAGE_FOLDERS:
                    return storage.join(folder, name)
    return None
