"""`lcm.fit`: from a data frame to a model, through the table reader and the one training loop, with no Ray."""

import json
import math
import time
from collections.abc import Mapping
from typing import Any

import torch

from lcm.data.frames.options import TableOptions
from lcm.data.frames.scenes import to_scenes
from lcm.data.frames.table import read_frame
from lcm.data.sources import SplitSource
from lcm.data.splits import PARTS
from lcm.errors import InputError
from lcm.model import Model
from lcm.overrides import dotted, override, to_yaml
from lcm.runs import RunRecord
from lcm.settings import Recipe
from lcm.training import Trainer


def fit_frame(frame: Any, flags: Mapping[str, Any], settings: Mapping[str, Any], device: str) -> Model:
    recipe, options = override(Recipe(), settings), TableOptions.of(flags)
    if recipe.supervision not in ("auto", "attributes"):
        raise InputError(f"the supervision mode `{recipe.supervision}` needs images, and a data frame has none")
    table = read_frame(frame, options)
    scenes, schema = to_scenes(table)
    source = SplitSource(scenes.places, lambda rows: scenes[torch.from_numpy(rows)])
    trainer, began, curves = Trainer(recipe, schema, source, device=device), time.monotonic(), []
    with torch.enable_grad():
        for progress in trainer.run():
            if progress.terms:
                curves.append(progress.row(time.monotonic() - began))
    record = RunRecord(
        status="finished",
        owner="",
        settings=dotted(recipe),
        fingerprint="",
        supervision=schema.supervision,
        scenes={part: len(source.rows(part)) for part in PARTS},
        steps=trainer.context.state.step,
        seconds=round(time.monotonic() - began, 3),
        reached="end",
        validation=dict(validation := trainer.assess("validation")),
    )
    metrics = {"scenes": int(validation["scenes"]), "nll": validation["nll"]}
    model = trainer.model.eval()
    if (sample := model.graph.sample) is not None:
        sample = sample.model_copy(update={"left_out": [f"{count:,} {what}" for what, count in table.left_out.items()]})
        model.graph = model.graph.model_copy(update={"sample": sample})
    model.table = options.model_copy(update=table.roles)
    texts = {
        "config.yaml": to_yaml(recipe),
        "metrics.jsonl": "".join(f"{json.dumps(row)}\n" for row in curves),
        "metrics.json": json.dumps({"format": 1} | {k: v for k, v in metrics.items() if math.isfinite(v)}, indent=2),
        "run.json": record.model_dump_json(indent=1),
    }
    model.history = {name: text.encode() for name, text in texts.items()}
    return model
