"""The Jacobian J = ∂s/∂z = I − C of the structural model, in closed form, and the cyclicity of its graph."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lcm.distributed import Communicator
from lcm.scm.equation import Equation
from lcm.scm.forest import reach
from lcm.scm.table import Column, Table

Indexes = NDArray[np.int64]

ABSENT = 0.02
"""A root-mean-square slope below this closes no cycle."""


def slopes(equations: Sequence[Equation], table: Table, of_parent: bool = False) -> Tensor:
    """[D, V, N]: a block of C at every object: ∂f/∂variable, or ∂h/∂variable at each object as the parent.

    It is 0 for an attribute that has none of the equations. For a word's logits, it is their root mean square.
    """
    size, variables = table.expansion.attributes, len(table.coded)
    shapes = tuple((each.target, each.columns, each.weights.shape[2]) for each in equations)
    rows, *indexes = _product_rule(shapes, table.expansion.owners, size, variables, of_parent)
    source, place, moved, held = (torch.as_tensor(each, device=table.count.device) for each in indexes)
    weights = torch.cat([table.coded.new_zeros(0), *(each.weights.mean(0).flatten() for each in equations)])
    weights = weights.new_zeros(rows * len(moved)).index_add(0, place, weights.index_select(0, source))
    factors = table.slopes.index_select(0, moved) * table.features.index_select(0, held)
    found = (weights.view(variables, rows, -1) @ factors.unflatten(0, (variables, -1))).transpose(0, 1)
    if not (words := [each for each in equations if each.discrete]):
        return found
    numbers, *logits = found.split([size, *(each.weights.shape[2] for each in words)])
    lengths = [torch.linalg.vector_norm(each, dim=0) / len(each) ** 0.5 for each in logits]
    return numbers.index_copy(0, source.new_tensor([each.target for each in words]), torch.stack(lengths))


@lru_cache(32)
def _product_rule(
    shapes: tuple[tuple[int, tuple[Column, ...], int], ...],
    owners: tuple[int, ...],
    size: int,
    variables: int,
    of_parent: bool,
) -> tuple[int, Indexes, Indexes, Indexes, Indexes]:
    """All slopes in one variable are one product of matrices: [rows, terms] of weights, by [terms, N].

    A term is the derivative of a `moved` feature times a `held` one. There is a row for each attribute, and then one
    for each level of a word. Gives the rows, where each weight is and where it goes, and each variable's terms.
    """
    terms: list[dict[tuple[int, int], int]] = [{(0, 0): 0} for _ in range(variables)]
    entries, rows, start = [], size, 0
    for target, columns, outputs in shapes:
        its_rows = range(rows, rows := rows + outputs) if outputs > 1 else [target]
        for index, (column, row) in enumerate(product(columns, its_rows), start):
            for term in ((column.first, column.second), (column.second, column.first)):
                if term[0] and column.of_parent == of_parent:
                    known = terms[owners[term[0]]]
                    entries.append((index, owners[term[0]], row, known.setdefault(term, len(known))))
        start += len(columns) * outputs
    width = max(map(len, terms))
    source, variable, row_of, term_of = np.array(entries, np.int64).reshape(-1, 4).T
    moved, held = np.array([[*known, *[(0, 0)] * (width - len(known))] for known in terms]).reshape(-1, 2).T
    return rows, source, (variable * rows + row_of) * width + term_of, moved, held


def mean_square(block: Tensor, comm: Communicator, weight: Tensor | None = None) -> Tensor:
    """[D, V]: over all workers' objects. A root mean square is not linear in the batch, so take the root after this."""
    count = block.new_full((), block.shape[2]) if weight is None else weight.sum()
    squares = block * (block if weight is None else block * weight)
    sums = comm.sum(torch.cat([squares.sum(2).flatten(), count[None]]))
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
