"""All settings as one tree, and changes to it by dotted names. Importing this module imports neither torch nor Ray."""

from collections.abc import Mapping
from typing import Any

from lcm.overrides import dotted, fields_of, override, to_yaml
from lcm.settings import Recipe
from pipelines.data.settings import DataSettings
from pipelines.retrain_settings import RetrainSettings
from pipelines.run_settings import RunSettings
from pipelines.sweep_settings import SweepSettings
from pipelines.track_settings import TrackSettings

__all__ = ["FIELDS", "PRESETS", "Settings", "differences", "override", "to_yaml"]

PRESETS: dict[str, dict[str, Any]] = {
    "gpu": {"run.device": "gpu", "perception.batch_size": 256, "perception.steps": 4000, "structure.batch_size": 1024},
    "quick": {"perception.steps": 1400, "structure.joint_steps": 100},
}
"""Named changes to the defaults, which are sized for a CPU."""


class Settings(Recipe):
    data: DataSettings = DataSettings()
    run: RunSettings = RunSettings()
    tune: SweepSettings = SweepSettings()
    retrain: RetrainSettings = RetrainSettings()
    track: TrackSettings = TrackSettings()

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})

    def decisive(self) -> dict[str, Any]:
        """The settings that decide what a run learns, by dotted name."""
        return {
            name: value
            for name, value in dotted(self).items()
            if name.partition(".")[0] in Recipe.model_fields
            or name in ("data.image_size", "data.keep", "data.skip_bad")
        }


FIELDS = fields_of(Settings)
"""Every setting by its dotted name."""


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """A setting that an earlier version did not have, and so did not store, counts as having had its default."""
    before = {name: value for name, value in dotted(Settings()).items() if name in after} | dict(before)
    return [
        f"{name} was {before.get(name, 'unset')} and is now {after.get(name, 'unset')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
