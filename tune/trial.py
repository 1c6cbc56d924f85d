"""One trial: a plain function in a reused actor, which trains there or, with several workers, on Ray Train.

It runs in two legs, to the end of the graph search and then to the end. In between it holds no worker, so a trial
that is stopped there cannot leave one behind.
"""

import logging
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import networkx as nx
import ray.tune
import torch

from lcm.errors import InputError
from lcm.graph import Graph
from lcm.training import Diverged
from pipelines.data.prepared import Prepared
from pipelines.settings import Settings, override
from pipelines.training.folder import RunFolder, digest
from pipelines.training.job import Job
from pipelines.training.placement import Plan
from pipelines.training.worker import fit
from tune.ledger import Ledger, TrialRecord
from tune.objective import Assessment, objective


@dataclass(frozen=True)
class Shared:
    """What all trials get, through the object store."""

    ledger: Ledger
    settings: Settings
    data: Prepared
    plan: Plan
    perception: bytes | None


def run_trial(config: dict[str, Any], shared: Shared) -> None:
    """Go on from whatever the trial's record and checkpoints hold, and leave the outcome in the record."""
    record = shared.ledger.trial(config["trial"])
    try:
        if not record.settled:
            _train(record, shared)
    except Diverged as error:
        record.status, record.error = "diverged", str(error)
    except InputError as error:
        record.status, record.error, record.bad_input = "failed", str(error), True
    except Exception as error:  # One bad corner of the space must not cost the other trials.
        logging.getLogger(__name__).exception("Trial %d failed", record.trial)
        record.status, record.error, record.bad_input = "failed", f"{type(error).__name__}: {error}", False
    shared.ledger.save(record)
    _report(record)


def is_cyclic(graph: Graph) -> bool:
    within = [(edge.cause, edge.effect) for edge in graph.edges if edge.scope == "object"]
    return not nx.is_directed_acyclic_graph(nx.DiGraph(within))


def _train(record: TrialRecord, shared: Shared) -> None:
    began, schema = time.monotonic() - record.seconds, shared.data.schema
    settings, folder = override(shared.settings, record.changes), RunFolder(shared.ledger.run(record.trial))
    owner = folder.claim(settings, shared.data, digest(None, shared.perception)).owner
    job = Job(settings, schema, folder.url, perception=shared.perception, owner=owner)
    judge = partial(objective, images=schema.image_size is not None, one_encoder=shared.perception is not None)

    if record.interim is None:
        searched = _leg(replace(job, until="search"), shared)
        record.interim, record.searched = _finite(judge(searched, searched)), _known(searched)
        record.seconds = time.monotonic() - began
        shared.ledger.save(record)
    _report(record)

    final = _leg(job, shared)
    value, record.final = _finite(judge(record.searched, final)), _known(final)
    graph = folder.model().graph
    folder.finish(owner)
    record.seconds, record.withheld = time.monotonic() - began, graph.withheld is not None
    record.status, record.objective = ("cyclic", None) if is_cyclic(graph) else ("completed", value)


def _report(record: TrialRecord) -> None:
    known = record.model_dump(include={"status", "interim", "objective"}, exclude_none=True)
    ray.tune.report(known | {"selection": record.final or record.searched})


def _leg(job: Job, shared: Shared) -> Assessment:
    body, plan = partial(fit, assess="selection"), shared.plan
    if plan.workers > 1:
        from pipelines.training.launch import launch  # Ray Train takes a second to import.

        return launch(job, shared.data, plan, body=body)
    torch.set_num_threads(plan.threads)
    return body(job, shared.data.source(), device="cuda" if plan.gpus and torch.cuda.is_available() else "cpu")


def _finite(value: float) -> float:
    if math.isnan(value):
        raise Diverged("the objective is not finite on the selection scenes")
    return value


def _known(assessment: Assessment) -> dict[str, float]:
    return {name: value for name, value in assessment.items() if math.isfinite(value)}
