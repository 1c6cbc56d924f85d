"""Public tables whose graphs are known."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lcm.graph import Edge, Graph

FOLDER = Path("../shared/public")


class PublicTable(NamedTuple):
    kind: str
    name: str
    frame: pd.DataFrame
    truth: Graph
    flags: dict[str, Any]  # of `lcm.fit`


def public_tables(folder: Path) -> Iterator[PublicTable]:
    """Of the sets that `folder` holds."""
    for file in folder.glob("causal_chamber/uniform_reference.csv"):
        truth = pd.read_csv(file.with_name("truth.csv"), index_col=0)
        frame = pd.read_csv(file)[truth.index]
        varied = frame.columns[frame.nunique() > 1]
        yield _table("Causal Chamber, 20 variables", file, frame[varied], truth.loc[varied, varied].to_numpy())
    for edges in (10, 40):
        for file in sorted(folder.glob(f"gran_dag/p10_e{edges}_*/data*.npy")):
            frame, truth = pd.DataFrame(np.load(file)), np.load(file.with_name(file.name.replace("data", "DAG")))
            yield _table(f"GraN-DAG, {edges} edges", file, frame.add_prefix("x"), truth)
    for listing in folder.glob("tuebingen/pairmeta.txt"):
        for number, cause, *_ in map(str.split, listing.read_text().splitlines()):
            frame = pd.read_csv(file := listing.with_name(f"pair.{int(number)}.txt"), sep="\t", na_values="*")
            yield _table("Tübingen pairs", file, frame, np.diag([1], 3 - 2 * int(cause)), keep=list(frame))


def _table(kind: str, file: Path, frame: pd.DataFrame, causes_in_rows: np.ndarray, **flags: Any) -> PublicTable:
    names = list(frame)
    edges = [
        Edge(cause=names[cause], effect=names[effect], scope="object") for cause, effect in np.argwhere(causes_in_rows)
    ]
    return PublicTable(kind, file.stem, frame, Graph(attributes=names, edges=edges), flags)
