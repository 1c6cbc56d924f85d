"""TFRecord files of `tf.train.Example`s, read without TensorFlow."""

import gzip
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from pipelines import storage
from pipelines.importers.base import LIMITS
from pipelines.shards.problems import Damage
from pipelines.shards.tar import GZIP_MAGIC

_SCHEMA = """name: "lcm_example.proto" syntax: "proto3"
message_type {name: "Strings" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES}}
message_type {name: "Floats" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT}}
message_type {name: "Integers" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64}}
message_type {name: "Feature" field {name: "strings" number: 1 type: TYPE_BYTES}
  field {name: "floats" number: 2 type: TYPE_BYTES} field {name: "integers" number: 3 type: TYPE_BYTES}}
message_type {name: "Entry" field {name: "key" number: 1 type: TYPE_STRING}
  field {name: "value" number: 2 type_name: ".Feature"}}
message_type {name: "Features" field {name: "feature" number: 1 label: LABEL_REPEATED type_name: ".Entry"}}
message_type {name: "Example" field {name: "features" number: 1 type_name: ".Features"}}"""
_MESSAGES = message_factory.GetMessages([text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())])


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
    try:
        return {entry.key: _values(entry.value) for entry in _MESSAGES["Example"].FromString(record).features.feature}
    except DecodeError:
        raise Damage("a record is not a tf.train.Example") from None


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


def _values(feature: Any) -> NDArray[Any]:
    if feature.floats:
        return np.array(_MESSAGES["Floats"].FromString(feature.floats).value, np.float32)
    if feature.integers:
        return np.array(_MESSAGES["Integers"].FromString(feature.integers).value, np.int64)
    raw = np.frombuffer(feature.strings, np.uint8)
    if len(raw) % 3 == 0 and (raw[::3] == 0x0A).all() and (raw[1::3] == 1).all():
        return raw[2::3]  # A string for each value, as tag, length 1 and byte: too many to make an object of each.
    return np.frombuffer(b"".join(_MESSAGES["Strings"].FromString(feature.strings).value), np.uint8)
