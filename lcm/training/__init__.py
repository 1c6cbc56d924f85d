"""The one training loop. Ray Train, a sweep's trial and a benchmark all call it, each with its own workers and data."""

from lcm.training.descent import Diverged
from lcm.training.trainer import Progress, Trainer

__all__ = ["Diverged", "Progress", "Trainer"]
