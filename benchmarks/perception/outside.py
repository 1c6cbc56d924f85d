"""Other projects' images, through the command line with its defaults."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import webdataset

from benchmarks.perception.stage import TRAINING, draw
from benchmarks.perception.tetrominoes import Tetrominoes
from benchmarks.work import lcm, seconds


def tetrominoes(records: Path, work: Path) -> dict[str, Any]:
    """Train on generated pieces and their labels, and segment DeepMind's own `records`."""
    work.mkdir(parents=True, exist_ok=True)
    with (work / "pieces.tar").open("wb") as file, webdataset.TarWriter(file, mtime=0) as shard:
        for index, scene in enumerate(draw(Tetrominoes(), "train", TRAINING, 0)):
            assert scene.image is not None
            shard.write({"__key__": str(index), "png": bytes(imagecodecs.png_encode(scene.image)), "json": scene.truth})
    spent = _train(work / "pieces.tar", work / "run", "labels")
    lcm("import", "tfrecord", records, "--out", work / "real")
    scores = json.loads(lcm("evaluate", work / "run", "--data", work / "real", "--json"))
    return {name: scores[name] for name in ("scenes", "fg_ari", "mbo", "mse")} | {"seconds": spent}


def kandinsky(folder: Path, work: Path) -> dict[str, Any]:
    """These images have no truth: look at `run/report.html` under `work`."""
    lcm("import", "folder", folder, "--out", work / "shards")
    spent = _train(work / "shards", work / "run", "none")
    metrics, graph = (json.loads((work / "run" / name).read_text()) for name in ("metrics.json", "graph.json"))
    return {"mse": metrics["mse"], "withheld": graph.get("withheld"), "seconds": spent}


def _train(data: Path, run: Path, supervision: str) -> int:
    return round(seconds(partial(lcm, "train", "--data", data, "--out", run, "--supervision", supervision)))
