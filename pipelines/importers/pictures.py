"""Finding the image files that annotations name, and checking them on their way into a shard."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.base import LIMITS, blaming, make_key
from pipelines.shards.finding import find_files
from pipelines.shards.images import decode_image, encode_png
from pipelines.shards.reader import IMAGE_TYPES

_ENDINGS = tuple(f".{kind}" for kind in (*IMAGE_TYPES, "bmp", "gif", "tif", "tiff"))
_ANNOTATION_FOLDERS = ("scenes", "annotations")


def is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def image_keys(names: Sequence[str]) -> list[str]:
    """Names without their endings, unless `a.png` and `a.jpg` would then be one scene."""
    stems = [make_key(name.rpartition(".")[0] if is_image(name) else name) for name in names]
    return stems if len(set(stems)) == len(stems) else [make_key(name) for name in names]


class Album:
    """The images below the folder given, or else below the data set that an annotation file belongs to."""

    def __init__(self, annotations: str, given: str | None) -> None:
        folder = storage.parent(annotations) if storage.stat(annotations) else storage.absolute(annotations)
        if storage.name(folder).lower() in _ANNOTATION_FOLDERS:
            folder = storage.parent(folder)
        self.folder = given or folder
        self._by_name: dict[str, list[storage.File]] = defaultdict(list)
        for file in find_files(self.folder, is_image):
            self._by_name[_base(file.url)].append(file)

    def has(self, name: str) -> bool:
        return _base(name) in self._by_name

    def find(self, name: str, annotations: str) -> storage.File:
        """Of several with the name, the one on the path given, or else in the folder that the annotations mention."""
        found = self._by_name.get(_base(name), [])
        for fits in (
            lambda url: url.endswith("/" + name.replace("\\", "/").removeprefix("./")),
            lambda url: storage.name(storage.parent(url)) in storage.name(annotations),
            lambda url: storage.parent(url) == storage.parent(annotations),
        ):
            found = [file for file in found if fits(file.url)] or found if len(found) > 1 else found
        if len(found) != 1:
            trouble = f"is both {found[0].url} and {found[1].url}" if found else f"is nowhere below {self.folder}"
            raise InputError(f"{annotations}: the image {name!r} {trouble}; give its folder with --images")
        return found[0]


def load_images(files: Sequence[storage.File | None]) -> Iterator[tuple[bytes | None, str]]:
    """Each file's bytes and type. A type that shards do not hold becomes PNG."""
    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(lambda file: _load(file) if file else (None, ""), files)


def _load(file: storage.File) -> tuple[bytes, str]:
    if file.size > LIMITS.member_bytes:
        raise InputError(f"{file.url}: the image is over {LIMITS.max_member_mb:g} MB")
    data, ending = storage.read(file.url), file.url.rpartition(".")[2].lower()
    with blaming(file.url):
        picture = decode_image(data, (8, 8) if ending in IMAGE_TYPES else None, LIMITS.max_pixels)
    return (data, ending) if ending in IMAGE_TYPES else (encode_png(picture.pixels), "png")


def _base(name: str) -> str:
    return make_key(name.replace("\\", "/").rpartition("/")[2]).casefold()
