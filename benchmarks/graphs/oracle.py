"""The posterior over relations under a mechanical world's own equations and its own way of building scenes."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from benchmarks.drawing import Truth
from lcm.worlds.mechanical import Law, MechanicalWorld

DENSITIES = {
    "normal": stats.norm(),
    "uniform": stats.uniform(-(3**0.5), 2 * 3**0.5),
    "laplace": stats.laplace(0, 0.5**0.5),
    "gumbel": stats.gumbel_r(-0.45, 0.78),
    "exponential": stats.expon(-1),
}


HIDDEN_VALUES = 200


def true_posterior(world: MechanicalWorld, truths: Sequence[Truth], slots: int) -> Tensor:
    """[S, K subject, K object, R], for a world of one forest whose attributes are all plain numbers."""
    posterior = torch.zeros(len(truths), slots, slots, len(world.predicates))
    for count in range(2, slots + 1):
        scenes = [index for index, truth in enumerate(truths) if len(truth["objects"]) == count]
        if scenes and world.predicates:
            posterior[scenes, :count, :count] = _integrated(world, [truths[index] for index in scenes], count).float()
    return posterior


def _integrated(world: MechanicalWorld, truths: Sequence[Truth], count: int) -> Tensor:
    """Over the scene's hidden cause, if it has one, at equally likely values."""
    values: list[dict[str, float]] = [{}]
    for name, node in world.scene.items():
        if node.hidden:
            quantiles = DENSITIES[node.law.noise].ppf((np.arange(HIDDEN_VALUES) + 0.5) / HIDDEN_VALUES)
            values = [{name: (node.law.spread * each - node.centre) / node.scale} for each in quantiles]
    posteriors, evidence = zip(*(_posterior(world, truths, count, each) for each in values), strict=True)
    return torch.einsum("us,us...->s...", torch.stack(evidence).softmax(0), torch.stack(posteriors))


def _posterior(
    world: MechanicalWorld, truths: Sequence[Truth], count: int, hidden: dict[str, float]
) -> tuple[Tensor, Tensor]:
    """Also each scene's log-likelihood, up to a constant.

    Objects came one by one in an unknown order, so sum over the orders, by the subsets that came first.
    """
    labels = np.array([[each["label"] for each in truth["objects"]] for truth in truths])
    own = {
        name: (np.array([[each["attributes"][name] for each in truth["objects"]] for truth in truths]) - node.origin)[
            ..., None
        ]
        / node.unit
        for name, node in world.nodes.items()
    }
    parent = {name: values.transpose(0, 2, 1) for name, values in own.items()}
    for name, node in world.scene.items():
        if not node.hidden:
            own[name] = (np.array([truth["scene"][name] for truth in truths]) - node.origin)[:, None, None] / node.unit
    own |= hidden

    def log_density(name: str, relation: Law | None) -> Tensor:
        node = world.nodes[name]
        law, offset = relation or node.law, np.vectorize(lambda label: node.offsets.get(label, 0.0))(labels)[..., None]
        noise = own[name] * node.scale + node.centre - offset - world.mean(name, own, relation, parent)
        return torch.from_numpy(np.maximum(DENSITIES[law.noise].logpdf(noise / law.spread), -25) - np.log(law.spread))

    ratios = [
        np.log(each.share) + sum(log_density(name, law) - log_density(name, None) for name, law in each.laws.items())
        for each in world.predicates.values()
    ]
    log_weights = torch.stack(ratios, dim=-1).requires_grad_()
    weights, free = log_weights.exp().sum(-1), 1 - sum(each.share for each in world.predicates.values())

    @cache
    def likelihood(present: frozenset[int]) -> Tensor | float:
        if len(present) == 1:
            return 1.0
        return sum(
            likelihood(present - {last}) * (free + weights[:, last, sorted(present - {last})].mean(1))
            for last in present
        )

    forests = torch.as_tensor(likelihood(frozenset(range(count)))).log()
    alone = torch.stack([log_density(name, None) for name in world.nodes]).sum((0, 2, 3))
    return torch.autograd.grad(forests.sum(), log_weights)[0], alone + forests.detach()


def true_slopes(world: MechanicalWorld, truth: Truth, scales: Sequence[float]) -> Tensor:
    """C [G + K·D, G + K·D] of one scene by finite differences. `scales` divide the attributes, then the scene's."""
    names, shared = sorted(world.nodes), sorted(world.scene)
    nodes = {**world.nodes, **world.scene}
    units = {name: nodes[name].unit / scale for name, scale in zip(names + shared, scales, strict=True)}
    places = [(None, name) for name in shared] + [(k, name) for k in range(len(truth["objects"])) for name in names]
    records = {None: truth["scene"], **dict(enumerate(each["attributes"] for each in truth["objects"]))}
    point = {(k, name): (records[k][name] - nodes[name].origin) / nodes[name].unit for k, name in places}
    acting = {
        (each["subject"], name): (law, each["object"])
        for each in truth["relations"]
        for name, law in world.predicates[each["predicate"]].laws.items()
    }

    def means(values: dict[tuple[int | None, str], float]) -> Tensor:
        def of(k: int | None) -> dict[str, float]:
            return {name: value for (owner, name), value in values.items() if owner in (k, None)}

        found = []
        for k, name in places:
            law, parent = acting.get((k, name), (None, None))
            found.append(
                0.0 if k is None else world.mean(name, of(k), law, of(parent)) / nodes[name].scale * units[name]
            )
        return torch.tensor(found, dtype=torch.float64)

    base = means(point)
    return torch.stack([(means(point | {at: point[at] + 1e-6}) - base) / 1e-6 / units[at[1]] for at in places], dim=1)
