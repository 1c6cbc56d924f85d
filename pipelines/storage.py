"""Files by URL: a local path, or an fsspec URL such as s3://bucket/prefix.

A reader sees a file whole or not at all. What the user can mend, such as a missing file, raises `InputError`.
"""

from __future__ import annotations

import errno
import hashlib
import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import fsspec
from filelock import FileLock

from lcm.errors import InputError

if TYPE_CHECKING:
    import pyarrow.fs

_STAGING = ".staging"
_CAUSES = {
    errno.ENOENT: "no such file or folder",
    errno.ENOTDIR: "a file is in the way of this folder",
    errno.EEXIST: "a file is in the way of this folder",
    errno.EISDIR: "this is a folder, not a file",
    errno.EROFS: "the disk is read-only",
    errno.ENAMETOOLONG: "the name is too long",
}


class File(NamedTuple):
    url: str
    size: int
    stamp: str
    """Changes whenever the file is written: an ETag, or a time. Empty if the server tells neither."""


class Versioned(NamedTuple):
    data: bytes
    version: str


class Unconditional(InputError):
    """The storage cannot make a write depend on what is there."""


def absolute(url: str | os.PathLike[str]) -> str:
    """The form that means the same in every process, whatever its working directory."""
    text = os.fspath(url)
    if not text:
        raise InputError("a path is empty")
    if not is_local(text):
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(text.removeprefix("file://"))).replace(os.sep, "/")


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def join(url: str, *names: str) -> str:
    return "/".join([url.rstrip("/"), *names])


def parent(url: str) -> str:
    return absolute(url).rpartition("/")[0] or "/"


def name(url: str) -> str:
    return absolute(url).rpartition("/")[2]


def filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The filesystem of a URL, and the path on it."""
    if is_local(url):
        return fsspec.filesystem("file"), absolute(url)
    if _is_s3(url):
        from pipelines.s3 import PatientS3  # Local runs do not pay for importing the AWS clients.

        return PatientS3(), url.partition("://")[2].rstrip("/")
    if url.startswith(("http://", "https://")):
        from pipelines.web import WebSite

        return WebSite(), absolute(url)
    try:
        return fsspec.url_to_fs(absolute(url))
    except (ValueError, ImportError) as error:
        raise InputError(f"{url}: {error}") from None


def arrow_filesystem(url: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """The same for pyarrow, Ray Data, Train and Tune. Left to themselves, they would use pyarrow's own S3 client."""
    import pyarrow.fs

    system, path = filesystem(url)
    if is_local(url):
        return pyarrow.fs.LocalFileSystem(), path
    return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(system)), path


def probe(url: str) -> None:
    """Fail within seconds on a wrong bucket, endpoint or key. Every other call takes silence for an outage."""
    system, path = filesystem(url)
    if _is_s3(url):
        system.probe(path)


def exists(url: str) -> bool:
    with _opened(url) as (system, path):
        return system.exists(path)


def stat(url: str) -> File | None:
    """None if nothing is there, or a folder."""
    with _opened(url) as (system, path), suppress(FileNotFoundError, NotADirectoryError):
        info = system.info(path)
        return _file(absolute(url), info) if info["type"] == "file" else None
    return None


def children(url: str) -> list[str]:
    """The sorted names in a folder; none if it is missing."""
    with _opened(url) as (system, path), suppress(FileNotFoundError, NotADirectoryError):
        names = {entry.removeprefix(path).strip("/") for entry in system.ls(path, detail=False)}
        return sorted(found for found in names if found and not found.endswith(_STAGING))
    return []


def walk(url: str) -> list[File]:
    """Every file below a folder, sorted. Links are followed, and a broken one is listed as empty."""
    url = absolute(url)
    with _opened(url) as (system, path):
        if is_local(url):
            files = [stat(found) or File(found, 0, "") for found in _local_paths(path)]
        else:
            listing = system.find(path, detail=True).items()
            files = [_file(url + found[len(path) :], info) for found, info in listing if found.startswith(f"{path}/")]
    return sorted(file for file in files if not file.url.endswith(("/", _STAGING)))


def files_at(url: str) -> list[File]:
    """The file itself, or those below the folder."""
    return [file] if (file := stat(url)) else walk(url)


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    with _opened(url) as (system, path):
        return system.cat_file(path, start=start, end=end)


def read_optional(url: str) -> bytes | None:
    with _opened(url) as (system, path), suppress(FileNotFoundError, NotADirectoryError):
        return system.cat_file(path)
    return None


def stream(url: str, size: int) -> io.BufferedReader:
    """Open a file of known size. A remote one is fetched in ranges, each of which can be retried by itself."""
    with _opened(url) as (_, path):
        return io.BufferedReader(io.FileIO(path) if is_local(url) else _Ranges(url, size), 2**16)


def write(url: str, data: bytes) -> None:
    with _opened(url) as (system, path):
        if is_local(url):
            with _staged(path, data) as staged:
                os.replace(staged, path)
        else:
            system.pipe_file(path, data)


def create(url: str, data: bytes) -> bool:
    """Write only if nothing is there. Of several callers, one alone gets True."""
    with _opened(url) as (system, path):
        if system.exists(path):
            return False
        if not is_local(url):
            return _put_if(url, data, IfNoneMatch="*")
        with _staged(path, data) as staged, suppress(FileExistsError):
            os.link(staged, path)
            return True
    return False


def claim(url: str, data: bytes) -> bool:
    """`create` on any storage. Without conditional writes, two callers that overlap within a request may both win."""
    try:
        return create(url, data)
    except Unconditional:
        write(url, data)
        return read(url) == data


def read_versioned(url: str) -> Versioned | None:
    """A file and the version to give to `swap`. Equal contents have equal versions."""
    with _opened(url) as (system, path), suppress(FileNotFoundError):
        if not is_local(url):
            return Versioned(*_conditional(url).fetch(path))
        data = system.cat_file(path)
        return Versioned(data, hashlib.sha256(data).hexdigest())
    return None


def swap(url: str, data: bytes, version: str) -> bool:
    """Write only if the file is still at `version`. Of several callers with new contents, one alone gets True."""

    def unchanged() -> bool:
        return (current := read_versioned(url)) is not None and current.version == version

    with _opened(url) as (_, path):
        if not unchanged():  # MinIO ignores the condition if the file is gone.
            return False
        if not is_local(url):
            return _put_if(url, data, IfMatch=version)
        with FileLock(Path(path).with_name(f".{name(path)}.lock{_STAGING}")):
            if won := unchanged():
                write(path, data)
            return won


def remove(url: str) -> None:
    """Delete a file or a folder, if it is there."""
    with _opened(url) as (system, path), suppress(FileNotFoundError):
        if is_local(url):
            system.rm(path, recursive=True)
        else:  # `rm` would take the path for a glob.
            for file in files_at(url):
                system.rm_file(filesystem(file.url)[1])


def copy(source: str, target: str) -> None:
    """Copy a file or a folder, between any two filesystems."""
    files = files_at(source)
    if not files and not exists(source):
        raise InputError(f"{source}: {_CAUSES[errno.ENOENT]}")
    for file in files:
        write(absolute(target) + file.url.removeprefix(absolute(source)), read(file.url))


class _Ranges(io.RawIOBase):
    """The ranges grow, so that a look at the start is cheap and a whole pass takes few requests."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size = url, size
        self._fetched, self._step = 0, 2**20
        self._waiting = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        if not self._waiting and self._fetched < self._size:
            self._waiting = memoryview(read(self._url, self._fetched, min(self._fetched + self._step, self._size)))
            self._fetched += len(self._waiting)
            self._step = min(4 * self._step, 2**24)
        count = min(len(target), len(self._waiting))
        target[:count] = self._waiting[:count]
        self._waiting = self._waiting[count:]
        return count


@contextmanager
def _opened(url: str) -> Iterator[tuple[Any, str]]:
    try:
        yield filesystem(url)
    except OSError as error:
        if isinstance(error, PermissionError):
            raise InputError(f"{url}: permission denied") from None
        code = errno.ENOENT if isinstance(error, FileNotFoundError) else error.errno
        if code in _CAUSES:
            raise InputError(f"{url}: {_CAUSES[code]}") from None
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(f"{url}: {error.strerror}; make room on that disk, and repeat the command") from None
        raise


@contextmanager
def _staged(path: str, data: bytes) -> Iterator[Path]:
    staged = Path(path).with_name(f".{secrets.token_hex(8)}{_STAGING}")
    staged.parent.mkdir(parents=True, exist_ok=True)
    try:
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield staged
    finally:
        staged.unlink(missing_ok=True)


def _local_paths(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above or not os.path.isdir(folder) or folder.endswith("/lost+found"):
        return
    for entry in list(os.scandir(folder)):
        path = join(folder, entry.name)
        yield from _local_paths(path, (*above, real)) if entry.is_dir() else [path]


def _file(url: str, info: dict[str, Any]) -> File:
    """Azure's ETag is quoted in a file's properties, and bare in a listing."""
    stamp = info.get("ETag") or info.get("mtime") or str(info.get("etag") or "").strip('"')
    return File(url, info["size"], str(stamp or info.get("last_modified") or info.get("Last-Modified") or ""))


def _is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def _conditional(url: str) -> Any:
    if not _is_s3(url):
        raise Unconditional(f"{url}: this output must be a local folder or on S3, which can write conditionally")
    return filesystem(url)[0]


def _put_if(url: str, data: bytes, **condition: str) -> bool:
    try:
        return _conditional(url).put_if(filesystem(url)[1], data, **condition)
    except OSError as error:
        if error.errno == errno.ENOSYS:
            raise Unconditional(f"{url}: this output needs conditional writes, and the S3 server has none") from None
        raise
