"""The files that a folder, a name, a glob or a brace pattern stands for."""

import glob
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from braceexpand import braceexpand
from fsspec.utils import glob_translate

from lcm.errors import InputError
from pipelines import storage

MOST_NAMES = 1_000_000

_THREADS = 16


def find_files(pattern: str, wanted: Callable[[str], bool]) -> list[storage.File]:
    """A file that is named outright counts. Of the others, those count whose name in lower case is `wanted`.

    Folders are searched to any depth, except for hidden ones.
    """
    pattern = storage.absolute(pattern)
    storage.probe(_fixed_folder(pattern))
    first, *others = [pattern] if storage.exists(pattern) else _expand_braces(pattern)
    files = set(_match(first, wanted))  # A mistyped pattern fails here, before its other names are tried.
    with ThreadPoolExecutor(_THREADS) as pool:
        return sorted(files.union(*pool.map(lambda other: _match(other, wanted), others)))


def _expand_braces(pattern: str) -> list[str]:
    try:
        patterns = list(islice(braceexpand(pattern, escape=False), MOST_NAMES + 1))
    except ValueError:
        raise InputError(f"{pattern}: a brace is not closed") from None
    if len(patterns) > MOST_NAMES:
        raise InputError(f"{pattern}: this names more than {MOST_NAMES:,} files")
    return patterns


def _match(pattern: str, wanted: Callable[[str], bool]) -> list[storage.File]:
    if file := storage.stat(pattern):
        return [file]
    if storage.exists(pattern):
        folder, rest = pattern, "*"
    elif glob.has_magic(pattern):
        folder = _fixed_folder(pattern)
        rest = pattern.removeprefix(folder).lstrip("/")
    else:
        raise InputError(f"{pattern}: no such file or folder")
    matches = re.compile(f"{glob_translate(rest)}|{glob_translate(f'{rest}/**')}").match
    files = _local_candidates(pattern) if storage.is_local(pattern) and folder != pattern else storage.walk(folder)
    below = ((file, file.url.removeprefix(folder).lstrip("/")) for file in files)
    return [file for file, path in below if matches(path) and not _is_hidden(path) and wanted(_name(path))]


def _local_candidates(pattern: str) -> list[storage.File]:
    """Unlike a bucket, a disk has to be listed folder by folder, so only those that match are entered."""
    return [file for path in glob.glob(pattern, recursive=True) for file in storage.files_at(path)]


def _fixed_folder(pattern: str) -> str:
    fixed = re.split(r"[{*?[]", pattern)[0]
    return pattern if fixed == pattern else fixed.rpartition("/")[0] or "/"


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))


def _name(path: str) -> str:
    return path.rpartition("/")[2].lower()
