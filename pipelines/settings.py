"""All settings as one tree, and changes to it by dotted names. Importing this module imports neither torch nor Ray."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from lcm.errors import InputError
from lcm.section import Section
from lcm.settings import Recipe
from pipelines.data.settings import DataSettings
from pipelines.retraining.settings import RetrainSettings
from pipelines.sweep_settings import SweepSettings
from pipelines.training.settings import RunSettings

FORMAT = 1
"""The version of saved settings, under the key `format`."""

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

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{name: getattr(self, name) for name in Recipe.model_fields})

    def decisive(self) -> dict[str, Any]:
        """The settings that decide what a run learns, by dotted name."""
        return {
            name: value
            for name, value in flatten(self.model_dump(mode="json")).items()
            if name.partition(".")[0] in Recipe.model_fields or name in ("data.image_size", "data.skip_bad")
        }


def _leaves(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _leaves(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


FIELDS = dict(_leaves(Settings))
"""Every setting by its dotted name."""


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted names. A setting whose value is itself a mapping stays whole."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        name = prefix + str(key).strip().lower().replace("-", "_")
        if not any(field.startswith(f"{name}.") for field in FIELDS):
            entries = {name: value}
        elif value is None or isinstance(value, Mapping):
            entries = flatten(value or {}, f"{name}.")
        else:
            example = next(field for field in FIELDS if field.startswith(f"{name}."))
            raise InputError(f"{name} is a section, not a setting: set one such as {example}")
        if twice := sorted(flat.keys() & entries.keys()):
            raise InputError(f"{twice[0]} is set twice")
        flat |= entries
    return flat


def override(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """`settings` with `changes`, whose names are dotted or nested. `tune.space.seed` sets one entry of `tune.space`."""
    tree = settings.model_dump()
    for name, value in flatten(changes).items():
        field = _field(name)
        *sections, leaf = field.split(".")
        section = tree
        for key in sections:
            section = section[key]
        if name == field:
            section[leaf] = _as_meant(name, value)
        elif isinstance(section[leaf], dict):
            section[leaf][name.removeprefix(f"{field}.")] = value
        else:
            raise InputError(f"unknown setting {name}; did you mean {field}?")
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def to_yaml(settings: Settings) -> str:
    """The text of a file that `--config` takes."""
    return yaml.safe_dump({"format": FORMAT, **settings.model_dump(mode="json")}, sort_keys=False, allow_unicode=True)


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} was {before.get(name, 'unset')} and is now {after.get(name, 'unset')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def _as_meant(name: str, value: Any) -> Any:
    """One item stands for a list of one, and a choice may be in any letter case."""
    field = FIELDS[name]
    if isinstance(value, bool) and not isinstance(field.default, bool):  # pydantic would take it for 0 or 1.
        raise InputError(f"{name} = {value}: is not a switch")
    if not isinstance(value, str):
        return value
    if isinstance(field.default, tuple):
        return [value]
    choices = [choice for part in get_args(field.annotation) for choice in get_args(part) or [part]]
    return next(
        (choice for choice in choices if isinstance(choice, str) and choice.lower() == value.strip().lower()), value
    )


def _field(name: str) -> str:
    for field in FIELDS:
        if name == field or name.startswith(f"{field}."):
            return field
    close = [field for field in FIELDS if field.endswith(f".{name}")] or difflib.get_close_matches(name, FIELDS, 1)
    hint = f"did you mean {' or '.join(close)}?" if close else "`lcm settings` lists them all"
    raise InputError(f"unknown setting {name}; {hint}")


def _explain(error: ValidationError) -> str:
    """The first bad value. One that may have several types fails once for each, and gets all the reasons."""
    problems = error.errors()
    place = ".".join(map(str, problems[0]["loc"]))
    name = next((field for field in FIELDS if f"{place}.".startswith(f"{field}.")), place)
    reasons = dict.fromkeys(
        problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
        for problem in problems
        if ".".join(map(str, problem["loc"])).startswith(name) and repr(problem["input"]) == repr(problems[0]["input"])
    )
    value = f" = {problems[0]['input']!r}" if name in FIELDS else ""
    return f"{name or 'settings'}{value}: {', or '.join(reasons)}"
