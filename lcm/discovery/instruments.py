"""Edges that a regime refutes: it moves X far and leaves Y as it was, so X is no cause of Y, however they correlate.

These are the I-contradictory edges of IGSP (Wang, Solus, Yang and Uhler, 2017). Likelihood alone would keep such an
edge, and cancel it with another from the regime. The regime is an instrument for X, which estimates the slope as
ΔY / ΔX, and an equivalence test must show that slope to be negligible.
"""

import torch
from torch import Tensor

from lcm.discovery import thresholds
from lcm.distributed import Communicator
from lcm.scm.table import Table


def refuted_edges(table: Table, member: Tensor, variables: list[int], comm: Communicator) -> list[tuple[int, int]]:
    """As (cause, effect) among `variables`. Each regime of `member` [I, N] is compared with the first and largest."""
    expansion, member = table.expansion, member.double()
    first = table.features[[expansion.span(each)[0] for each in variables]].double()
    second = table.features[[expansion.span(each)[:2][-1] for each in variables]].double()
    seen = table.seen[variables].double()
    natural = torch.cat([table.natural, table.seen[expansion.attributes :]])[variables]
    parts = (seen, seen - natural.double(), first, second, first**2, second**2)
    sums = comm.sum(torch.stack([member @ each.T for each in parts]))  # [parts, I, variables]
    (count, intervened), (means, squares) = sums[:2], (sums[2:] / sums[0].clamp_min(1)).split(2)
    variances = (squares - means**2).clamp_min(1e-12)
    unit = variances[:, :1].sqrt()
    shifts = (means - means[:, :1]) / unit
    errors = (variances / count + (variances / count)[:, :1]).sqrt() / unit
    moved = (shifts.abs() > thresholds.MOVED_ERRORS * errors).any(0)
    still, shift, error = ~moved & (intervened + intervened[0] == 0), shifts[0].abs(), errors[0]

    scores = (first - means[0, 0, :, None]) / unit[0].T * seen * member[0]
    correlation = comm.sum(scores @ scores.T) / (count[0, :, None] * count[0]).sqrt().clamp_min(1)
    precision = torch.linalg.inv(correlation + thresholds.FLAT_MECHANISM * torch.eye(len(variables)).to(correlation))
    # From here on [I, effect, cause]. Whatever else moved and bears on the effect might have cancelled the cause.
    pushes = (precision / precision.diagonal()[:, None]).abs() * (shift * moved)[:, None]
    alone = pushes.sum(2, keepdim=True) - pushes < error[..., None]
    slope = (shift + thresholds.STANDARD_ERRORS * error)[..., None] / shift[:, None]
    negligible = slope < (thresholds.CAUSAL_SHARE * correlation.abs()).clamp_max(thresholds.NEGLIGIBLE_SLOPE)
    refuted = comm.broadcast((still[..., None] & moved[:, None] & alone & negligible).sum(0))
    return [(variables[cause], variables[effect]) for effect, cause in refuted.nonzero().tolist()]
