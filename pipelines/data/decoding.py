"""From a shard to chunks. This runs in Ray Data's tasks, and imports no torch."""

from __future__ import annotations

import gc
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lcm.data.splits import Part, Places, Split, group_identities, identities, rows_of
from lcm.errors import InputError
from lcm.perception.regions.measurement import FIELDS
from pipelines import storage
from pipelines.data.chunk import Chunk, Clash, Truth, to_column, to_columns
from pipelines.data.settings import DataSettings
from pipelines.shards.images import Size, decode_image, decode_mask, encode_ids
from pipelines.shards.listing import Shard
from pipelines.shards.problems import Damage, Problem
from pipelines.shards.reader import Entry, Reader, Role
from pipelines.shards.records import Record, decode_record, decode_truth, parse_json
from pipelines.shards.regions import measure_scene
from pipelines.shards.tar import Archive

_CHUNK_BYTES = 2**24
_SCENE_BYTES = 2**11  # What a parsed scene takes besides its pixels and its JSON.
_SMALLEST_SLICE = 2**23
_MOST_SLICES = 8  # Every slice reads all the headers, and downloads or inflates the whole shard to do so.
_PEEKED_MEMBERS = 32
_SLIGHT_BYTES, _SLIGHT_PICTURED_BYTES = 2**27, 2**23
_SHARD_STRIDE = 2**32  # Between the positions of the first scenes of two shards.
_UNLISTED = Record(False, [], [], {})


@dataclass(frozen=True)
class Reading:
    """What to decode. With an `image_size` or `regions` every scene needs an image, and otherwise its objects listed.

    With `regions`, boxes and given masks are measured and no image is kept. With `instances` they are kept as masks.
    """

    settings: DataSettings
    image_size: Size | None
    records: bool = True
    truth: bool = False
    part: Part | None = None
    split: Split = Split()  # noqa: RUF009
    known: frozenset[str] = frozenset()
    """The names of a trained model's attributes."""
    regions: bool = False
    instances: bool = False
    pixels: bool = True
    """Whether images are kept once they are decoded."""

    @property
    def pictured(self) -> bool:
        return self.regions or self.image_size is not None


class Piece(NamedTuple):
    """Slice `number` of a shard cut into `slices`, or else exactly the given `spans`.

    `rank` is the shard's place in the data set.
    """

    shard: Shard
    rank: int
    number: int = 0
    slices: int = 1
    spans: tuple[range, ...] | None = None

    @property
    def size(self) -> int:
        return self.shard.size // self.slices


def cut_into_pieces(shards: Sequence[Shard], tasks: int) -> list[Piece]:
    """A shard that is more than one task's fair share is sliced."""
    share = max(sum(shard.size for shard in shards) / tasks, _SMALLEST_SLICE)
    slices = [min(max(round(shard.size / share), 1), _MOST_SLICES) for shard in shards]
    return [Piece(shards[rank], rank, at, count) for rank, count in enumerate(slices) for at in range(count)]


def is_slight(shards: Sequence[Shard], pictured: bool) -> bool:
    """Whether one core is done before tasks could start: about a thousand images, or some ten thousand records."""
    return sum(shard.size for shard in shards) <= (_SLIGHT_PICTURED_BYTES if pictured else _SLIGHT_BYTES)


def peek(shard: Shard, settings: DataSettings) -> tuple[Counter[Size], bool]:
    """The sizes of the first few images, and whether any has regions. Damage is left for the real pass to report."""
    sizes, regional = Counter[Size](), False
    with suppress(Damage), Archive(shard.url, shard.size) as archive:
        reader = Reader(archive, settings, ("image", "record"), _PEEKED_MEMBERS)
        for entry in reader.entries[:5]:
            if picture := reader.decode(entry, "image", lambda data: decode_image(data, (8, 8), settings.max_pixels)):
                sizes[picture.original] += 1
                with suppress(Damage):
                    record = reader.decode(entry, "record", partial(decode_record, limits=settings))
                    regional |= _has_regions(entry, record or _UNLISTED)
    return sizes, regional


def read_images(shard: str, keys: Sequence[str], settings: DataSettings) -> list[NDArray[np.uint8]]:
    """The upright images of some scenes that were read before, at their stored sizes."""
    file, as_image = storage.stat(shard), partial(decode_image, size=None, max_pixels=settings.max_pixels)
    with Archive(shard, file.size if file else 0) as archive:
        reader = Reader(archive, settings)
        entries = {entry.key: entry for entry in reader.entries}
        return [picture.pixels for key in keys if (picture := reader.decode(entries[key], "image", as_image))]


def read_piece(reading: Reading, piece: Piece) -> Iterator[Chunk | Problem]:
    """One chunk or more. A `Problem` ends the piece."""
    shard = piece.shard
    read: dict[Role, bool] = {"image": reading.pictured, "record": reading.records}
    roles = tuple(role for role in read if read[role])
    try:
        with Archive(shard.url, shard.size) as archive:
            with _uncollected():
                reader = Reader(archive, reading.settings, () if reading.settings.skip_bad else roles)
            _check_unchanged(shard, len(reader.entries))
            for span in _spans(reader.entries, piece, reading) if piece.spans is None else piece.spans:
                with _uncollected():
                    chunk = _decode(reader, piece, span, reading)
                if piece.number == span.start == 0:
                    chunk.ignored += reader.ignored
                chunk.checksum = None if storage.is_local(shard.url) else archive.checksum
                yield chunk
    except Damage as damage:
        yield Problem(shard=shard.url, key=None, cause=str(damage))
    except InputError as error:
        yield Problem(shard=shard.url, key=None, cause=str(error).removeprefix(f"{shard.url}: "))


def undamaged(chunk: Chunk | Problem) -> Chunk:
    if isinstance(chunk, Problem):
        raise InputError(str(chunk))
    return chunk


@contextmanager
def _uncollected() -> Iterator[None]:
    """Parsing makes many small objects and no cycles. Searching them for cycles would take a seventh of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _check_unchanged(shard: Shard, scenes: int) -> None:
    now = storage.stat(shard.url)
    if now is None or now.size != shard.size or (now.stamp != shard.stamp and not storage.is_local(shard.url)):
        raise Damage("the shard changed after the job had listed it")
    if shard.scenes not in (None, scenes):
        raise Damage(f"the shard holds {scenes:,} scenes, but its manifest promises {shard.scenes:,}")


def _spans(entries: Sequence[Entry], piece: Piece, reading: Reading) -> Iterator[range]:
    first, last = (len(entries) * at // piece.slices for at in (piece.number, piece.number + 1))
    fixed, weight = _SCENE_BYTES + 3 * math.prod(reading.image_size or (0,)), 0
    masks = reading.pictured and (reading.truth or reading.instances)
    most_scenes = 256 if masks else last  # Masks come at their stored size.
    for at in range(first, last):
        if weight >= _CHUNK_BYTES or at - first == most_scenes:
            yield range(first, at)
            first, weight = at, 0
        record = entries[at].members.get("record")
        weight += fixed + (2 * record.size if record else 0)
    yield range(first, last)


def _decode(reader: Reader, piece: Piece, span: range, reading: Reading) -> Chunk:
    settings, size, shard = reading.settings, reading.image_size, piece.shard.url
    entries, first = reader.entries[span.start : span.stop], piece.rank * _SHARD_STRIDE + span.start
    group_alone = partial(_group_alone, reader, settings)
    positions = list(range(first, first + len(entries)))
    if reading.part:
        names = [entry.key for entry in entries]
        if reading.split.grouped:
            places = _places(names, list(map(group_alone, entries)), positions)
            rows = reading.split.rows(reading.part, places)
        else:
            rows = rows_of(reading.part, identities(names))
        entries, positions = [entries[at] for at in rows], [positions[at] for at in rows]
    images = np.empty((len(entries), *size, 3), np.uint8) if size and reading.pixels else None
    as_record = partial(decode_record, limits=settings, known=reading.known)
    as_image = partial(decode_image, size=size, max_pixels=settings.max_pixels)
    keys: list[str] = []
    records, sizes, truths, problems, kept = [], [], [], [], []
    regions, instances, regional = [np.empty((0, FIELDS))], [], 0
    ignored: Counter[str] = Counter()
    for entry, position in zip(entries, positions, strict=True):
        try:
            if _is_stray(reader, entry):
                ignored["json"] += 1
                continue
            record = reader.decode(entry, "record", as_record) if reading.records else group_alone(entry)
            picture = reader.decode(entry, "image", as_image) if reading.pictured else None
            if reading.pictured and not picture:
                raise Damage("it has no image, and this supervision mode needs one")
            if not picture and not (record and (record.listed or record.scene)):
                raise Damage("it has no JSON with `objects`, which the supervision mode `attributes` needs")
            if picture and reading.regions:
                ids = reader.decode(entry, "instances", partial(decode_mask, max_pixels=settings.max_pixels))
                measured = measure_scene(picture.pixels, record or _UNLISTED, ids, settings)
                record = measured.record
            if reading.truth:
                truths.append(_truth(reader, entry, reading))
        except Damage as damage:
            problems.append(Problem(shard=shard, key=entry.key, cause=str(damage)))
            continue
        if picture and images is not None:
            images[len(keys)] = picture.pixels
        if reading.regions:
            regions.append(measured.regions)
            instances += [encode_ids(measured.instances)] if reading.instances else []
        regional += _has_regions(entry, record or _UNLISTED)
        keys.append(entry.key)
        kept.append(position)
        records.append(record or _UNLISTED)
        sizes.append(picture.original if picture else None)
    chunk = _gather(shard, span, keys, records, _places(keys, records, kept), reading)
    chunk.images = None if images is None else images[: len(keys)]
    chunk.sizes, chunk.problems, chunk.ignored = sizes, problems, ignored
    chunk.regional, chunk.regions = regional, np.concatenate(regions) if reading.regions else None
    chunk.instances = instances if reading.instances else None
    chunk.truth = truths if reading.truth else None
    chunk.pictured = sum("image" in entry.members for entry in entries)
    return chunk


def _has_regions(entry: Entry, record: Record) -> bool:
    return any(record.boxes) or ("instances" in entry.members and (bool(record.labels) or not record.listed))


def _group_alone(reader: Reader, settings: DataSettings, entry: Entry) -> Record:
    """A record with only the scene's group and time. One that cannot be read has neither."""
    with suppress(Damage):
        if record := reader.decode(entry, "record", partial(decode_record, limits=settings)):
            return _UNLISTED._replace(group=record.group, time=record.time)
    return _UNLISTED


def _places(keys: list[str], records: list[Record], positions: list[int]) -> Places:
    groups, times = group_identities(record.group for record in records), [record.time for record in records]
    return Places(identities(keys), groups, np.array(times, np.float64), np.array(positions, np.int64))


def _is_stray(reader: Reader, entry: Entry) -> bool:
    """A lone JSON file such as `metadata.json`, with no number in its name and no objects, is not a scene."""
    if "image" in entry.members or any(map(str.isdigit, entry.key.rpartition("/")[2])):
        return False
    content = reader.decode(entry, "record", parse_json)
    return not isinstance(content, dict) or not content.keys() & {"objects", "scene"}


def _truth(reader: Reader, entry: Entry, reading: Reading) -> Truth:
    as_mask = partial(decode_mask, max_pixels=reading.settings.max_pixels)
    return Truth(
        reader.decode(entry, "truth", partial(decode_truth, limits=reading.settings)),
        reader.decode(entry, "mask", as_mask) if reading.pictured else None,
    )


def _gather(shard: str, span: range, keys: list[str], records: list[Record], places: Places, reading: Reading) -> Chunk:
    most = reading.settings.max_attributes
    count = np.array([len(record.labels) for record in records], np.int64)
    owners = np.repeat(np.arange(len(keys)), count)
    columns = []
    for rows, owner in (
        ([row for record in records for row in record.attributes], owners),
        ([record.scene for record in records], np.arange(len(keys))),
    ):
        try:
            columns.append(to_columns(rows, most))
        except Clash as clash:
            raise Damage(f"scene {keys[owner[clash.row]]!r}: {clash}") from None
    valued = np.zeros(len(owners), bool)
    for column in columns[0].values():
        valued |= ~np.isnan(column.values)
    if reading.pictured:
        count[[not record.listed for record in records]] = -1
    labels = to_column("label", [label for record in records for label in record.labels])
    groups = [record.group for record in records]
    chunk = Chunk(None, shard, span, keys, places, groups, count, labels, columns[0], columns[1], [])
    chunk.annotated = len(np.unique(owners[valued]))
    if any(regimes := [record.regime for record in records]):
        chunk.regimes = to_column("regime", regimes)
    first = 0
    for record in records:
        for row, names in enumerate(record.intervened, first):
            for name in names:
                chunk.intervened.setdefault(name, []).append(row)
        first += len(record.labels)
    return chunk
