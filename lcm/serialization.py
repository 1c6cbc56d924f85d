"""Typed records with tensors in them, as safetensors files. Nothing is ever pickled."""

import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import safetensors.torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from lcm.checksums import BLANK, Damaged, sealed, verify
from lcm.errors import InputError


class Packed(BaseModel):
    """The record goes into the file's metadata as JSON, with a reference in place of each tensor.

    The file carries a checksum; see `lcm.checksums`.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    format: int = 2

    @classmethod
    @abstractmethod
    def from_format_1(cls, record: dict[str, Any]) -> dict[str, Any]:
        """The record as today's format has it."""

    def to_bytes(self) -> bytes:
        tensors: dict[str, Tensor] = {}

        def encode(value: Tensor | frozenset[str]) -> object:
            if not isinstance(value, Tensor):
                return sorted(value)
            tensors[name := str(len(tensors))] = value.detach().cpu().contiguous().clone()
            return {"$tensor": name}

        record = json.dumps({"checksum": BLANK} | self.model_dump(), default=encode)
        return sealed(safetensors.torch.save(tensors, metadata={"lcm": record}))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        verify(data)
        try:
            tensors = safetensors.torch.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            record = json.loads(
                header["__metadata__"]["lcm"], object_hook=lambda each: tensors.get(each.get("$tensor", ""), each)
            )
            if record["format"] > cls.model_fields["format"].default:
                raise InputError(f"the file has format {record['format']}, which needs a newer lcm-train")
            return cls.model_validate(cls.from_format_1(record) if record["format"] == 1 else record)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise Damaged(f"the file is damaged, or was not written by lcm-train ({type(error).__name__})") from error


def map_tensors[T](value: T, change: Callable[[Tensor], Tensor]) -> T:
    """A copy of nested dataclasses and tuples, with every tensor changed."""
    result: Any = value
    if isinstance(value, Tensor):
        result = change(value)
    elif is_dataclass(value) and not isinstance(value, type):
        result = replace(value, **{each.name: map_tensors(getattr(value, each.name), change) for each in fields(value)})
    elif type(value) is tuple:
        result = tuple(map_tensors(each, change) for each in result)
    return result
