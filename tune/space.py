"""The settings that a sweep varies, and how a point of that space becomes a trial's settings."""

import json
from collections.abc import Mapping
from typing import Any, Self

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import BaseModel

from lcm.data.schema import Schema
from lcm.errors import InputError
from lcm.overrides import flatten
from lcm.settings import Recipe
from pipelines.settings import FIELDS, Settings, override
from pipelines.sweep_settings import Range

DELTA = "objective.delta"
DEFAULT_RANGES = {
    "objective.beta": Range(low=0.1, high=10, log=True),
    "objective.gamma": Range(low=0.003, high=3, log=True),
    DELTA: Range(low=0.1, high=10, log=True),
    "lagrangian.alpha": Range(low=0, high=1),
    "lagrangian.rho": Range(low=0.1, high=30, log=True),
    "lagrangian.growth": Range(low=1.2, high=4, log=True),
    "lagrangian.interval": Range(low=10, high=100, log=True),
}
TIMES_DELTA = ("lagrangian.alpha", "lagrangian.rho")
"""δ multiplies these in the loss, so their default ranges are those of the products."""

Point = dict[str, float | int | str]
"""Optuna's parameters, by dotted setting. A choice is held as JSON."""


class Dimension(BaseModel):
    range: Range
    times_delta: bool = False


class Space(BaseModel):
    dimensions: dict[str, Dimension]
    left_out: dict[str, str] = {}
    """The settings that could have no effect, and why."""

    @classmethod
    def asked(cls, settings: Settings) -> Self:
        """The default ranges under the user's own. Raises if the latter hold a value that no run could take."""
        own = flatten(settings.tune.space, FIELDS)
        for name, values in own.items():
            _check(settings, name, values)
        return cls(
            dimensions={
                name: Dimension(range=values, times_delta=name in TIMES_DELTA and name not in own)
                for name, values in (DEFAULT_RANGES | own).items()
                if values is not None
            }
        )

    def effective(self, settings: Settings, schema: Schema) -> Self:
        """The space without the settings that cannot act on this data."""
        reasons = {name: _why_idle(name, self, settings, schema) for name in self.dimensions}
        dimensions = {name: dimension for name, dimension in self.dimensions.items() if reasons[name] is None}
        if not dimensions:
            raise InputError("tune.space leaves no setting that has an effect on this data")
        return type(self)(dimensions=dimensions, left_out={name: why for name, why in reasons.items() if why})

    @property
    def changes_perception(self) -> bool:
        return not all(name.startswith(("objective.", "lagrangian.", "structure.")) for name in self.dimensions)

    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: _distribution(name, dimension.range) for name, dimension in self.dimensions.items()}

    def changes(self, point: Point, settings: Settings) -> dict[str, Any]:
        """The settings that a point stands for, by dotted name."""
        values = {name: json.loads(value) if isinstance(value, str) else value for name, value in point.items()}
        delta = values.get(DELTA, settings.objective.delta) or 1
        return {name: value / delta if self.dimensions[name].times_delta else value for name, value in values.items()}

    def given(self, settings: Settings) -> dict[str, Any]:
        """The swept settings as the user gave them."""
        return {name: settings.decisive()[name] for name in self.dimensions}

    def locate(self, changes: Mapping[str, Any], settings: Settings) -> Point | None:
        """The inverse of `changes`; None for settings outside the space."""
        delta = changes.get(DELTA, settings.objective.delta) or 1
        point: Point = {}
        for name, dimension in self.dimensions.items():
            value, span = changes[name] * delta if dimension.times_delta else changes[name], dimension.range
            if value in span.choices:
                point[name] = json.dumps(span.choices[span.choices.index(value)])
            elif (
                span.low is not None and span.high is not None and value is not None and span.low <= value <= span.high
            ):
                point[name] = value
            else:
                return None
        return point


def _is_whole(name: str) -> bool:
    return type(FIELDS[name].default) is int


def _distribution(name: str, values: Range) -> BaseDistribution:
    if values.low is None or values.high is None:
        return CategoricalDistribution([json.dumps(choice) for choice in values.choices])
    if _is_whole(name):
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _check(settings: Settings, name: str, values: Range | None) -> None:
    try:
        if name not in FIELDS:
            override(settings, {name: None})  # It knows the nearest name.
        if name not in FIELDS or name.partition(".")[0] not in Recipe.model_fields or name == "supervision":
            raise InputError(
                f"{name} cannot be swept, since all trials share the cluster and are judged on one data set"
            )
        for value in () if values is None else values.choices or (values.low, values.high):
            override(settings, {name: value})
    except InputError as error:
        raise InputError(f"tune.space: {error}") from None


def _why_idle(name: str, space: Space, settings: Settings, schema: Schema) -> str | None:
    if schema.image_size is None and (name == "objective.beta" or name.startswith("perception.")):
        return "it acts only where perception is trained"
    if name == "objective.gamma" and (len(schema.labels) < 2 or schema.supervision == "none"):
        return "it acts only with two labels or more"
    on_edges = name in ("objective.gamma", DELTA) or name.startswith("lagrangian.")
    if on_edges and "structure.paradigm" not in space.dimensions and settings.structure.paradigm in ("IF", "NICA"):
        return f"the paradigm {settings.structure.paradigm} has no edges"
    if name.startswith("lagrangian.") and DELTA not in space.dimensions and not settings.objective.delta:
        return f"{DELTA} is 0"
    return None
