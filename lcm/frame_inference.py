"""`model.infer(frame)`: the scene graphs of a data frame, in the frame's own names and row numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch

from lcm.data.frames.options import TableOptions
from lcm.data.frames.scenes import to_scenes
from lcm.data.frames.sheet import by_name, frame_columns
from lcm.data.frames.table import ObjectTable, read_frame
from lcm.data.scenes import Scenes
from lcm.errors import InputError
from lcm.graph import Graph
from lcm.inference import Inference, batch_size
from lcm.shift import Summary, Trained


class Inferring(Trained, Protocol):
    """What this module needs of a model."""

    graph: Graph
    table: TableOptions

    @property
    def device(self) -> torch.device: ...

    def infer(self, scenes: Scenes) -> Inference: ...


@dataclass(frozen=True)
class FrameInference:
    scenes: pd.DataFrame
    """A row per scene: `scene`, and any `group` and `time`, as in the frame; `objects`, `nll` and `typicality`."""
    relations: pd.DataFrame
    """A row per relation: its scene's names; `subject`, `predicate`, `object` and `probability` as `lcm infer` writes
    them, which counts within the scene; and `subject_row` and `object_row`, which count the frame's rows from 0."""

    def to_pandas(self) -> pd.DataFrame:
        """A row per relation."""
        return self.relations.copy()


def infer_frame(model: Inferring, frame: Any, *, allow_unlike: bool = False, **flags: Any) -> FrameInference:
    columns = frame_columns(frame)
    options = TableOptions.of(_inherited(model.table, [name for name, _ in columns]) | flags)
    table = read_frame(frame, options, model.found)
    if model.graph.predicates and not table.roles.keys() & {"scene", "time"} and not allow_unlike:
        raise InputError("the model knows relations within scenes; name the column that groups the rows with scene=")
    cells = by_name(zip(options.columns, (cells for _, cells in columns), strict=True) if options.columns else columns)
    firsts = table.rows[table.starts[:-1]]
    named = [role for role in ("scene", "group", "time") if table.roles.get(role) in cells]
    names = pd.DataFrame({role: cells[table.roles[role]].take(firsts).to_pandas() for role in named})
    if "scene" not in names:
        names.insert(0, "scene", table.keys if "time" in names else firsts)

    scenes, _ = to_scenes(table, model.found)
    size = batch_size(model.found.model_copy(update={"max_objects": scenes.labels.shape[1]}))
    relations, scores, summary = [], [], Summary()
    for first in range(0, len(scenes), size):
        inference = model.infer(batch := scenes[first : first + size].to(model.device))
        summary += Summary.of(batch, inference, model.reference)
        relations.append(_relations(inference, first, table, model.graph.predicates))
        typicality = np.nan if inference.typicality is None else inference.typicality.numpy()
        scores.append(pd.DataFrame({"nll": inference.nll.cpu().numpy(), "typicality": typicality}))
    if not allow_unlike:
        summary.refuse_unlike(model, "the frame", "allow_unlike=True")
    return FrameInference(
        scenes=names.assign(objects=np.diff(table.starts)).join(pd.concat(scores, ignore_index=True)),
        relations=names.join(pd.concat(relations), how="inner").reset_index(drop=True),
    )


def _inherited(fitted: TableOptions, names: Sequence[str]) -> dict[str, Any]:
    """The options of the fit. The schema now says what to keep, and only the columns that cut scenes must be there."""
    present = {name.strip().casefold() for name in fitted.columns or names}
    drop = [name for name in fitted.drop if name.casefold() in present]
    gone = [role for role in ("regime", "intervened") if (getattr(fitted, role) or "").casefold() not in present]
    return fitted.model_dump() | {"keep": (), "drop": drop} | dict.fromkeys(gone)


def _relations(inference: Inference, first: int, table: ObjectTable, predicates: Sequence[str]) -> pd.DataFrame:
    """Indexed by the number of the scene, of which the batch starts at `first`."""
    triples = {name: column.cpu().numpy() for name, column in vars(inference.triples).items()}
    scene = triples.pop("scene") + first
    triples["predicate"] = np.array(predicates, object)[triples["predicate"]]
    triples["probability"] = triples["probability"].astype(np.float64)
    rows = {f"{end}_row": table.rows[table.starts[scene] + triples[end]] for end in ("subject", "object")}
    return pd.DataFrame(triples | rows, index=scene)
