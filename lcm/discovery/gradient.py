"""The paper's learner: every edge at once, under the augmented Lagrangian of NOTEARS (Zheng et al., 2018)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import networkx as nx
import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.discovery.constraints import Constraints
from lcm.discovery.graphs import strengths
from lcm.discovery.learner import Estimate, Step
from lcm.distributed import Communicator
from lcm.scm import noise
from lcm.scm.basis import BasisExpansion
from lcm.scm.equation import Equation
from lcm.scm.forest import break_cycles
from lcm.scm.likelihood import Structure
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Column, Table, arranged


def dense_structure(expansion: BasisExpansion, constraints: Constraints) -> Structure:
    """Every allowed edge within an object, with weight 0 and normal noise."""
    equations = []
    for target in expansion.effects:
        variable = expansion.variables[target]
        spans = [expansion.span(each.variable) for each in constraints.allowed[target] if not each.of_parent]
        features = [0, *(feature for span in spans for feature in span[: thresholds.DENSE_FEATURES])]
        weights = torch.zeros(1, len(features), len(variable.knots) if variable.discrete else 1)
        mechanism = SplineMechanism(arranged(Column(False, feature) for feature in features), weights)
        equations.append(Equation(target, mechanism, torch.zeros(3), noise.gaussian_heights().log()[None]))
    return Structure(tuple(equations))


@dataclass(frozen=True, eq=False)
class GradientLearner:
    """Trains `structure` in place. The strongest acyclic part of its Jacobian on `table` gives a causal order."""

    structure: Structure
    table: Table
    comm: Communicator
    constraints: Constraints
    earlier: Sequence[tuple[int, int]]  # the (cause, effect) pairs of an earlier model
    minimise: Callable[[list[Tensor], float], Iterator[Step]]  # the objective, in these parameters and at this rate

    def steps(self) -> Iterator[Step]:
        if parameters := [
            tensor for each in self.structure.base for tensor in (*each.mechanism.parameters(), each.spread)
        ]:
            yield from self.minimise(parameters, thresholds.GRADIENT_RATE)

    @property
    def estimate(self) -> Estimate:
        size = self.table.expansion.attributes
        strength = self.comm.broadcast(strengths(self.structure, self.table, self.comm)[0][:, :size])
        strength = (strength.cpu().double() + 1e-9).fill_diagonal_(0)
        for cause, effect in self.earlier:
            strength[effect, cause] = thresholds.EARLIER_STRENGTH
        for effect, causes in enumerate(self.constraints.required):
            strength[effect, [each.variable for each in causes if each.variable < size]] = thresholds.REQUIRED_STRENGTH
        graph = nx.from_numpy_array(break_cycles(strength[None])[0].T.numpy(), create_using=nx.DiGraph)
        return Estimate(tuple(each for each in nx.topological_sort(graph) if each in self.table.expansion.effects))
