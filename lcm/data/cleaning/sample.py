"""The cleaned sample that a graph is learnt from, and the account of what was set aside."""

from dataclasses import dataclass, replace

import torch

from lcm.data.cleaning.dependence import find_dependence
from lcm.data.cleaning.outliers import Fences, fit_fences
from lcm.data.cleaning.repeats import without_repeats
from lcm.data.cleaning.summary import SampleSummary
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.distributed import Communicator


@dataclass(frozen=True)
class CleanSample:
    scenes: Scenes  # of all workers; `group` numbers the blocks of dependent scenes, and is None without any
    fences: Fences | None
    summary: SampleSummary
    design_effects: torch.Tensor | None = None  # [V, V]; see `Dependence`


def clean(share: Scenes, schema: Schema, comm: Communicator) -> CleanSample:
    """From each worker's `share` of a sample, without images. All get the same result, on the CPU."""
    scenes = share.gathered(comm).to("cpu")
    if scenes.position is not None:
        scenes = scenes[scenes.position.argsort()]
    scenes = scenes[scenes.identity.argsort(stable=True)]
    if not scenes.values.isfinite().any():
        summary = SampleSummary(scenes=len(scenes), independent_scenes=len(scenes), used_scenes=len(scenes))
        return CleanSample(replace(scenes, group=None), None, summary)
    once = without_repeats(scenes)
    fences = fit_fences(once, schema)
    fenced = fences(once)
    dependence = find_dependence(fenced, schema)
    block = comm.broadcast(torch.from_numpy(dependence.block))
    outliers = zip((*schema.attributes, *schema.scene_attributes), _cells(once) - _cells(fenced), strict=True)
    intervened = [] if once.intervened is None else once.intervened.sum((0, 1)).tolist()
    summary = SampleSummary(
        scenes=len(scenes),
        independent_scenes=round(dependence.effective),
        used_scenes=int((block >= 0).sum()),
        repeated_scenes=len(scenes) - len(once),
        repeated_objects=int(scenes.present.sum() - once.present.sum()),
        near_repeats=dependence.near_repeats,
        left_out=[f"{name!r}, which holds {why}" for name, why in schema.left_out],
        outliers={attribute.name: int(count) for attribute, count in outliers if count},
        intervened={each.name: count for each, count in zip(schema.attributes, intervened, strict=False) if count},
    )
    kept = replace(fenced, group=block if block.max() > 0 else None)[block >= 0]
    effects = dependence.design_effects
    return CleanSample(kept, fences, summary, effects if effects is None else comm.broadcast(torch.from_numpy(effects)))


def _cells(scenes: Scenes) -> torch.Tensor:
    """[D + G]: the values of each attribute."""
    return torch.cat([(~scenes.values.isnan()).sum((0, 1)), (~scenes.scene_values.isnan()).sum(0)])
