"""What the annotated scenes say of themselves: which values to trust, which labels lack one, and if they are enough."""

from dataclasses import replace

import torch
from torch import Tensor

from lcm.data.cleaning.dependence import find_dependence
from lcm.data.cleaning.outliers import fit_fences
from lcm.data.scenes import Scenes
from lcm.data.schema import FEWEST_SCENES, Schema

CHANCE_GAP = 0.01  # An attribute is absent on a label whose gaps are less likely than this to be ordinary ones.
ENOUGH_SCENES = 500  # At three objects each, an edge at the gain floor for pixels is significant in so many.
ENOUGH_SHARE = 0.5  # With this share annotated, readings would at most double the sample, and add their errors.


def without_outliers(scenes: Scenes, schema: Schema) -> Scenes:
    """The scenes with sentinels and slipped units missing."""
    return fit_fences(scenes.objects.to("cpu"), schema)(scenes) if scenes.values.isfinite().any() else scenes


def in_blocks(scenes: Scenes, schema: Schema) -> Scenes:
    """For cross-validation: repeats lose their annotations, and scenes that depend on each other share a `group`."""
    annotated = scenes.values.isfinite().flatten(1).any(1)
    if not annotated.any():
        return scenes
    block = torch.zeros_like(scenes.identity)
    block[annotated] = torch.from_numpy(find_dependence(scenes.objects[annotated].to("cpu"), schema).block).to(block)
    values = scenes.values.masked_fill(block[:, None, None] < 0, torch.nan)
    scene_values = scenes.scene_values.masked_fill(block[:, None] < 0, torch.nan)
    group = torch.where(annotated, block, -1) if block.max() > 0 else scenes.group
    return replace(scenes, values=values, scene_values=scene_values, group=group)


def absent_attributes(scenes: Scenes, labels: int) -> Tensor:
    """[L, D] bool: no annotated object of the label has the attribute, where those of other labels mostly do."""
    objects, known = _counts(scenes, labels)
    rate = known.sum(0) / (objects * (known > 0)).sum(0).clamp_min(1)
    return (known == 0) & ((1 - rate) ** objects < CHANCE_GAP)


def suffice(scenes: Scenes, share: float, labels: int) -> bool:
    """Whether the rarest attribute is annotated on enough of `scenes`, or of a data set with `share` annotated."""
    annotated = scenes[scenes.values.isfinite().flatten(1).any(1)]
    if not len(annotated):
        return False
    objects, _ = _counts(annotated, labels)
    expected = annotated.present.sum() - (objects * absent_attributes(annotated, labels)).sum(0)
    rates = annotated.values.isfinite().sum((0, 1)) / expected, annotated.scene_values.isfinite().float().mean(0)
    rate = float(torch.cat(rates).min())
    return rate * len(annotated) >= (FEWEST_SCENES if rate * share >= ENOUGH_SHARE else ENOUGH_SCENES)


def _counts(scenes: Scenes, labels: int) -> tuple[Tensor, Tensor]:
    """In the scenes that have any attribute: the objects [L, 1] of each label, and those [L, D] with each attribute."""
    known = scenes.values.isfinite()
    chosen = scenes.present & known.flatten(1).any(1, keepdim=True)
    member = (scenes.labels[chosen] == torch.arange(labels, device=known.device)[:, None]).double()
    return member.sum(1, keepdim=True), member @ known[chosen].double()
