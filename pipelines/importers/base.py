"""What every importer takes and gives."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from lcm.errors import InputError
from pipelines import storage
from pipelines.shards.limits import Limits
from pipelines.shards.problems import Damage
from pipelines.shards.publish import Batch, Job, Sample
from pipelines.shards.records import flatten, parse_json, word

LIMITS = Limits()
MOST_ANNOTATION_BYTES = 2**31
"""Of one table or JSON file, which is read whole."""

_SHARD_SCENES, _SHARD_BYTES = 2500, 2**26


class Conversion(NamedTuple):
    files: Sequence[storage.File]
    """All that is read."""
    jobs: Iterable[Batch]
    scenes: int = 0
    left_out: Mapping[str, int] = {}
    """How many of each thing the source holds and the shards do not, such as `{"crowd regions": 3}`."""


def jobs_of[T](
    items: Iterable[T], make: Callable[[list[T]], Iterable[Sample]], weight: Callable[[T], int]
) -> Iterator[tuple[int, Job]]:
    """Cut scenes into shards by their number and their bytes, so that the cluster has no say."""
    group: list[T] = []
    total = 0
    for item in items:
        group.append(item)
        total += weight(item)
        if len(group) == _SHARD_SCENES or total >= _SHARD_BYTES:
            yield len(group), partial(make, group)
            group, total = [], 0
    if group:
        yield len(group), partial(make, group)


def make_object(fields: dict[str, Any], label: str | None) -> dict[str, Any]:
    """The field `label` is the label, and every other an attribute."""
    attributes = flatten({name: value for name, value in fields.items() if name != label}, LIMITS.max_attributes)
    text = word(fields.get(label)) if label else None
    return ({} if text is None else {"label": text}) | {"attributes": attributes}


def choose_field(wanted: str, fields: Iterable[str], flag: str, where: str) -> str:
    """The field that the user means, in whatever letter case."""
    names = sorted(fields)
    matches = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
    if len(matches) != 1:
        raise InputError(f"{where}: {flag} {wanted!r} is not one of {', '.join(names):.300}")
    return matches[0]


def read_whole(file: storage.File) -> bytes:
    if file.size > MOST_ANNOTATION_BYTES:
        raise InputError(f"{file.url}: over {MOST_ANNOTATION_BYTES >> 30} GB; split it, and import each part")
    return storage.read(file.url)


def read_text(file: storage.File) -> str:
    """UTF-8, with or without a byte-order mark."""
    try:
        return read_whole(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file.url}: this is not UTF-8 text; save it as UTF-8") from None


def read_json(file: storage.File) -> Any:
    with blaming(file.url):
        return parse_json(read_whole(file))


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Say where the input is damaged, or is not shaped as its format demands."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing") from None
    except Damage as error:
        raise InputError(f"{where}: {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise InputError(f"{where}: not laid out as this format is ({error})") from None
