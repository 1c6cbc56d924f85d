"""Settings of perception."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lcm.section import Section


class PerceptionSettings(Section):
    steps: PositiveInt = 2000
    """Steps of perception alone, before the graph is sought."""
    batch_size: PositiveInt = 24
    """Scenes per step, over all workers."""
    learning_rate: PositiveFloat = 3e-3
    """Peak learning rate."""
    resolution: int | None = Field(None, ge=16, le=256)
    """Images are read at about this many pixels squared; by default 32 to 96, as the size of the objects asks."""
    window: int = Field(32, ge=16, le=128, multiple_of=8)
    """Side of the glimpse at each object, in pixels at `resolution`. An object and its shadow should fit."""
    max_objects: int = Field(10, ge=1, le=64)
    """Most objects that training looks for in a scene, where the data lists none."""
    code_size: int = Field(6, ge=1, le=64)
    """Numbers that describe an object's shape and texture beyond its label."""
    code_cost: NonNegativeFloat = 0.5
    """Penalty on a nat in that code, in wrongly drawn pixels. Higher makes the objects of one label more alike."""
    smallest_object: PositiveFloat = 3.0
    """Pixels, at `resolution`, that an object must explain to count as one."""
