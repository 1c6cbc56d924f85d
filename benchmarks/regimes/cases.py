"""Frames with the columns `regime` and `intervened`, and their true graphs."""

from pathlib import Path

import numpy as np
import pandas as pd

from lcm.graph import Edge, Graph, MechanismChange

ATTRIBUTES, EDGES, TARGETS, ROWS = 8, 10, 4, 600


def simulated(seed: int, hard: bool) -> tuple[pd.DataFrame, Graph]:
    """A linear model with normal noise, so that only colliders and interventions decide directions.

    There is a reference regime, and one for each target. A hard intervention draws the target afresh. A soft one
    shifts it, and scales its slopes and its noise.
    """
    random = np.random.default_rng(seed)
    names = [f"x{index}" for index in random.permutation(ATTRIBUTES)]
    pairs = random.permutation(np.transpose(np.tril_indices(ATTRIBUTES, -1)))[:EDGES]
    weights = np.zeros((ATTRIBUTES, ATTRIBUTES))
    weights[*pairs.T] = random.uniform(0.5, 1, EDGES) * random.choice([-1, 1], EDGES)
    scales, frames, changes = random.uniform(0.7, 1.3, ATTRIBUTES), [], []
    for number, target in enumerate([None, *random.permutation(ATTRIBUTES)[:TARGETS]]):
        slopes, noise = weights.copy(), random.normal(0, scales, (ROWS, ATTRIBUTES))
        if target is not None:
            slopes[target] *= random.uniform(0.5, 1.5) * (not hard)
            noise[:, target] *= random.uniform(0.5, 1.5)
            noise[:, target] += random.uniform(1, 3) * random.choice([-1, 1])
            changes.append(MechanismChange(attribute=names[target], regimes=[f"r{number}"]))
        frame = pd.DataFrame(np.linalg.solve(np.eye(ATTRIBUTES) - slopes, noise.T).T, columns=names)
        frames.append(frame.assign(regime=f"r{number}", intervened="" if target is None else names[target]))
    edges = [Edge(cause=names[cause], effect=names[effect], scope="object") for effect, cause in pairs]
    return pd.concat(frames, ignore_index=True), Graph(attributes=names, edges=edges, changes=changes)


def chamber(folder: Path) -> tuple[pd.DataFrame, Graph]:
    """The light tunnel's 38 variables. Each file is a regime, and is named `uniform_TARGET_STRENGTH`."""
    truth, frames, regimes = pd.read_csv(folder / "truth.csv", index_col=0), [], dict[str, list[str | None]]()
    for file in sorted(folder.glob("uniform_*.csv")):
        regime = file.stem.removeprefix("uniform_")
        if target := regime.rpartition("_")[0]:
            regimes.setdefault(target, []).append(regime)
        frames.append(pd.read_csv(file)[truth.index].assign(regime=regime, intervened=target))
    names = list(truth.index)
    edges = [Edge(cause=names[cause], effect=names[effect], scope="object") for cause, effect in np.argwhere(truth)]
    changes = [MechanismChange(attribute=name, regimes=its) for name, its in regimes.items()]
    return pd.concat(frames, ignore_index=True), Graph(attributes=names, edges=edges, changes=changes)
