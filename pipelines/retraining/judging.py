"""The candidate against the current version, on the `publication` scenes, which decide nothing else."""

from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.sources import Source
from lcm.data.splits import Places
from lcm.inference import batch_size, squared_errors
from lcm.model import Model
from pipelines.retrain_settings import RetrainSettings
from pipelines.retraining.changes import find_changes
from pipelines.retraining.contest import contest
from pipelines.retraining.corruption import signs_of_corruption
from pipelines.retraining.decision import Decision
from pipelines.retraining.views import names, shared_attributes, views

FEWEST_SCENES = 5
JACOBIAN_ENTRIES = 2**24
"""Bounds the scenes on which slopes are compared."""


@torch.no_grad()
def judge(decision: Decision, current: Model, candidate: Model, source: Source, settings: RetrainSettings) -> Decision:
    """The decision with its contests, its changes, and an objection if the candidate is worse.

    From pixels the versions compete twice: in image space, and in likelihood on the objects that the candidate sees,
    since likelihoods are comparable only under one encoder.
    """
    shared, changed = shared_attributes(current, candidate), decision.regime.changed if decision.regime else []
    losses, sample = _score(current, candidate, source, shared)
    objects = max(float(losses["objects"].mean()), 1e-9)
    contests = []
    if "mse" in losses:
        before, after = losses["mse"]
        contests.append(contest("image error", before, after, settings.tolerance * before.mean(), settings.confidence))
    refitted = []
    if shared:
        before, after = losses["nll"]
        contests.append(contest("nats per object", before, after, settings.tolerance, settings.confidence, objects))
        for name, pair in zip(shared, losses["attributes"].transpose(2, 0, 1), strict=True):
            # With the roles exchanged, "worse" says that the current version no longer fits this attribute.
            outdated = contest(name, pair[1], pair[0], settings.tolerance, settings.confidence, objects).worse
            # The residuals have shown a change already, but at both ends of a new edge. Only its effect gains.
            if outdated or (name in changed and np.mean(pair[0] - pair[1]) > settings.tolerance * objects):
                refitted.append(name)

    objections = [str(each) for each in contests if each.worse]
    if candidate.graph.withheld and not current.graph.withheld:
        objections.append(f"it asserts no graph: {candidate.graph.withheld}")
    if changed and (signs := list(signs_of_corruption(current, candidate, changed))):
        objections.append(f"the new shards look corrupt: {', '.join(signs)}")
    if not contests:
        objections.append("it shares no attribute with the current version; other data needs another registry")
    changes = find_changes(current, candidate, sample, refitted)
    return decision.model_copy(
        update={"contests": contests, "changes": changes, "objection": "; ".join(objections) or None}
    )


def _score(current: Model, candidate: Model, source: Source, shared: list[str]) -> tuple[dict[str, NDArray], Scenes]:
    """Losses [version, scene, ...] in the data's order, and some of the scenes' objects on the candidate's axes."""
    losses: defaultdict[str, list[Tensor]] = defaultdict(list)
    sample, places = None, []
    for scenes in source.scan("publication", batch_size(candidate.schema)):
        if not len(scenes):
            continue
        places.append(scenes.places)
        if scenes.images is not None:
            seen = [model.infer(scenes) for model in (current, candidate)]
            errors = [
                squared_errors(each.reconstruction, scenes.images) for each in seen if each.reconstruction is not None
            ]
            losses["mse"].append(torch.stack(errors))
            scenes = seen[1].objects
        else:
            scenes = candidate.encode(scenes).observed
        theirs, ours = views(current, candidate, scenes)
        totals, parts = zip(_likelihood(current, theirs, shared), _likelihood(candidate, ours, shared), strict=True)
        losses["nll"].append(torch.stack(totals))
        losses["attributes"].append(torch.stack(parts))
        losses["objects"].append(scenes.count.clamp_min(0)[None])
        if sample is None or len(sample) < len(scenes):
            sample = scenes
    assert sample is not None
    side = sample.values[0].numel() + sample.scene_values[0].numel()
    everywhere = Places.concatenate(places)
    order = np.lexsort([everywhere.order, everywhere.group])
    joined = {name: torch.cat(batches, dim=1).double().numpy()[:, order] for name, batches in losses.items()}
    return joined, sample[: max(1, JACOBIAN_ENTRIES // max(side, 1) ** 2)]


def _likelihood(model: Model, scenes: Scenes, shared: list[str]) -> tuple[Tensor, Tensor]:
    """−log p of the shared attributes, given whichever others they depend on: in all [S], and each [S, shared]."""
    inference, own = model.infer(scenes), names(model.found.attributes)
    others = [index for index, name in enumerate(own) if name not in shared]
    parts = inference.attribute_nll
    assert parts is not None
    return inference.nll - parts[:, others].sum(1), parts[:, [own.index(name) for name in shared]]
