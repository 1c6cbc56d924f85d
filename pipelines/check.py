"""`lcm check`: read every scene as training would, and say what is there and what is wrong."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import BaseModel

from lcm.data.cleaning.sample import clean
from lcm.data.cleaning.summary import SampleSummary
from lcm.data.scenes import Scenes
from lcm.data.schema import FEWEST_SCENES, Schema, Supervision
from lcm.data.subsample import cost
from lcm.distributed import SingleProcess
from lcm.errors import InputError
from lcm.settings import StructureSettings
from pipelines.data.attributes import Names
from pipelines.data.ingest import describe, ingest
from pipelines.data.mapping import read_batches
from pipelines.data.settings import DataSettings
from pipelines.data.survey import Requested, Survey
from pipelines.shards.listing import Shard, list_shards, missing_shards
from pipelines.shards.problems import Problem
from pipelines.shards.publish import Progress
from pipelines.text import printable

_SHOWN = 12


class AttributeCount(BaseModel):
    name: str
    values: int
    words: list[str]


class Checked(BaseModel):
    format: Literal[1] = 1
    ok: bool
    """Whether training would get past reading the data."""
    shards: int
    scenes: int
    parts: dict[str, int]
    objects: int
    most_objects: int
    annotated: int
    regions: int
    """Scenes with boxes or given masks."""
    labels: dict[str, int]
    regimes: dict[str, int]
    attributes: list[AttributeCount]
    scene_attributes: list[AttributeCount]
    image_sizes: dict[str, int]
    """By width×height."""
    model_image_size: str | None
    supervision: Supervision | None
    ignored: dict[str, int]
    notes: list[str]
    problems: list[Problem]
    sample: SampleSummary | None
    """What training would set aside of the first scenes, as far as their attributes are given."""

    def text(self) -> str:
        images = _counted(self.image_sizes) + (f"; seen at {self.model_image_size}" if self.model_image_size else "")
        rows = {
            "shards": f"{self.shards:,}",
            "scenes": f"{self.scenes:,}: {_counted(self.parts)}",
            "objects": f"{self.objects:,}, at most {self.most_objects} in a scene",
            "annotated": f"{self.annotated:,} scenes",
            "regions": f"{self.regions:,} scenes" if self.regions else "",
            "labels": _counted(self.labels),
            "regimes": _counted(self.regimes),
            "attributes": _attributes(self.attributes, self.objects),
            "scene attributes": _attributes(self.scene_attributes, self.scenes),
            "images": images,
            "supervision": self.supervision or "impossible",
            "ignored members": _counted(self.ignored),
            "problems": f"{len(self.problems):,}",
        }
        lines = [f"{name:<18}{value or 'none'}" for name, value in rows.items()]
        lines += [f"  {problem}" for problem in self.problems]
        lines += self.sample.sentences() if self.sample else []
        return "\n".join(printable(line) for line in lines + self.notes)


def check(
    pattern: str, settings: DataSettings, supervision: Requested = "auto", *, progress: Progress | None = None
) -> Checked:
    shards = list_shards(pattern)
    lenient = settings.model_copy(update={"skip_bad": sys.maxsize})
    found = ingest(shards, lenient, supervision, thorough=True, progress=progress)
    survey, notes = found.survey, []
    try:
        schema = survey.schema(supervision, found.reading.image_size, describe(shards))
    except InputError as error:
        schema = None
        notes.append(str(error))
    if schema and survey.trainable < FEWEST_SCENES:
        notes.append(
            f"This set is too small to train on: it has {survey.trainable} training scenes with objects, and "
            f"needs at least {FEWEST_SCENES}. It can still be used with `lcm infer` and `lcm evaluate`."
        )
    notes += [f"{name!r} is left out: it holds {why} (data.keep overrides)." for name, why in survey.left_out.items()]
    if missing := missing_shards(shards):
        notes.append(f"A manifest lists {len(missing):,} more shards that are gone, such as {missing[0]}.")
    tolerable = len(found.problems) <= settings.skip_bad and all(problem.key is not None for problem in found.problems)
    return Checked(
        ok=schema is not None and tolerable,
        shards=len(shards),
        scenes=survey.scenes,
        parts=_commonest_first(Counter({str(part): scenes for part, scenes in survey.counts.items()})),
        objects=survey.objects,
        most_objects=survey.most_objects,
        annotated=survey.annotated,
        regions=survey.regional,
        labels=_commonest_first(survey.labels),
        regimes=_commonest_first(survey.regimes),
        attributes=_attribute_counts(survey.of_objects),
        scene_attributes=_attribute_counts(survey.of_scenes),
        image_sizes=_image_sizes(survey),
        model_image_size="{1}×{0}".format(*schema.image_size) if schema and schema.image_size else None,
        supervision=schema.supervision if schema else None,
        ignored={f".{ending}": members for ending, members in _commonest_first(survey.ignored).items()},
        notes=notes,
        problems=found.problems,
        sample=_examine(shards, schema, lenient) if schema and tolerable and survey.annotated else None,
    )


def _examine(shards: Sequence[Shard], schema: Schema, settings: DataSettings) -> SampleSummary | None:
    """Clean as many objects as the search reads by default."""
    given = schema.model_copy(update={"supervision": "attributes", "image_size": None, "left_out": ()})
    batches, objects = [], 0
    for batch in read_batches(shards, given, settings):
        batches.append(batch.scenes[batch.scenes.values.isfinite().flatten(1).any(1)])
        if (objects := objects + int(cost(batches[-1]).sum())) >= StructureSettings().search_objects:
            break
    return clean(Scenes.concatenate(batches), given, SingleProcess()).summary if objects else None


def _commonest_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _image_sizes(survey: Survey) -> dict[str, int]:
    return _commonest_first(Counter({f"{width}×{height}": scenes for (height, width), scenes in survey.sizes.items()}))


def _attribute_counts(names: Names) -> list[AttributeCount]:
    return [
        AttributeCount(name=a.name, values=names.values[a.name], words=list(a.categories)) for a in names.attributes
    ]


def _counted(counts: dict[str, int]) -> str:
    return _some(f"{name} ({count:,})" for name, count in counts.items())


def _attributes(attributes: list[AttributeCount], rows: int) -> str:
    def describe_one(attribute: AttributeCount) -> str:
        details = [f"{len(attribute.words)} categories"] if attribute.words else []
        details += [f"{attribute.values:,} given"] if attribute.values < rows else []
        return attribute.name + (f" ({', '.join(details)})" if details else "")

    return ", ".join(map(describe_one, attributes))


def _some(items: Iterable[str]) -> str:
    listed = list(items)
    return ", ".join(listed[:_SHOWN]) + (f" and {len(listed) - _SHOWN:,} more" if len(listed) > _SHOWN else "")
