"""What differs between the graphs of two versions."""

from collections.abc import Collection

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.graph import Edge
from lcm.inference import Triples
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from pipelines.retraining.decision import Changes
from pipelines.retraining.views import names, views

CHANGE = 0.15
"""The share of their size by which an edge's slopes must differ for its mechanism to have changed."""


def find_changes(current: Model, candidate: Model, scenes: Scenes, refitted: Collection[str]) -> Changes:
    """`refitted` names the attributes that the two versions predict differently beyond noise.

    An edge into one of them has changed if its slopes differ at the same points: the objects of `scenes`, which are on
    the candidate's axes.
    """
    comparison = compare_graphs(candidate.graph, current.graph)
    suspects = [edge for edge in comparison.shared if edge.effect in refitted]
    changed = []
    if suspects:
        theirs, ours = views(current, candidate, scenes)
        before, after = _Slopes(current, theirs), _Slopes(candidate, ours)
        for edge in suspects:
            if _differ(
                before.of(edge, comparison.predicates.get(edge.predicate or "")), after.of(edge, edge.predicate)
            ):
                changed.append(edge)
    explained = {edge.effect for edge in (*comparison.extra, *comparison.missing, *changed)}
    old, new = current.found, candidate.found
    known = names(old.attributes + old.scene_attributes)
    return Changes(
        appeared=comparison.extra,
        vanished=comparison.missing,
        changed=changed,
        shifted=[name for name in refitted if name not in explained],
        new_attributes=[name for name in names(new.attributes + new.scene_attributes) if name not in known],
        new_labels=[label for label in new.labels if label not in old.labels],
    )


class _Slopes:
    def __init__(self, model: Model, scenes: Scenes) -> None:
        self.model, self.present = model, scenes.present
        self.jacobian = model.jacobian(scenes).detach()
        self.triples: Triples = model.infer(scenes).triples

    def of(self, edge: Edge, predicate: str | None) -> Tensor:
        """The edge's slope in the user's units, at each object [S, K] or pair [S, K, K]; NaN where it does not act."""
        own, shared = names(self.model.found.attributes), names(self.model.found.scene_attributes)
        effect = own.index(edge.effect)
        cause = len(own) + shared.index(edge.cause) if edge.scope == "scene" else own.index(edge.cause)
        variables = self.model.g_z.expansion.variables
        units = variables[effect].scale / variables[cause].scale
        rows = self.jacobian[:, len(shared) + effect :: len(own)] * units
        if edge.scope == "scene":
            return rows[..., cause - len(own)].where(self.present, torch.nan)
        pairs = rows[..., len(shared) + cause :: len(own)]
        if edge.scope == "object":
            return pairs.diagonal(dim1=1, dim2=2).where(self.present, torch.nan)
        acts = torch.zeros_like(pairs, dtype=torch.bool)
        chosen = self.triples.predicate == self.model.graph.predicates.index(predicate or "")
        acts[self.triples.scene[chosen], self.triples.subject[chosen], self.triples.object[chosen]] = True
        return pairs.where(acts, torch.nan)


def _differ(before: Tensor, after: Tensor) -> bool:
    both = before.isfinite() & after.isfinite()
    before, after = before[both], after[both]
    return bool((after - before).abs().sum() > CHANGE * torch.maximum(before.abs(), after.abs()).sum())
