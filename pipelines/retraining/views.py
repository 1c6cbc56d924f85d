"""The same scenes as each of two versions must see them for their likelihoods to be comparable."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lcm.model import Model
from lcm.scenes import Scenes
from lcm.schema import Attribute
from lcm.structure.coding import Variable


def names(axes: Sequence[Attribute]) -> list[str]:
    return [axis.name for axis in axes]


def variables(model: Model) -> dict[str, Variable]:
    """How the model codes each attribute of its objects."""
    return dict(zip(names(model.found.attributes), model.coding.variables, strict=False))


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
    theirs, ours = _recode(scenes.values, new.attributes, old.attributes), scenes.values.clone()
    old_names, new_names = names(old.attributes), names(new.attributes)
    for name in shared_attributes(current, candidate):
        before, after = theirs[..., old_names.index(name)], ours[..., new_names.index(name)]
        hidden = variables(current)[name].encode(before).isnan() | variables(candidate)[name].encode(after).isnan()
        hidden |= _lacks_new_cause(current, candidate, scenes, name)
        before[hidden] = after[hidden] = torch.nan
    labels = _translate(scenes.labels.double(), new.labels, old.labels).nan_to_num(-1).long()
    scene_values = _recode(scenes.scene_values, new.scene_attributes, old.scene_attributes)
    return (
        replace(scenes, labels=labels, values=theirs, scene_values=scene_values, images=None),
        replace(scenes, values=ours, images=None),
    )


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


def _recode(values: Tensor, source: Sequence[Attribute], target: Sequence[Attribute]) -> Tensor:
    """[..., source] → [..., target], with NaN for what the source does not have."""
    recoded = values.new_full((*values.shape[:-1], len(target)), torch.nan)
    known = {axis.name: (index, axis.words) for index, axis in enumerate(source)}
    for column, axis in enumerate(target):
        index, words = known.get(axis.name, (None, ()))
        if index is not None and bool(words) == bool(axis.words):
            recoded[..., column] = _translate(values[..., index], words, axis.words) if words else values[..., index]
    return recoded


def _translate(indexes: Tensor, source: Sequence[str], target: Sequence[str]) -> Tensor:
    """Indexes into `source` as indexes into `target`; NaN for NaN, for −1 and for a word that `target` lacks."""
    places = {word: place for place, word in enumerate(target)}
    table = indexes.new_tensor([*(places.get(word, torch.nan) for word in source), torch.nan])
    return table[indexes.nan_to_num(-1).long()]
