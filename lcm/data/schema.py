"""What a data set holds: its attributes, labels and images, and so the supervision that it allows."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from lcm.data.splits import Split

Supervision = Literal["attributes", "regions", "anchored", "labels", "none"]

FEWEST_SCENES = 50
"""Training needs at least this many training scenes."""


class Attribute(BaseModel):
    """A named attribute. With `categories`, its values are stored as indexes into them; without, they are numbers."""

    model_config = ConfigDict(frozen=True)

    name: str
    categories: tuple[str, ...] = ()


class Schema(BaseModel):
    """The meaning of the axes of `Scenes`. `image_size` is the (height, width) at which the model sees images.

    In mode `regions` it sees none, only their measurements. `split` says which of the data set's scenes are held out.
    """

    model_config = ConfigDict(frozen=True)

    supervision: Supervision
    attributes: tuple[Attribute, ...] = ()
    scene_attributes: tuple[Attribute, ...] = ()
    labels: tuple[str, ...] = ()
    max_objects: int = 0
    image_size: tuple[int, int] | None = None
    split: Split = Split()
    left_out: tuple[tuple[str, str], ...] = ()
    """Names among the data's attributes that are none, each with what it holds, such as ids or remarks."""
    regimes: tuple[str, ...] = ()
    """The conditions in which scenes were recorded. Mechanisms may differ between them."""
    interventions: bool = False
    """Whether scenes say which of their values were `intervened`."""

    @property
    def as_objects(self) -> "Schema":
        """That of `Scenes.as_objects`."""
        return Schema(supervision="attributes", attributes=self.scene_attributes, max_objects=1, regimes=self.regimes)
