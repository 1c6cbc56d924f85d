"""From what the user typed to a fixed list of shards."""

import hashlib
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lcm.errors import InputError
from lcm.graph import Graph
from pipelines import storage
from pipelines.shards.finding import find_files
from pipelines.shards.manifest import UNFINISHED, read_manifest
from pipelines.shards.problems import Damage
from pipelines.shards.tar import BLOCK, GZIP_MAGIC, Archive, CutShort

_ENDINGS = (".tar", ".tar.gz", ".tgz")
_THREADS = 16


class Shard(BaseModel):
    model_config = ConfigDict(frozen=True)

    url: str
    size: int
    stamp: str
    scenes: int | None = None
    """What a manifest promises."""
    verbatim: bool = Field(False, exclude=True)
    """Whether `lcm import table` wrote it, and so has already told numbers, categories and ids apart."""
    checksum: int | None = None
    """Of a remote shard's contents, once they have been read."""
    known_as: str | None = None
    """What stands for `stamp` in fingerprints: the stamp under which the same contents were first seen."""


class Settled(NamedTuple):
    shards: tuple[Shard, ...]
    waiting: tuple[Shard, ...]


def list_shards(pattern: str) -> tuple[Shard, ...]:
    """The shards of a folder and its subfolders, one file, a glob or a brace pattern, in natural order: 2 before 10."""
    shards, unfinished = _list(pattern)
    if unfinished:
        raise InputError(f"{min(unfinished)}: writing these shards has not finished; repeat the command that began it")
    if not shards:
        raise InputError(f"{pattern}: no shards ({', '.join(_ENDINGS)}) are here; `lcm import` converts other data")
    return shards


def settled_shards(pattern: str) -> Settled:
    """The same for a scheduled job, which leaves for later any shard that is still being written or copied."""
    shards, unfinished = _list(pattern)
    with ThreadPoolExecutor(_THREADS) as pool:
        ready = list(pool.map(lambda shard: storage.parent(shard.url) not in unfinished and _is_whole(shard), shards))
    return Settled(
        tuple(shard for shard, whole in zip(shards, ready, strict=True) if whole),
        tuple(shard for shard, whole in zip(shards, ready, strict=True) if not whole),
    )


def missing_shards(shards: Sequence[Shard]) -> list[str]:
    """Those that a manifest beside these lists and that are gone, by intent or from a copy that stopped."""
    missing = []
    for folder in sorted({storage.parent(shard.url) for shard in shards}):
        if manifest := read_manifest(folder):
            missing += [
                storage.join(folder, name) for name in sorted(manifest.shards.keys() - storage.children(folder))
            ]
    return missing


def fingerprint(shards: Sequence[Shard | storage.File]) -> str:
    """A digest of the shards' names and contents, which a new time or folder does not change."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return hashlib.sha256("\n".join(sorted(pool.map(_digest, shards))).encode()).hexdigest()[:32]


def recognise(shards: Sequence[Shard], runs: Iterable[str]) -> tuple[Shard, ...]:
    """The shards, with the fingerprint that they had in these runs if their contents are the same.

    A multipart or encrypted upload gets a new ETag for the same bytes. Only a remote shard that has the name and size
    of an earlier one, and another stamp or none, is downloaded to compare. Of the runs, the newest comes first.
    """
    earlier = defaultdict[tuple[str, int], list[Shard]](list)
    if not all(storage.is_local(shard.url) for shard in shards):
        for shard in (shard for run in runs for shard in shards_of(run) or () if not storage.is_local(shard.url)):
            earlier[storage.name(shard.url), shard.size].append(shard)
    with ThreadPoolExecutor(_THREADS) as pool:
        return tuple(pool.map(_recognise, shards, [earlier[storage.name(each.url), each.size] for each in shards]))


def shards_of(run: str) -> list[Shard] | None:
    """The shards to which a run is bound. One that was saved from Python lists none."""
    stored = storage.read_optional(storage.join(run, "shards.json"))
    return None if stored is None else [Shard.model_validate(shard) for shard in json.loads(stored)["shards"]]


def true_graph(shards: Sequence[Shard]) -> Graph | None:
    """The `graph.json` beside the shards. Folders that disagree, or that withhold it, have no one true graph."""
    graphs = []
    for url in sorted({storage.join(storage.parent(shard.url), "graph.json") for shard in shards}):
        if (data := storage.read_optional(url)) is not None:
            try:
                graphs.append(Graph.model_validate_json(data.decode("utf-8-sig", errors="replace")))
            except ValidationError as error:
                first = error.errors()[0]
                raise InputError(f"{url}: not a graph: {'.'.join(map(str, first['loc']))} {first['msg']}") from None
    agreed = graphs and all(graph == graphs[0] for graph in graphs)
    return graphs[0] if agreed and not graphs[0].withheld else None


def _list(pattern: str) -> tuple[tuple[Shard, ...], set[str]]:
    """The shards, and the folders that are unfinished."""
    files = sorted(find_files(pattern, _is_shard), key=_natural)
    with ThreadPoolExecutor(_THREADS) as pool:
        folders = sorted({storage.parent(file.url) for file in files})
        marked = list(pool.map(lambda folder: storage.exists(storage.join(folder, UNFINISHED)), folders))
        manifests = dict(zip(folders, pool.map(read_manifest, folders), strict=True))
    shards = []
    for file in files:
        if storage.name(file.url) != UNFINISHED:
            manifest = manifests[storage.parent(file.url)]
            promised = manifest.shards.get(storage.name(file.url)) if manifest else None
            scenes = promised.scenes if promised and promised.size == file.size else None
            verbatim = bool(manifest and promised and manifest.recipe.get("import") == "table")
            shards.append(Shard(url=file.url, size=file.size, stamp=file.stamp, scenes=scenes, verbatim=verbatim))
    return tuple(shards), {folder for folder, mark in zip(folders, marked, strict=True) if mark}


def _natural(file: storage.File) -> list[str | int]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", file.url))]


def _is_shard(name: str) -> bool:
    return name.endswith(_ENDINGS) or name == UNFINISHED


def _is_whole(shard: Shard) -> bool:
    """Other damage will not mend by waiting, so it is left for the job to report."""
    if not storage.is_local(shard.url) and shard.size > 2 * BLOCK and storage.read(shard.url, 0, 2) != GZIP_MAGIC:
        # An upload is atomic, but may be of a file that was still growing. Its end tells, without a download.
        return shard.size % BLOCK == 0 and not any(storage.read(shard.url, shard.size - 2 * BLOCK, shard.size))
    try:
        with Archive(shard.url, shard.size) as archive:
            for _ in archive.members():
                pass
    except Damage as damage:
        return not isinstance(damage, CutShort)
    now = storage.stat(shard.url)
    return now is not None and (now.size, now.stamp) == (shard.size, shard.stamp)


def _recognise(shard: Shard, earlier: Sequence[Shard]) -> Shard:
    if storage.is_local(shard.url) or shard.known_as is not None:
        return shard
    same = [old for old in earlier if old.stamp == shard.stamp != ""]
    checksum, compared = shard.checksum, [old for old in earlier if old.checksum is not None]
    if compared and not same:
        checksum = _checksum(shard) if checksum is None else checksum
        same = [old for old in compared if old.checksum == checksum]
    elif not same:
        same = [old for old in earlier if not old.stamp]  # Nothing but their names and sizes was recorded.
    known_as = _stamp(same[0]) if same else f"crc-{checksum}" if compared and not shard.stamp else None
    return shard.model_copy(update={"known_as": known_as})


def _checksum(shard: Shard) -> int:
    with Archive(shard.url, shard.size) as archive, suppress(Damage):
        for member in archive.members():
            archive.discard(member)
    return archive.checksum


def _stamp(shard: Shard | storage.File) -> str:
    return shard.known_as if isinstance(shard, Shard) and shard.known_as is not None else shard.stamp


def _digest(shard: Shard | storage.File) -> str:
    """A remote file's stamp stands for its contents. A local file has only a time, so its bytes are read."""
    if not storage.is_local(shard.url):
        return f"{storage.name(shard.url)!a} {shard.size} {_stamp(shard)}"
    checksum = 0
    with storage.stream(shard.url, shard.size) as file:
        while data := file.read(2**20):
            checksum = zlib.crc32(data, checksum)
    return f"{storage.name(shard.url)!a} {shard.size} {checksum}"
