"""The structural terms of the objective, and the augmented Lagrangian schedule.

    loss = reconstruction + nll + β·CC + γ·MC + δ·DAG,    DAG = ridge·‖C‖² + sparsity·‖C‖₁ + α·h + ρ·h²

C is the root mean square of the mechanisms' Jacobian over the global batch, and h its cyclicity.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lcm.distributed import Communicator, mean
from lcm.scm.constants import LARGEST_RHO
from lcm.scm.jacobian import cyclicity, mean_square, slopes
from lcm.scm.likelihood import Structure, log_likelihood
from lcm.scm.table import Table
from lcm.settings import LagrangianSettings, ObjectiveSettings


@dataclass(frozen=True)
class Multipliers:
    """An update leaves them on the device of h, until they are `read`."""

    alpha: float | Tensor
    rho: float | Tensor

    def updated(self, h: Tensor, settings: LagrangianSettings) -> Self:
        """α ← α + ρ·h and ρ ← growth·ρ, while a cycle is left."""
        h = h.detach().double().clamp_min(0)
        rho = torch.zeros_like(h) + self.rho
        grown = torch.where(h > 0, (rho * settings.growth).clamp_max(LARGEST_RHO), rho)
        updated = replace(self, alpha=self.alpha + rho * h, rho=grown)
        return updated.read() if h.is_cpu else updated

    def read(self) -> Self:
        """As plain numbers, which is how they are logged and stored."""
        return replace(self, alpha=float(self.alpha), rho=float(self.rho))


def structural_terms(
    structure: Structure,
    table: Table,
    comm: Communicator,
    settings: ObjectiveSettings,
    multipliers: Multipliers,
    step: int,
) -> dict[str, Tensor]:
    """`nll` per object, `mc`, `dag` and `h`; the same on every worker."""
    nll = mean(comm, -log_likelihood(structure, table).sum(), _objects(table)).to(table.coded.dtype)
    return {"nll": nll} | jacobian_terms(structure, table, comm, settings, multipliers, step)


def jacobian_terms(
    structure: Structure,
    table: Table,
    comm: Communicator,
    settings: ObjectiveSettings,
    multipliers: Multipliers,
    step: int,
) -> dict[str, Tensor]:
    block = slopes(structure.base, table)
    strength = (mean_square(block, comm, table.present)[:, :-1] + 1e-10).sqrt()
    h = cyclicity(strength[:, : len(strength)])
    dag = dag_term(strength, h, settings, multipliers)
    return {"mc": mechanism_consistency(structure, table, block, comm, step), "dag": dag, "h": h}


def dag_term(strength: Tensor, h: Tensor, settings: ObjectiveSettings, multipliers: Multipliers) -> Tensor:
    """ridge·‖C‖² + sparsity·‖C‖₁ + α·h + ρ·h², of the edges' `strength` C and its cyclicity `h`."""
    size = settings.ridge * strength.square().sum() + settings.sparsity * strength.sum()
    return (size + multipliers.alpha * h + multipliers.rho * h * h).to(size.dtype)


def mechanism_consistency(structure: Structure, table: Table, block: Tensor, comm: Communicator, step: int) -> Tensor:
    """MC: the mean of ‖J(z, y) − J(z, y′)‖ between an object's own class and another, at the same point z.

    `block` is J at the objects' own classes. Over the steps, y′ runs through all the other classes.
    """
    classes = table.expansion.classes
    if len(classes) < 2:
        return block.new_zeros(())
    place = torch.searchsorted(classes, table.filled[-1].long())
    other = classes[(place + 1 + step % (len(classes) - 1)) % len(classes)]
    gap = (block - slopes(structure.base, table.relabelled(other)))[:, :-1]
    norms = (gap.square().sum((0, 1)) + 1e-8).sqrt() - 1e-4
    return mean(comm, (norms if table.present is None else norms * table.present).sum(), _objects(table))


def total_loss(terms: dict[str, Tensor], settings: ObjectiveSettings) -> Tensor:
    """The weighted sum. Perception's own terms come weighted, and `h` is only watched."""
    weights = {"cc": settings.beta, "mc": settings.gamma, "dag": settings.delta, "h": 0.0}
    return torch.stack([weights.get(name, 1.0) * term for name, term in terms.items()]).sum()


def _objects(table: Table) -> Tensor | int:
    return len(table) if table.present is None else table.present.sum()
