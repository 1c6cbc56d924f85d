"""The usual recipe for a sweep: Ray Train nested in Tune, and `read_webdataset` in each trial.

It runs the trials of a finished sweep again, with the same training loop and as many at a time. It is given the schema,
reads the shards only once per trial, and writes no checkpoint, score or report.

    python -m benchmarks.sweeps.usual DATA SWEEP
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

import lcm
from cluster.session import connect
from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.data.splits import Part, identities, rows_of
from lcm.settings import Recipe
from lcm.training import Trainer
from pipelines.resources import cores
from pipelines.settings import override
from pipelines.training.folder import RunFolder
from tune.ledger import Ledger


class InMemory:
    def __init__(self, scenes: Scenes) -> None:
        self.scenes = scenes

    def batches(self, size: int, seed: int, start: int) -> Iterator[Scenes]:
        rows = self._rows("train")
        for step in count(start):
            yield self.scenes[rows[np.random.default_rng([seed, step]).choice(len(rows), size, replace=False)]]

    def scan(self, part: Part, size: int) -> Iterator[Scenes]:
        return (self.scenes[rows] for rows in self._rows(part).split(size))

    def _rows(self, part: Part) -> torch.Tensor:
        return torch.from_numpy(rows_of(part, self.scenes.identity.numpy()))


def to_arrays(sample: dict[str, Any], schema: Schema) -> dict[str, Any]:
    def numbers(values: dict[str, Any] | None, axes: tuple[Attribute, ...]) -> np.ndarray:
        return np.array([(values or {}).get(axis.name) for axis in axes], np.float64)

    objects = sample["json"]["objects"]
    labels, values = np.full(schema.max_objects, -1), np.full((schema.max_objects, len(schema.attributes)), np.nan)
    for slot, item in enumerate(objects):
        labels[slot] = schema.labels.index(item["label"])
        values[slot] = numbers(item.get("attributes"), schema.attributes)
    return {
        "identity": identities([sample["__key__"]])[0],
        "count": len(objects),
        "labels": labels,
        "values": values,
        "scene_values": numbers(sample["json"].get("scene"), schema.scene_attributes),
        "images": np.asarray(sample["png"]),
    }


def train_loop(config: dict[str, Any]) -> dict[str, float]:
    import ray.train

    batches = ray.train.get_dataset_shard("scenes").iter_batches(batch_size=1024)
    scenes = Scenes.concatenate([Scenes(**{n: torch.tensor(column) for n, column in b.items()}) for b in batches])
    began = time.monotonic()
    trainer = Trainer(config["recipe"], config["schema"], InMemory(scenes))
    for _ in trainer.run():
        pass
    return trainer.assess("selection") | {"loop_seconds": time.monotonic() - began}


def trial(config: dict[str, int], recipes: list[Recipe], schema: Schema, shards: list[str], scratch: str) -> None:
    import ray.data
    import ray.train
    import ray.tune
    from ray.train.torch import TorchTrainer

    from pipelines.training.backend import Rendezvous

    began = time.monotonic()
    in_a_file: Any = Rendezvous(backend="gloo", folder=tempfile.mkdtemp(dir=scratch))  # It listens on no port.
    dataset = ray.data.read_webdataset(shards, suffixes=["png", "json"]).map(partial(to_arrays, schema=schema))
    result: Any = TorchTrainer(
        train_loop,  # type: ignore[arg-type]
        train_loop_config={"recipe": recipes[config["trial"]], "schema": schema},
        datasets={"scenes": dataset},
        torch_config=in_a_file,
        scaling_config=ray.train.ScalingConfig(num_workers=1),
        run_config=ray.train.RunConfig(name=f"trial-{config['trial']}", storage_path=scratch),
    ).fit()
    ray.tune.report(result.return_value | {"trial_seconds": time.monotonic() - began})


def main(data: str, sweep: str) -> None:
    settings, schema = RunFolder(sweep).settings(), lcm.load(sweep).schema
    recipes = [override(settings, record.changes).recipe for record in Ledger(sweep).trials()]
    shards = sorted(map(str, Path(data).absolute().glob("*.tar")))
    with connect("local"), tempfile.TemporaryDirectory() as scratch:
        import ray.tune

        results = ray.tune.Tuner(
            ray.tune.with_parameters(trial, recipes=recipes, schema=schema, shards=shards, scratch=scratch),
            param_space={"trial": ray.tune.grid_search(list(range(len(recipes))))},
            tune_config=ray.tune.TuneConfig(max_concurrent_trials=cores()),
            run_config=ray.tune.RunConfig(name="usual", storage_path=scratch, verbose=0),
        ).fit()
        if results.errors:
            raise results.errors[0]
        print(json.dumps(results.get_dataframe()[["loop_seconds", "trial_seconds"]].round(1).to_dict("list")))


if __name__ == "__main__":
    main(*sys.argv[1:])
