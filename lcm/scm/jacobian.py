"""The Jacobian J = ∂s/∂z = I − C of the structural model, in closed form, and the cyclicity of its graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lcm.distributed import Communicator
from lcm.scm.constants import ABSENT_SLOPE, PERRON_SHIFT, PERRON_SQUARINGS
from lcm.scm.equation import Equation
from lcm.scm.forest import reach
from lcm.scm.table import Table


def slopes(equations: Sequence[Equation], table: Table, of_parent: bool = False) -> Tensor:
    """[D, V, N]: a block of C at every object: ∂f/∂variable, or ∂h/∂variable at each object as the parent."""
    blocks = [
        form.slopes({e.target: e.mechanism for e in equations if type(e.mechanism) is form}, table, of_parent)
        for form in dict.fromkeys(type(each.mechanism) for each in equations)
    ]
    return (
        sum(blocks[1:], blocks[0]) if blocks else table.coded.new_zeros(table.expansion.attributes, *table.coded.shape)
    )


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
