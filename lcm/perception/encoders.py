"""Which encoder a data set gets."""

from lcm.data.schema import Schema
from lcm.perception.given import GivenAttributes
from lcm.perception.interfaces import Encoder
from lcm.perception.regions.encoder import AnnotatedRegions, MeasuredRegions
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites.encoder import SpriteEncoder


def make_encoder(schema: Schema, settings: PerceptionSettings, seed: int) -> Encoder:
    """An untrained encoder for the schema's mode of supervision."""
    if schema.supervision == "attributes":
        return GivenAttributes(schema)
    if schema.supervision == "regions":
        return AnnotatedRegions(schema) if schema.attributes else MeasuredRegions(schema)
    return SpriteEncoder(schema, settings, seed)
