"""The Jacobian J = ∂s/∂z = I − C of the structural model, in closed form, and the cyclicity of its graph."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lcm.structure.equation import Equation
from lcm.structure.forest import reach
from lcm.structure.table import Table
from lcm.team import Team

ABSENT = 0.02
"""A root-mean-square slope below this closes no cycle."""


def slopes(equations: Iterable[Equation], table: Table, of_parent: bool = False) -> Tensor:
    """[D, V, N]: a block of C at every object. It is 0 for an attribute that has none of the equations."""
    found = {equation.target: equation.slopes(table, of_parent) for equation in equations}
    zero = torch.zeros_like(table.filled)
    return torch.stack([found.get(target, zero) for target in range(table.coding.attributes)])


def mean_square(block: Tensor, team: Team, weight: Tensor | None = None) -> Tensor:
    """[D, V]: over all workers' objects. A root mean square is not linear in the batch, so take the root after this."""
    weight = block.new_ones(block.shape[2]) if weight is None else weight
    sums = team.sum(torch.cat([(block.square() @ weight).flatten(), weight.sum()[None]]))
    return (sums[:-1] / sums[-1].clamp_min(1e-9)).view(block.shape[:2])


def cyclicity(strength: Tensor) -> Tensor:
    """h: the spectral radius of non-negative `strength` [D, D], summed over its strongly connected components.

    It is exactly 0 on a DAG. Its gradient is u vᵀ / uᵀv, from each component's left and right Perron vectors.

    >>> cyclicity(torch.tensor([[0.0, 0.2], [0.8, 0.0]]))
    tensor(0.4000)
    """
    with torch.no_grad():
        eye = torch.eye(len(strength), dtype=torch.float64, device=strength.device)
        paths = reach(strength > ABSENT)
        together = (paths & paths.T).double().maximum(eye)
        # The shift makes each component aperiodic, so that its powers converge, to a multiple of v uᵀ.
        power = strength * together + eye * 0.1
        for _ in range(16):
            power = power @ power
            power = power / (together @ power.diagonal())[:, None]
    return (strength * (power.T * (1 - eye)).to(strength.dtype)).sum()
