"""Settings of `lcm tune`. They live below `tune/` because every run stores the whole of its settings."""

from typing import Self

from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from lcm.section import Section


class Range(Section):
    """The values that one setting may take: `low` to `high`, or one of `choices`."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: tuple[JsonValue, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices:
            if self.low is not None or self.high is not None or self.log:
                raise ValueError("give either choices, or low and high")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give choices, or low and high with low below high")
        elif self.log and self.low <= 0:
            raise ValueError("a log range must lie above 0")
        return self


class SweepSettings(Section):
    trials: PositiveInt = 16
    """Trials in all. The first takes the settings as given. Raise it to extend a finished sweep."""
    space: dict[str, Range | None] = Field({})
    """Ranges by dotted setting, such as {objective.gamma: {low: 0.01, high: 1, log: true}}, on top of the default
    ones; null holds a setting fixed."""
    concurrency: NonNegativeInt = 0
    """Most trials at a time; 0 is as many as the cluster holds."""
    early_stopping: bool = True
    """Stop a trial that trails the median trial once its graph is found."""
    margin: NonNegativeFloat = 0.01
    """By how much of the objective a trial must trail to be stopped; from attributes, nats per object."""
