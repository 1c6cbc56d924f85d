"""Mode `regions` at default settings. The photographs' cases are timed, so the machine must be quiet."""

import argparse
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.record import Record
from benchmarks.work import WORK, lcm, seconds
from lcm.worlds.catalogue import make_world
from pipelines import storage
from pipelines.shards.images import encode_png
from pipelines.shards.tar import pack

PHOTOGRAPHS = {"bccd": "voc", "coco": "coco"}
WORLD_SEEDS = (5000, 5001)
TRAINING_SCENES, TEST_SCENES = 10_000, 2_000


def photographs(source: Path, kind: str) -> dict[str, Any]:
    """Seconds from the start of `lcm import` to the end of `lcm train`, which writes the report."""
    shutil.rmtree(folder := WORK / f"regions-{source.name}", ignore_errors=True)
    imported = seconds(partial(lcm, "import", kind, source, "--out", folder / "data"))
    trained = seconds(partial(lcm, "train", "--data", folder / "data", "--out", folder / "run"))
    record, graph = (json.loads((folder / "run" / name).read_text()) for name in ("run.json", "graph.json"))
    return {
        "supervision": record["supervision"],
        "scenes": sum(record["scenes"].values()),
        "edges": len(graph["edges"]),
        "import_seconds": round(imported),
        "seconds": round(imported + trained),
    }


def with_true_masks(world_seed: int, seed: int, scenes: int) -> Path:
    """Scenes of `tabletop` in which training sees images, labels and masks, and no attribute."""
    world, folder = make_world("tabletop", world_seed), WORK / "data" / f"tabletop-masks-{world_seed}-{seed}-{scenes}"
    if not (folder / "graph.json").exists():
        members = []
        for index in range(scenes):
            drawn = world.draw(np.random.default_rng([seed, index]), "train")
            assert drawn.image is not None
            assert drawn.mask is not None
            record, mask = (
                {"objects": [{"label": each["label"]} for each in drawn.truth["objects"]]},
                encode_png(drawn.mask),
            )
            files = {"png": encode_png(drawn.image), "json": json.dumps(record).encode(), "instances.png": mask}
            files |= {"truth.json": json.dumps(drawn.truth).encode(), "mask.png": mask}
            members += [(f"{seed}-{index}.{ending}", data) for ending, data in files.items()]
        storage.write(str(folder / "scenes.tar"), pack(members))
        storage.write(str(folder / "graph.json"), world.graph.model_dump_json().encode())
    return folder


def tabletop(seed: int) -> dict[str, Any]:
    """Scores on fresh scenes. `shadow` and `light` are not measured, so their four edges cannot be found."""
    run = WORK / f"regions-tabletop-{seed}"
    lcm("train", "--data", with_true_masks(seed, seed, TRAINING_SCENES), "--out", run)
    scores = json.loads(lcm("evaluate", run, "--data", with_true_masks(seed, seed + 1000, TEST_SCENES), "--json"))
    return {name: round(scores[name], 4) for name in ("f1_per_scene", "f1_relation", "predicate_ari", "shd")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default, all whose data is there")
    parser.add_argument("--public", type=Path, default=Path("../shared/public"), help="holds bccd/ and coco/")
    parser.add_argument("--fresh", action="store_true")
    arguments = parser.parse_args()
    cases: dict[str, Callable[[], dict[str, Any]]] = {
        name: partial(photographs, arguments.public / name, kind)
        for name, kind in PHOTOGRAPHS.items()
        if (arguments.public / name).is_dir()
    }
    cases |= {f"tabletop-{seed}": partial(tabletop, seed) for seed in WORLD_SEEDS}
    record = Record("regions", fresh=arguments.fresh)
    for case in arguments.cases or cases:
        record.measure(case, cases[case])
