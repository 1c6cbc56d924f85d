"""A strict tar reader, and a writer whose bytes depend on the members alone.

`tarfile` takes a cut at a header, or a bad header, for the end of the archive. It is also slower than decoding a
small image.
"""

import gzip
import io
import os
import posixpath
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple, Self

from pipelines import storage
from pipelines.shards.problems import Damage

BLOCK = 512
GZIP_MAGIC = b"\x1f\x8b"

_ZEROS = bytes(BLOCK)
_MOST_PADDING = 2**20  # The record of `tar -b 2048`. More zeros are space that a download has yet to fill.
_MOST_METADATA = 2**20
_ADLER_MODULUS = 65521
_FILES, _LINKS, _METADATA, _SPARSE = b"0\x007", b"12", b"xgLK", ord("S")
_MAP = b"GNU.sparse.map"


class CutShort(Damage):
    """The archive ends early, as one that is still being copied does."""


class Member(NamedTuple):
    name: str
    offset: int
    """Negative if the archive does not hold the bytes, as with a link to elsewhere."""
    size: int
    extents: tuple[tuple[int, int], ...] | None = None
    """Of a sparse file: the start and length of each stretch that is stored. The rest is zeros."""

    @property
    def stored(self) -> int:
        return self.size if self.extents is None else sum(length for _, length in self.extents)


class Archive:
    """Random access to a tar, plain or gzipped. Any but a plain local one passes through a temporary file.

    `checksum` is the CRC-32 of what has passed so, and thus of the whole archive once its members are listed.
    """

    def __init__(self, url: str, size: int) -> None:
        self._closing = ExitStack()
        stream = self._closing.enter_context(storage.stream(url, size))
        zipped = stream.peek(2)[:2] == GZIP_MAGIC
        self._file: IO[bytes] = stream
        self._unwanted = range(0)
        self.checksum = 0
        self._source: gzip.GzipFile | IO[bytes] | None = None
        self._length = os.fstat(stream.fileno()).st_size if storage.is_local(url) and not zipped else 0
        if zipped or not storage.is_local(url):
            self._source = gzip.GzipFile(fileobj=stream) if zipped else stream
            self._file = self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def members(self) -> Iterator[Member]:
        """The files, in order. Only reaching the end without `Damage` shows that none is missing."""
        offset, name = 0, ""
        overrides: dict[bytes, bytes] = {}
        places: dict[str, Member] = {}
        symbolic: list[tuple[str, str]] = []
        while (header := self._at(offset, BLOCK)) != _ZEROS:
            if len(header) < BLOCK:
                raise CutShort(f"the shard is cut short{_after(name)}" if offset or header else "the file is empty")
            size, kind = _size(header), header[156]
            if size < 0 or (kind in _METADATA and size > _MOST_METADATA):
                raise Damage(f"corrupt tar header at byte {offset}{_after(name)}" if offset else "not a tar archive")
            offset += BLOCK
            if kind in _METADATA:
                overrides |= _overrides(kind, self._at(offset, size), size)
            else:
                name = _text(overrides.get(b"path") or _name(header))
                size = int(overrides[b"size"]) if b"size" in overrides else size
                if kind in _LINKS:
                    target, size = _text(overrides.get(b"linkpath") or header[157:257]), 0
                    if kind == _LINKS[0]:
                        yield _linked(name, places.get(target))
                    else:
                        symbolic.append((name, posixpath.normpath(posixpath.join(posixpath.dirname(name), target))))
                elif kind == _SPARSE:
                    numbers, offset = self._gnu_map(header, offset)
                    places[name] = member = _sparse(name, offset, size, _number(header[483:495]), numbers)
                    yield member
                elif overrides and (real := overrides.get(b"GNU.sparse.realsize") or overrides.get(b"GNU.sparse.size")):
                    name = _text(overrides.get(b"GNU.sparse.name", b"")) or name
                    numbers, start = self._pax_map(overrides, offset)
                    places[name] = member = _sparse(name, start, offset + size - start, _decimal(real), numbers)
                    yield member
                elif kind in _FILES and not name.endswith("/"):
                    places[name] = member = Member(name, offset, size)
                    yield member
                overrides = {}
            offset += -(-size // BLOCK) * BLOCK
        self._check_end(offset, name)
        yield from (_linked(link, places.get(target)) for link, target in symbolic)

    def read(self, member: Member) -> bytes:
        if member.offset < 0:
            raise Damage("it is a link, whose bytes are not in the shard; use `tar --dereference`")
        data = self._exactly(member.offset, member.stored)
        if member.extents is None:
            return data
        whole, taken = bytearray(member.size), 0
        for start, length in member.extents:
            whole[start : start + length] = data[taken : taken + length]
            taken += length
        return bytes(whole)

    def discard(self, member: Member) -> None:
        """Keep the member that was just listed off the disk. It must not be read."""
        self._unwanted = range(member.offset, member.offset + member.stored)

    def _gnu_map(self, header: bytes, offset: int) -> tuple[list[int], int]:
        """A sparse file's starts and lengths in turn, and where its data begins: after any extension headers."""
        fields, more = header[386:482], header[482]
        while more and len(fields) < _MOST_METADATA:
            extension = self._exactly(offset, BLOCK)
            fields, more, offset = fields + extension[:504], extension[504], offset + BLOCK
        return [_number(fields[at : at + 12]) for at in range(0, len(fields), 12)], offset

    def _pax_map(self, overrides: dict[bytes, bytes], offset: int) -> tuple[list[int], int]:
        """The same for pax. Formats 0.0 and 0.1 have the map in the header, and 1.0 in the data's first blocks."""
        if b"GNU.sparse.major" not in overrides:
            return [_decimal(text) for text in overrides.get(_MAP, b"").split(b",") if text], offset
        text = self._exactly(offset, BLOCK)
        lines = 1 + 2 * _decimal(text.partition(b"\n")[0])
        while text.count(b"\n") < lines and len(text) < _MOST_METADATA:
            text += self._exactly(offset + len(text), BLOCK)
        return [_decimal(line) for line in text.split(b"\n")[1:lines]], offset + len(text)

    def _exactly(self, offset: int, size: int) -> bytes:
        data = self._at(offset, size)
        if len(data) < size:
            raise CutShort("the shard is cut short")
        return data

    def _check_end(self, offset: int, last: str) -> None:
        tail = self._at(offset, _MOST_PADDING + 3 * BLOCK)
        if tail.count(0) < len(tail):
            raise Damage(f"data follows empty blocks{_after(last)}: part is blanked, or two tars were joined")
        if not 2 * BLOCK <= len(tail) <= _MOST_PADDING + 2 * BLOCK:
            raise CutShort(f"the shard is cut short{_after(last)}")

    def _at(self, offset: int, size: int) -> bytes:
        if offset + size > self._length:
            self._fill(offset + size)
            if offset >= self._length:
                return b""
        self._file.seek(offset)
        return self._file.read(size)

    def _fill(self, length: int) -> None:
        self._file.seek(self._length)
        try:
            while self._source and self._length < length and (data := self._source.read(2**20)):
                start, self._length = self._length, self._length + len(data)
                self.checksum = zlib.crc32(data, self.checksum)
                if start in self._unwanted and self._length in self._unwanted:
                    self._file.seek(self._length)
                else:
                    self._file.write(data)
        except EOFError:
            raise CutShort("the gzip stream is cut short") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Damage(f"the gzip stream is corrupt: {error}") from None


def pack(members: Iterable[tuple[str, bytes]]) -> bytes:
    """A WebDataset shard of contents named KEY.ENDING, in the order given and with no time or owner."""
    from webdataset import TarWriter  # It imports torch, which readers must not pay for.

    buffer = io.BytesIO()
    plain = {"user": "", "group": "", "mode": 0o644, "mtime": 0, "format": "PAX_FORMAT"}
    with TarWriter(buffer, encoder=False, keep_meta=True, **plain) as writer:
        for name, data in members:
            key, _, ending = name.rpartition(".")
            writer.write({"__key__": key, ending: data})
        end = writer.tarstream.offset + 2 * BLOCK
    buffer.truncate(end)  # Padding to a tape's record would change the fingerprints of shards that are written again.
    return buffer.getvalue()


def _size(header: bytes) -> int:
    """Negative if the header is corrupt. The low half of Adler-32 is a quick sum of bytes, as tar's checksum is."""
    checksum = header[148:156]
    total = (zlib.adler32(header, 0) & 0xFFFF) - sum(checksum) + 8 * ord(" ")
    try:
        return -1 if (total - int(checksum.strip(b" \0"), 8)) % _ADLER_MODULUS else _number(header[124:136])
    except ValueError:
        return -1


def _number(field: bytes) -> int:
    """A header's field, in octal or base 256. Negative if it is neither."""
    try:
        return int.from_bytes(field[1:]) if field[0] == 0x80 else int(field.strip(b" \0") or b"0", 8)
    except ValueError:
        return -1


def _decimal(text: bytes) -> int:
    return int(text) if text.isdigit() and len(text) < 20 else -1


def _sparse(name: str, offset: int, stored: int, size: int, numbers: list[int]) -> Member:
    member = Member(name, offset, size, tuple(zip(numbers[::2], numbers[1::2], strict=False)))
    beyond = any(start + length > size for start, length in member.extents or ())
    if beyond or len(numbers) % 2 or min([size, *numbers]) < 0 or member.stored != stored:
        raise Damage(f"corrupt map of the sparse file {name!r}")
    return member


def _name(header: bytes) -> bytes:
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + header[:100]
    return header[:100]


def _text(name: bytes) -> str:
    text = name.partition(b"\0")[0].decode(errors="backslashreplace")
    while text.startswith(("./", "/")):
        text = text.partition("/")[2]
    return text if text.isascii() else unicodedata.normalize("NFC", text)  # macOS stores accents apart.


def _overrides(kind: int, data: bytes, size: int) -> dict[bytes, bytes]:
    """What a GNU long name or a pax header says about the next member."""
    if len(data) < size or kind == ord("g"):
        return {}
    if kind != ord("x"):
        return {b"path" if kind == ord("L") else b"linkpath": data}
    fields, extents = {}, []
    while data:
        length, _, rest = data.partition(b" ")
        if not length.isdigit() or len(length) > 7 or not len(length) < int(length) <= len(data):
            raise Damage("corrupt pax header")
        field, _, value = rest[: int(length) - len(length) - 2].partition(b"=")
        if field == b"size" and _decimal(value) < 0:
            raise Damage("corrupt pax header")
        if field in (b"GNU.sparse.offset", b"GNU.sparse.numbytes"):  # Format 0.0 repeats these.
            extents.append(value)
        fields[field], data = value, data[int(length) :]
    return fields | {_MAP: b",".join(extents)} if extents else fields


def _linked(name: str, target: Member | None) -> Member:
    return target._replace(name=name) if target else Member(name, -1, 0)


def _after(name: str) -> str:
    return f" after the start of {name!r}" if name else ""
