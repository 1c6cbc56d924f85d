"""The encoder for scenes that list their objects' attributes."""

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.perception.interfaces import Encoder, Encoding


class GivenAttributes(Encoder):
    """The identity."""

    pinned_by = "attributes"
    estimates = False

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.found = schema

    def encode(self, scenes: Scenes) -> Encoding:
        return Encoding(scenes.objects, scenes.present)
