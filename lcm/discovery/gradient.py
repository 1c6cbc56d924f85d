"""The paper's learner: every edge at once, by gradient descent on nll + γ·MC + δ·DAG.

Each edge has a chance P = σ(existence) · σ(direction), as in ENCO (Lippe et al., 2022), and each object draws its own
graph. DAG = sparsity·ΣP + ridge·ΣP² + α·h + ρ·h², with h the spectral radius of P per attribute, under the augmented
Lagrangian of NOTEARS (Zheng et al., 2018). The likelihood's gradient in P is the change in nll when one gate is flipped
(Titsias and Lázaro-Gredilla, 2015). Unlike a straight-through estimate it is unbiased, which the directions need.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lcm.devices import upload
from lcm.discovery import thresholds
from lcm.discovery.constraints import Constraints
from lcm.discovery.gated import GatedNetworks, Objects
from lcm.discovery.learner import Estimate, Step
from lcm.distributed import Communicator
from lcm.randomness import Purpose
from lcm.scm.jacobian import cyclicity
from lcm.scm.mechanism import Cause
from lcm.scm.objective import Multipliers, dag_term
from lcm.scm.table import Table
from lcm.settings import Recipe

Terms = Callable[[int, Multipliers], dict[str, Tensor]]
"""This worker's parts of the objective's terms, at the update with the given number."""
Minimiser = Callable[[list[tuple[list[Tensor], float]], Terms], Iterator[Step]]
"""Descends on the terms, in some lists of parameters, each with its rate."""


class GradientLearner:
    """Every worker has the whole `table`, and takes its share of each batch. `weights` are trained in place.

    `earlier` holds the (cause, effect) pairs of an earlier model, whose directions are kept.
    """

    def __init__(
        self,
        weights: dict[str, Tensor],
        table: Table,
        comm: Communicator,
        constraints: Constraints,
        recipe: Recipe,
        earlier: Sequence[tuple[int, int]],
        minimise: Minimiser,
    ) -> None:
        self.comm, self.recipe, self.earlier, self.minimise = comm, recipe, earlier, minimise
        self.expansion, self.weights = table.expansion, weights
        self.allowed, self.required = (_mask(each, table) for each in (constraints.allowed, constraints.required))
        if not self.allowed.any():
            return
        fresh, size = GatedNetworks.fresh(table, self._generator(-1)), table.expansion.attributes
        gates = {
            "existence": torch.full_like(self.allowed, thresholds.FIRST_LOGIT),
            "direction": self.allowed[:, :size] * 0,
        }
        weights |= {name: weights.get(name, each).to(each) for name, each in (fresh.weights | gates).items()}
        self.objects, self.networks = Objects.of(table), replace(fresh, weights={n: weights[n] for n in fresh.weights})

    def steps(self) -> Iterator[Step]:
        """They end early once the graph is acyclic and no gate is in doubt."""
        if self.weights:
            rates = [
                (list(self.networks.weights.values()), thresholds.NETWORK_RATE),
                ([self.weights["existence"]], thresholds.EXISTENCE_RATE),
                ([self.weights["direction"]], thresholds.DIRECTION_RATE),
            ]
            for step in self.minimise(rates, self.terms):
                if step.terms.get("h") == 0 and (self.chances() - 0.5).abs().min() > 0.5 - thresholds.SETTLED:
                    return
                yield step

    def chances(self) -> Tensor:
        """P [D, V − 1]: of each edge, with effects in rows. An edge whose reverse is not allowed has no rival."""
        size, direction = len(self.allowed), self.weights["direction"]
        way = 1 - ((direction.T - direction) / 2).sigmoid() * self.allowed[:, :size].T
        way = torch.nn.functional.pad(way, (0, self.allowed.shape[1] - size), value=1)
        return (self.weights["existence"].sigmoid() * way * self.allowed).maximum(self.required)

    def terms(self, update: int, multipliers: Multipliers) -> dict[str, Tensor]:
        generator, structure, share = self._generator(update), self.recipe.structure, 1 / self.comm.size
        batch, variables = thresholds.OBJECTS_PER_SCENE * structure.batch_size, self.allowed.shape[1]
        rows, others, flipped, draws = (
            upload(each[self.comm.rank :: self.comm.size], self.allowed.device)
            for each in (
                *torch.randint(len(self.objects.inputs), (2, batch), generator=generator),
                (torch.arange(batch) + update * batch)[:, None] % variables == torch.arange(variables),
                torch.rand(batch, variables, generator=generator),
            )
        )
        for name in ("existence", "direction"):
            self.weights[name].detach().clamp_(-thresholds.LARGEST_LOGIT, thresholds.LARGEST_LOGIT)
        objects, chances = Objects(*(each[rows] for each in self.objects)), self.chances()
        if update < thresholds.FIXED_GATES * thresholds.UPDATES * structure.relax_steps:
            chances = chances.detach()
        gates = (chances.detach()[:, None] - draws.masked_fill(~objects.known, 1)).sign_().clamp_min_(0)
        nll = self.networks.nll(objects, gates)
        with torch.no_grad():
            flipped = (flipped & objects.known).to(gates)
            change = self.networks.nll(objects, (gates - flipped).abs_()) - nll
            opening = 1 - 2 * gates.gather(2, flipped.argmax(1).expand(len(gates), -1)[..., None])[..., 0]
            slope = (change.clamp(-thresholds.LARGEST_FLIP, thresholds.LARGEST_FLIP) * opening) @ flipped * variables
        h = cyclicity(chances[:, : len(chances)]) / len(chances)
        return {
            "nll": (nll.sum() + (slope * (chances - chances.detach())).sum()) / batch,
            "mc": self.networks.inconsistency(objects.labels, self.objects.labels[others]).sum() / batch,
            "dag": dag_term(chances, h, self.recipe.objective, multipliers) * share,
            "h": h * share,
        }

    @property
    def estimate(self) -> Estimate:
        """The order takes, each time, the attribute with the least weight of edges from those that are left."""
        chances = self.comm.broadcast(self.chances().detach() if self.weights else self.allowed).cpu().double()
        weight, left, order = chances.clone(), list(self.expansion.effects), list[int]()
        for cause, effect in self.earlier:
            weight[effect, cause] = thresholds.EARLIER_STRENGTH
        weight += thresholds.REQUIRED_STRENGTH * self.required.cpu()
        while left:
            order.append(left.pop(int(weight[left][:, left].sum(1).argmin())))
        likely = (chances > 0.5).nonzero().tolist()
        return Estimate(tuple(order), proposed=tuple((c, e) for e, c in likely if c not in order[order.index(e) :]))

    def _generator(self, update: int) -> torch.Generator:
        return torch.Generator().manual_seed(hash((Purpose.BATCH.value, self.recipe.seed, update)) % 2**32)


def _mask(causes: Sequence[frozenset[Cause]], table: Table) -> Tensor:
    """[D, V − 1]: 1 at the given causes of each effect that are the object's own variables, if both vary."""
    varies = [bool(each.width) for each in table.expansion.variables[:-1]]
    rows = [
        [varies[e] and it and Cause(False, c) in its for c, it in enumerate(varies)] for e, its in enumerate(causes)
    ]
    return table.coded.new_tensor(rows).view(len(causes), len(varies))
