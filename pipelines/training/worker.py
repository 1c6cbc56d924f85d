"""One worker's part in a run. It needs no Ray Train: a trial or a test calls it directly."""

import platform
from collections.abc import Generator
from contextlib import nullcontext

import torch

from lcm.checksums import reading
from lcm.data.sources import Source
from lcm.data.splits import Part
from lcm.distributed import Communicator, SingleProcess
from lcm.errors import InputError
from lcm.model import Model
from lcm.training import Progress, Trainer
from pipelines import storage
from pipelines.training.folder import RunFolder
from pipelines.training.job import Job
from pipelines.training.journal import Journal
from pipelines.training.status import Status, Watch, unwatched

SINGLE_PROCESS = SingleProcess()
_SHOWN_TERMS = ("loss", "reconstruction", "nll", "h")


def fit(
    job: Job,
    source: Source,
    comm: Communicator = SINGLE_PROCESS,
    device: torch.device | str = "cpu",
    report: Watch = unwatched,
    assess: Part | None = None,
) -> dict[str, float]:
    """Train from the last checkpoint to the end. Returns the model's assessment on the part `assess`, if any."""
    trainer, resumed = _restore(job, source, comm, device)
    stage, detail = "", ""
    for progress in _run(job, trainer, comm, resumed):
        if progress.terms or progress.stage != stage:
            stage = progress.stage
            detail = "  ".join(f"{name} {progress.terms[name]:.4g}" for name in _SHOWN_TERMS if name in progress.terms)
        report(Status(stage, progress.stage_step, progress.stage_steps, detail, progress.terms))
    return trainer.assess(assess) if assess else {}


def _restore(job: Job, source: Source, comm: Communicator, device: torch.device | str) -> tuple[Trainer, int]:
    folder = RunFolder(job.out)
    if not storage.exists(folder.path("run.json")):
        raise InputError(f"{folder.url}: the node {platform.node()} cannot see it; use S3 or a shared disk")
    resumed = int(comm.broadcast(torch.tensor(max(folder.checkpoints(), default=0))))
    start, perception = (Model.from_bytes(data) if data else None for data in (job.start, job.perception))
    snapshot = storage.read(folder.checkpoint(resumed)) if resumed else None
    with reading(folder.checkpoint(resumed)) if resumed else nullcontext():
        trainer = Trainer(
            job.settings.recipe, job.schema, source, comm, device, start=start, perception=perception, snapshot=snapshot
        )
    return trainer, resumed


def _run(job: Job, trainer: Trainer, comm: Communicator, resumed: int) -> Generator[Progress, None, None]:
    """The first worker alone writes."""
    if comm.rank != 0:
        yield from trainer.run(job.until)
        _validate(job, trainer)
        return
    folder = RunFolder(job.out)
    owner = job.owner or folder.record().owner
    journal = Journal(folder, owner, resumed, job.settings.run.checkpoint_seconds)
    try:
        for progress in trainer.run(job.until):
            journal.note(progress, trainer.snapshot)
            yield progress
        journal.save(trainer.snapshot())
        validation = _validate(job, trainer)
    except GeneratorExit:
        journal.save()
        raise
    finally:
        journal.close()
    storage.write(folder.path("model.safetensors"), trainer.model.to_bytes())
    if job.until != "perceive":
        folder.write_graph(trainer.model.graph)
    folder.update(owner, reached=job.until or "end", steps=journal.step, seconds=journal.seconds, validation=validation)


def _validate(job: Job, trainer: Trainer) -> dict[str, float]:
    return {} if job.until else trainer.assess("validation")
