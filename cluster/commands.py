"""What each command does. Each checks what it cheaply can before Ray starts, and imports the rest only then."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

from cluster.display import counting, display
from cluster.session import connect
from cluster.summaries import describe_metrics, describe_run, describe_settings
from lcm.errors import InputError
from pipelines import storage
from pipelines.importers.options import Options
from pipelines.settings import Settings
from pipelines.text import printable_lines
from pipelines.training.status import Watch

if TYPE_CHECKING:
    from pipelines.shards.listing import Shard
    from pipelines.training.folder import RunFolder


def demo(arguments: Namespace, settings: Settings) -> None:
    from pipelines.training.folder import DATA_FOLDER, RunFolder

    folder = RunFolder(arguments.out or "runs/demo" + (f"-seed-{settings.seed}" if settings.seed else ""))
    storage.probe(folder.url)
    folder.check(settings)
    with _session(arguments, settings) as watch:
        from pipelines.generate import generate

        data = folder.path(DATA_FOLDER)
        generate("tabletop", arguments.scenes, data, seed=settings.seed, progress=counting(watch, "generate"))
        if not _finished(folder, settings, shards := _shards(data)):
            _train(folder, settings, shards, watch)
    _say(describe_run(folder))


def train(arguments: Namespace, settings: Settings) -> None:
    from pipelines.training.folder import RunFolder

    folder, shards = RunFolder(arguments.out), _shards(arguments.data)
    storage.probe(folder.url)
    if _finished(folder, settings, shards):
        _say("This run is already finished.")
    else:
        with _session(arguments, settings) as watch:
            _train(folder, settings, shards, watch)
    _say(describe_run(folder))


def tune(arguments: Namespace, settings: Settings) -> None:
    _shards(arguments.data)
    storage.probe(arguments.out)
    with _session(arguments, settings) as watch:
        from tune.sweep import sweep

        result = sweep(settings, arguments.data, arguments.out, watch=watch)
    _say(result)


def retrain(arguments: Namespace, settings: Settings) -> None:
    from pipelines.shards.listing import settled_shards

    settled_shards(arguments.data)
    storage.probe(arguments.out)
    with _session(arguments, settings) as watch:
        from pipelines.retraining.retrain import retrain

        outcome = retrain(settings, arguments.data, arguments.out, watch=watch)
    _say(outcome)


def rollback(arguments: Namespace, settings: Settings) -> None:
    from pipelines.retraining.rollback import rollback

    storage.probe(arguments.registry)
    _say(rollback(arguments.registry, arguments.to))


def generate(arguments: Namespace, settings: Settings) -> None:
    from lcm.worlds.catalogue import make_world

    make_world(arguments.world, arguments.world_seed)
    storage.probe(arguments.out)
    with _session(arguments) as watch:
        from pipelines.generate import generate

        options = _pick(arguments, "world_seed", "seed", "split", "annotate", "images")
        written = generate(
            arguments.world, arguments.scenes, arguments.out, **options, progress=counting(watch, "generate")
        )
    _say(f"Wrote {written.scenes:,} scenes to {written.url}")


def convert(arguments: Namespace, settings: Settings) -> None:
    storage.probe(arguments.source)
    storage.probe(arguments.out)
    if not any(mark in arguments.source for mark in "*?[{") and not storage.exists(arguments.source):
        raise InputError(f"{arguments.source}: no such file or folder")
    with _session(arguments) as watch:
        from pipelines.importers.convert import import_data

        options = _pick(arguments, "annotate", *Options.model_fields)
        written = import_data(
            arguments.format, arguments.source, arguments.out, **options, progress=counting(watch, "import")
        )
    _say(f"Wrote {written.scenes:,} scenes to {written.url}")
    _say("Left out:" if written.left_out else "Left out: nothing")
    for what, count in written.left_out.items():
        _say(f"  {count:,} {what}")


def check(arguments: Namespace, settings: Settings) -> None:
    _shards(arguments.data)
    with _session(arguments) as watch:
        from pipelines.check import check

        checked = check(arguments.data, settings.data, settings.supervision, progress=counting(watch, "check"))
    _say(json.dumps(checked.model_dump(mode="json"), indent=1) if arguments.json else checked.text())
    if not checked.ok:
        raise InputError(f"{arguments.data}: training would stop at the problems above")


def infer(arguments: Namespace, settings: Settings) -> None:
    _require_model(arguments.run)
    _shards(arguments.data)
    storage.probe(arguments.out)
    with _session(arguments) as watch:
        counting(watch, "infer")
        from pipelines.infer import infer

        inferred = infer(
            arguments.run, arguments.data, arguments.out, settings.data, arguments.allow_unlike, settings.run.device
        )
    _say(inferred)


def evaluate(arguments: Namespace, settings: Settings) -> None:
    _require_model(arguments.run)
    _shards(arguments.data)
    with _session(arguments) as watch:
        counting(watch, "evaluate")
        from pipelines.evaluate import evaluate

        metrics = evaluate(arguments.run, arguments.data, settings.data, settings.run.device)
    _say(json.dumps(metrics, indent=1) if arguments.json else describe_metrics(metrics))


def report(arguments: Namespace, settings: Settings) -> None:
    from tune.report import rewrite

    storage.probe(arguments.run)
    _say(rewrite(arguments.run))


def sample(arguments: Namespace, settings: Settings) -> None:
    from pipelines.compose import sample

    for line in sample(arguments.run, arguments.scenes, **_pick(arguments, "labels", "order", "seed", "out")):
        _say(line)


def edit(arguments: Namespace, settings: Settings) -> None:
    from pipelines.compose import edit

    for line in edit(arguments.run, arguments.scene, arguments.changes or (), **_pick(arguments, "propagate", "out")):
        _say(line)


def list_settings(arguments: Namespace, settings: Settings) -> None:
    _say(describe_settings())


COMMANDS: dict[str, Callable[[Namespace, Settings], None]] = {
    "demo": demo,
    "train": train,
    "tune": tune,
    "retrain": retrain,
    "rollback": rollback,
    "generate": generate,
    "import": convert,
    "check": check,
    "infer": infer,
    "evaluate": evaluate,
    "report": report,
    "sample": sample,
    "edit": edit,
    "settings": list_settings,
}


@contextmanager
def _session(arguments: Namespace, training: Settings | None = None) -> Iterator[Watch]:
    """Ray and the display. With `training`, a cluster that can never hold its workers is refused at once."""
    from pipelines.tracking import chosen
    from pipelines.training.placement import plan

    if training:
        chosen(training)
    # Ray prints news of lost nodes to standard output, which is for results alone.
    with redirect_stdout(sys.stderr), connect(arguments.address, verbose=arguments.verbose):
        if training:
            plan(training.run)
        with display() as watch:
            yield watch


def _train(folder: RunFolder, settings: Settings, shards: Sequence[Shard], watch: Watch) -> None:
    progress = counting(watch, "read")
    from pipelines.data.prepared import prepare
    from pipelines.train import train

    train(settings, prepare(shards, settings.data, settings.supervision, progress=progress), folder.url, watch=watch)


def _finished(folder: RunFolder, settings: Settings, shards: Sequence[Shard]) -> bool:
    record = folder.check(settings, shards)
    return record is not None and record.status == "finished"


def _shards(pattern: str) -> Sequence[Shard]:
    from pipelines.shards.listing import list_shards

    return list_shards(pattern)


def _require_model(run: str) -> None:
    storage.probe(run)
    if not storage.exists(run):
        raise InputError(f"{run}: no such run")


def _pick(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _say(result: object) -> None:
    """Results hold users' names, whose control characters a terminal would obey."""
    print(printable_lines(str(result)))
