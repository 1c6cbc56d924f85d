"""The same scenes as each of two versions must see them for their likelihoods to be comparable."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute
from lcm.model import Model
from lcm.scm.basis import Variable


def names(axes: Sequence[Attribute]) -> list[str]:
    return [axis.name for axis in axes]


def variables(model: Model) -> dict[str, Variable]:
    """How the model codes each attribute of its objects."""
    return dict(zip(names(model.found.attributes), model.g_z.expansion.variables, strict=False))


def shared_attributes(current: Model, candidate: Model) -> list[str]:
    """Those that both model in the same way: a probability cannot be compared with a density, nor with a constant."""
    old = variables(current)
    return [
        name
        for name, new in variables(candidate).items()
        if name in old and old[name].discrete == new.discrete and old[name].width and new.width
    ]


def views(current: Model, candidate: Model, scenes: Scenes) -> tuple[Scenes, Scenes]:
    """From objects on the candidate's axes, what the current version and the candidate are given.

    A shared value is hidden from both if either cannot code it, as with a new word, or if it depends on a new
    attribute that the scene lacks, as older scenes do.
    """
    old, new = current.found, candidate.found
    ours = replace(scenes, values=scenes.values.clone(), images=None)
    theirs = replace(scenes, values=scenes.values.clone(), images=None).conformed(new, old)
    old_names, new_names = names(old.attributes), names(new.attributes)
    for name in shared_attributes(current, candidate):
        before, after = theirs.values[..., old_names.index(name)], ours.values[..., new_names.index(name)]
        hidden = variables(current)[name].encode(before).isnan() | variables(candidate)[name].encode(after).isnan()
        hidden |= _lacks_new_cause(current, candidate, scenes, name)
        before[hidden] = after[hidden] = torch.nan
    return theirs, ours


def _lacks_new_cause(current: Model, candidate: Model, scenes: Scenes, effect: str) -> Tensor:
    """[S, K] bool."""
    lacking = torch.zeros_like(scenes.present)
    for edge in candidate.graph.edges:
        if edge.effect != effect:
            continue
        if edge.scope == "scene" and edge.cause not in names(current.found.scene_attributes):
            lacking |= scenes.scene_values[:, names(candidate.found.scene_attributes).index(edge.cause), None].isnan()
        elif edge.scope != "scene" and edge.cause not in names(current.found.attributes):
            missing = scenes.values[..., names(candidate.found.attributes).index(edge.cause)].isnan() & scenes.present
            lacking |= missing if edge.scope == "object" else missing.any(1, keepdim=True)
    return lacking
