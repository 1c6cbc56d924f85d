"""Choosing the warp of an effect that grows or is counted, by the profile likelihood of Box and Cox (1964)."""

from collections.abc import Collection

import numpy as np
import torch

from lcm.discovery import thresholds
from lcm.discovery.design import Design
from lcm.discovery.misfit import sums_of_squares
from lcm.discovery.score import CrossValidatedScore, Rows
from lcm.scm.basis import Variable
from lcm.scm.spline import causes_of
from lcm.scm.table import Column, arranged
from lcm.scm.warp import Warp


def propose_warp(score: CrossValidatedScore, rows: Rows, target: int, columns: Collection[Column]) -> Warp | None:
    """The likeliest under least squares on the `columns`, if it gains more than slight misfit does."""
    warps, values = _candidates(score.expansion.variables[target]), rows.pick(score.table.targets[target])
    weight = rows.weight * rows.both(score.ordinary) * rows.seen(target, causes_of(columns, score.expansion))
    design = Design(rows, arranged({Column(False, 0), *columns}))
    outputs = torch.stack([values, *(each(values) for each in warps)])
    gram, cross, total = sums_of_squares(score, design, weight, outputs)
    left = np.maximum(total - (cross * np.linalg.solve(gram, cross)).sum(0), 1e-9)
    stretch = score.comm.sum(torch.stack([each.slope(values).log() @ weight for each in warps])).cpu().numpy()
    gains = score.comm.broadcast(torch.from_numpy(stretch - gram[0, 0] / 2 * np.log(left[1:] / left[0])))
    needed = max(thresholds.MISFIT * gram[0, 0], score.threshold)
    return warps[int(gains.argmax())] if gains.max() > needed else None


def _candidates(variable: Variable) -> list[Warp]:
    """From the end of the shorter tail, each with slope 1 at the mean."""
    skew = float(variable.mass @ variable.knots.clamp(-thresholds.FAR_OUT, thresholds.FAR_OUT) ** 3)
    edge = float(
        variable.knots[0] - variable.resolution / 2 if skew > 0 else variable.knots[-1] + variable.resolution / 2
    )
    return [Warp(edge, -edge * share, -edge * (1 + share)) for share in thresholds.WARP_OFFSETS]
