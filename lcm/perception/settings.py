"""Settings of perception."""

from pydantic import PositiveFloat, PositiveInt

from lcm.section import Section


class PerceptionSettings(Section):
    steps: PositiveInt = 2000
    """Steps of perception alone, before the graph is sought."""
    batch_size: PositiveInt = 32
    """Scenes per step, over all workers."""
    learning_rate: PositiveFloat = 2e-3
    """Peak learning rate."""
