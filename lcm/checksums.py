"""The checksum of a model or a checkpoint: the SHA-256 of the whole file, taken with zeros in its own place.

It is the first entry of the record in the safetensors header. Files of format 1 have none. This imports no torch.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager

from lcm.errors import InputError

BLANK = "0" * 64
_ENTRY = re.compile(rb'"lcm":"\{\\"checksum\\": \\"(.{64})', re.DOTALL)
_HEAD = 256
"""Bytes within which the entry lies: safetensors writes the metadata first."""


class Damaged(InputError):
    """A stored model or checkpoint is not as it was written."""


def sealed(data: bytes) -> bytes:
    """The file with its checksum filled in. One without a place for it stays as it is."""
    if (entry := _ENTRY.search(data, 0, _HEAD)) is None:
        return data
    before, after = data[: entry.start(1)], data[entry.end(1) :]
    return before + hashlib.sha256(before + BLANK.encode() + after).hexdigest().encode() + after


def verify(data: bytes) -> None:
    if sealed(data) != data:
        raise Damaged("the file is damaged: its checksum does not match")
    if not data[8:].startswith(b"{"):
        raise Damaged("the file is damaged, or was not written by lcm-train")


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Gives an error in reading the model or checkpoint at `url` that path and, if it is damage, the remedy."""
    try:
        yield
    except Damaged as error:
        checkpoint = url.rpartition("/")[0].endswith("checkpoints")
        outcome = "starts again" if checkpoint else "writes it again from the run's last checkpoint"
        remedy = f"restore it from a copy, or delete it and repeat `lcm train`, which then {outcome}"
        raise InputError(f"{url}: {error}; {remedy}") from None
    except InputError as error:
        raise InputError(f"{url}: {error}") from None
