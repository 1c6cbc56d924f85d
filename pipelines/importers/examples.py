"""TFRecord files of `tf.train.Example`s, read without TensorFlow."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from pipelines import storage
from pipelines.importers.base import LIMITS
from pipelines.shards.problems import Damage
from pipelines.shards.tar import GZIP_MAGIC

_BYTES, _FLOATS = 1, 2
_VARINT, _DELIMITED, _FIXED32 = 0, 2, 5


def read_records(file: storage.File) -> Iterator[bytes]:
    """Each record is its length, that length's checksum, its bytes and their checksum."""
    with storage.stream(file.url, file.size) as raw:
        start = raw.peek(12)[:12]
        zipped = start.startswith(GZIP_MAGIC) and _checksum(start[:8]) != start[8:]
        stream: Any = gzip.GzipFile(fileobj=raw) if zipped else raw
        try:
            while stream.peek(1):
                (length,) = struct.unpack("<Q", _checked(stream, 8))
                if length > LIMITS.member_bytes:
                    raise Damage(f"a record is over {LIMITS.max_member_mb:g} MB")
                yield _checked(stream, length)
        except EOFError:
            raise Damage("the file is cut short") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Damage(f"the gzip stream is corrupt: {error}") from None


def parse_example(record: bytes) -> dict[str, NDArray[Any]]:
    """The features by name: bytes as uint8, floats as float32 and integers as int64."""
    features = {}
    for _, listing in _fields(memoryview(record)):
        for _, entry in _fields(listing):
            parts = dict(_fields(entry))
            for kind, values in _fields(parts[2]):
                features[bytes(parts[1]).decode()] = _values(kind, values)
    return features


def _checked(stream: IO[bytes], length: int) -> bytes:
    data, checksum = stream.read(length), stream.read(4)
    if len(checksum) < 4:
        raise EOFError
    if checksum != _checksum(data):
        raise Damage("a checksum is wrong, so this is not a TFRecord file or it is corrupt")
    return data


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _values(kind: int, message: memoryview) -> NDArray[Any]:
    raw = np.frombuffer(message, np.uint8)
    if kind == _BYTES and len(raw) % 3 == 0 and (raw[::3] == 0x0A).all() and (raw[1::3] == 1).all():
        return raw[2::3]  # A string for each value: its tag, its length of 1, and the value.
    joined = b"".join(value for _, value in _fields(message))
    if kind in (_BYTES, _FLOATS):
        return np.frombuffer(joined, np.uint8 if kind == _BYTES else "<f4")
    numbers, at = [], 0
    while at < len(joined):
        number, at = _varint(joined, at)
        numbers.append(number)
    return np.array(numbers, np.uint64).astype(np.int64)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and the bytes of each field of a protocol buffer."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == _DELIMITED:
            length, at = _varint(message, at)
        elif tag & 7 in (_VARINT, _FIXED32):
            length = 4 if tag & 7 == _FIXED32 else _varint(message, at)[1] - at
        else:
            raise Damage("a record is not a tf.train.Example")
        yield tag >> 3, message[at : (at := at + length)]


def _varint(data: memoryview | bytes, start: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, start + place + 1
    raise Damage("a record is not a tf.train.Example")
