"""`python -m benchmarks.regimes.run [simulated | chamber]`: `lcm.fit` on regimes, with known targets and without.

Settings are the defaults, but that the stage `joint`, which changes no edge, is left out.
"""

import argparse
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import lcm
from benchmarks.public import FOLDER
from benchmarks.record import Record
from benchmarks.regimes.cases import chamber, simulated
from lcm.graph import Graph
from lcm.metrics.graphs import compare_graphs, describe

SEEDS = range(7000, 7003)
"""The method was designed on seeds below 5000, and on the Causal Chamber."""
DECLARED = {"known targets": ("regime", "intervened"), "regimes alone": ("regime",), "pooled": ()}


def trial(frame: pd.DataFrame, truth: Graph, declared: str) -> dict[str, Any]:
    """Edges count in their listed direction. A change is a pair of an attribute and a regime."""
    flags = {name: name for name in DECLARED[declared]}
    began = time.process_time()
    graph = lcm.fit(frame[[*truth.attributes, *flags]], settings={"structure.joint_steps": 0}, **flags).graph
    seconds, comparison = time.process_time() - began, compare_graphs(graph, truth)
    found, true = ({(c.attribute, regime) for c in each.changes for regime in c.regimes} for each in (graph, truth))
    return {
        "edges": len(truth.edges),
        "found": len(comparison.shared),
        "false": len(comparison.extra),
        "decided_right": sum(edge.oriented for edge in comparison.shared),
        "decided_wrong": sum(edge.oriented for edge in comparison.extra),
        "changes": len(true),
        "changes_found": len(found & true),
        "changes_false": len(found - true),
        "seconds": round(seconds, 1),
        "false_edges": list(map(describe, comparison.extra)),
        "missed_edges": list(map(describe, comparison.missing)),
    }


def gies(frame: pd.DataFrame, truth: Graph) -> dict[str, Any]:
    """The linear peer (Hauser and Bühlmann, 2012), given the targets. An undirected edge counts as the true one."""
    from gies import fit_bic

    names, began = truth.attributes, time.process_time()
    values, regimes = (frame[names] - frame[names].mean()) / frame[names].std(), frame.groupby("intervened").indices
    targets = [[names.index(each)] if each else [] for each in regimes]
    # A setting that stands still has no variance, which its score cannot take.
    values += np.random.default_rng(0).normal(0, 0.01, values.shape)
    found = fit_bic([values.to_numpy()[rows] for rows in regimes.values()], targets)[0] != 0
    true = {(names.index(edge.cause), names.index(edge.effect)) for edge in truth.edges}
    right = sum(bool(found[edge]) for edge in true)
    false = int((found | found.T).sum()) // 2 - right
    return {"edges": len(true), "found": right, "false": false, "seconds": round(time.process_time() - began, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=["simulated", "chamber"], help="by default, both")
    parser.add_argument("--public", type=Path, default=FOLDER, help="holds causal_chamber/")
    arguments, record = parser.parse_args(), Record("regimes")
    if arguments.suite != "chamber":
        for kind, declared, seed in product(("hard", "soft"), DECLARED, SEEDS):
            record.measure(f"{kind}, {declared}/{seed}", partial(trial, *simulated(seed, kind == "hard"), declared))
    if arguments.suite != "simulated" and (folder := arguments.public / "causal_chamber").is_dir():
        for declared in ("known targets", "regimes alone"):
            record.measure(f"Causal Chamber, {declared}", partial(trial, *chamber(folder), declared))
        record.measure("Causal Chamber, GIES", partial(gies, *chamber(folder)))
    rows = pd.DataFrame.from_dict(record.cases, orient="index").drop(columns="load_average", errors="ignore")
    print(rows.groupby(lambda case: case.split("/")[0], sort=False).sum(numeric_only=True).to_string())


if __name__ == "__main__":
    main()
