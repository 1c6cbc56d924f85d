"""The Jacobian J = ∂s/∂z = I − C of the structural model, in closed form, and the cyclicity of its graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lcm.distributed import Communicator
from lcm.scm.constants import ABSENT_SLOPE, PERRON_SHIFT, PERRON_SQUARINGS
from lcm.scm.equation import Equation
from lcm.scm.forest import reach
from lcm.scm.mechanism import slopes_of
from lcm.scm.table import Table


def slopes(equations: Sequence[Equation], table: Table, of_parent: bool = False) -> Tensor:
    """[D, V, N]: a block of C at every object: ∂f/∂variable, or ∂h/∂variable at each object as the parent."""
    return slopes_of({each.target: each.mechanism for each in equations}, table, of_parent)


def mean_square(block: Tensor, comm: Communicator, weight: Tensor | None = None) -> Tensor:
    """[D, V]: over all workers' objects. A root mean square is not linear in the batch, so take the root after this."""
    count = block.new_full((), block.shape[2]) if weight is None else weight.sum()
    squares = block * (block if weight is None else block * weight)
    sums = comm.sum(torch.cat([squares.sum(2).flatten(), count[None]]))
    return (sums[:-1] / sums[-1].clamp_min(1e-9)).view(block.shape[:2])


def cyclicity(strength: Tensor) -> Tensor:
    """h: the spectral radius of non-negative `strength` [D, D], summed over its strongly connected components.

    It is exactly 0 on a DAG. Its gradient is u vᵀ / uᵀv, from each component's left and right Perron vectors
    (Lee et al., 2019: NO-BEARS).

    >>> cyclicity(torch.tensor([[0.0, 0.2], [0.8, 0.0]]))
    tensor(0.4000)
    """
    with torch.no_grad():
        eye = torch.eye(len(strength), dtype=torch.float64, device=strength.device)
        paths = reach(strength > ABSENT_SLOPE)
        together = (paths & paths.T).double().maximum(eye)
        power = strength * together + eye * PERRON_SHIFT  # Its powers converge to a multiple of v uᵀ.
        for _ in range(PERRON_SQUARINGS):
            power = power @ power
            power = power / (together @ power.diagonal())[:, None]
    return (strength * (power.T * (1 - eye)).to(strength.dtype)).sum()
