"""A whole run: claim its folder, train on Ray, score the model and write the report."""

from typing import TYPE_CHECKING

from lcm.runs import RunRecord
from pipelines import storage
from pipelines.settings import Settings
from pipelines.tracking import tracked
from pipelines.training.folder import RunFolder, digest
from pipelines.training.job import Job
from pipelines.training.launch import launch
from pipelines.training.placement import plan
from pipelines.training.status import Status, Watch, unwatched

if TYPE_CHECKING:
    from pipelines.data.prepared import Prepared


def train(
    settings: Settings,
    data: "Prepared",
    out: str,
    *,
    start: bytes | None = None,
    perception: bytes | None = None,
    until: str | None = None,
    results: bool = True,
    watch: Watch | None = None,
    group: str | None = None,
) -> RunRecord:
    """Do whatever is left to do of the run at `out`. `start`, `perception` and `until` are those of `Job`.

    A run that stops at `until` stays unfinished. Without `results`, it gets no scores, pictures or report.
    Trackers list it under `group`.
    """
    watch = watch or unwatched
    placement = plan(settings.run)
    folder = RunFolder(out)
    record = folder.claim(settings, data, digest(start, perception))
    if record.status == "finished":
        return record
    name = storage.name(folder.url)
    with tracked(settings, folder.url, name, group or name):
        if record.reached != (until or "end"):
            job = Job(settings, data.schema, folder.url, start, perception, until, owner=record.owner)
            launch(job, data, placement, watch)
        if until is not None:
            return folder.record()
        if results:
            watch(Status("score"))
            from pipelines.report.results import write_results

            write_results(folder.url, folder.model(), data.shards, settings.data, settings.run.device)
        return folder.finish(record.owner)
