"""The notes that `lcm generate` and `lcm import` leave beside their shards. Other shards need neither."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from lcm.errors import InputError
from pipelines import storage

MANIFEST = "lcm-manifest.json"
UNFINISHED = "lcm-unfinished.json"
"""Written before the first shard, and removed after the manifest is written."""
EDITION = "edition"
"""The entry of a recipe that tells versions of an importer apart."""


class Contents(BaseModel):
    size: int
    scenes: int


class Manifest(BaseModel):
    format: Literal[1] = 1
    recipe: dict[str, str | int | float | bool | None]
    """Everything that decides the bytes."""
    shards: dict[str, Contents] = {}

    @property
    def request(self) -> dict[str, str | int | float]:
        """What the user asked for: the recipe without its edition and its unset options."""
        return {name: value for name, value in self.recipe.items() if value is not None and name != EDITION}


def read_manifest(folder: str, name: str = MANIFEST) -> Manifest | None:
    data = storage.read_optional(storage.join(folder, name))
    try:
        return None if data is None else Manifest.model_validate_json(data)
    except ValidationError:
        raise InputError(f"{storage.join(folder, name)}: damaged, or written by a later version") from None
