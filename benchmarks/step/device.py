"""Checks and times the whole CUDA path, with no Ray: `python -m benchmarks.step.device [CASE ...]`.

It measures anew each time, writes `benchmarks/results/device.json`, and fails if any case has `faults`.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from benchmarks.record import Record
from benchmarks.step.jobs import HELD_OUT, JOBS, Job, from_pixels, wide_table
from benchmarks.step.watching import STORED_STEP, StageLog, watch
from lcm.composing.editing import Add, Set
from lcm.data.scenes import Scenes
from lcm.data.sources import MemorySource
from lcm.distributed import ProcessGroup, SingleProcess
from lcm.metrics.graphs import compare_graphs
from lcm.model import Model
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.training.stages import Search
from lcm.training.threads import threads

Figures = dict[str, Any]

GPU = torch.device("cuda")
THREADS = 2  # As many as a worker with a GPU has.
BATCHES = (24, 256, 1024)
FLOAT64, FLOAT32, BFLOAT16 = 1e-6, 1e-4, 2e-2
"""The largest relative gap that rounding explains. TF32 exceeds the second."""


def gap(found: Tensor | float, expected: Tensor | float) -> float:
    """‖found − expected‖ / ‖expected‖, where a missing value counts as 0."""
    found, expected = (torch.as_tensor(each, dtype=torch.float64).cpu().nan_to_num() for each in (found, expected))
    return float(f"{(found - expected).norm() / expected.norm().clamp_min(1e-12):.1e}")


def judged(gaps: dict[str, tuple[float, float]], logs: dict[str, StageLog]) -> Figures:
    """From each gap with its limit, and the logs of a run."""
    faults = [f"{name} is off by {found}" for name, (found, limit) in gaps.items() if not found <= limit]
    faults += [f"{stage} waits at {line}" for stage, log in logs.items() for line in log.waits]
    return {
        "stages": {stage: log.figures() for stage, log in logs.items()},
        "waits": sum(log.waits.total() for log in logs.values()),
        "gaps": {name: found for name, (found, _) in gaps.items()},
        "faults": faults,
    }


def gradient() -> Figures:
    """One gradient of perception in float64, beside the CPU's."""
    job = from_pixels("anchored", 100, 1, 16)
    encoder = job.trainer("cpu", dtype=torch.float64).model.encoder
    encoder.prepare(job.source, SingleProcess())
    gradients = []
    for device in (GPU, "cpu"):
        twin, scenes = deepcopy(encoder).to(device), job.source.train[:16].to(device)
        torch.stack([*twin.losses(scenes, twin.preprocess(scenes), 0, SingleProcess()).values()]).sum().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in twin.parameters()]))
    return judged({"gradient": (gap(*gradients), FLOAT64)}, {})


def training(name: str) -> Figures:
    """All stages; then each resumed from a checkpoint; then the model in use, beside the same model on the CPU."""
    job = JOBS[name]()
    logs = watch(trainer := job.trainer(GPU))
    model, pictured = trainer.model, job.schema.image_size is not None
    gaps = {}
    for stage, log in logs.items():
        # From pixels the CPU's steps differ: it may lack bfloat16, and it shuffles objects in another way.
        for device in () if log.snapshot is None else ("cuda",) if pictured else ("cuda", "cpu"):
            steps = job.trainer(device, snapshot=log.snapshot).run()
            loss = next(progress.terms["loss"] for progress in steps if progress.terms)
            steps.close()
            limit = BFLOAT16 if pictured else 10 * FLOAT32
            gaps[f"{stage} resumed on {device}"] = gap(loss, log.losses[STORED_STEP + 2]), limit
    scores = {score: round(value, 4) for score, value in trainer.assess("validation").items()}
    gaps |= _use(model, job.source.rest)
    forms = Counter(type(each.mechanism).__name__ for each in model.g_z.structure.equations())
    figures = _graph(model, job) | {"mechanisms": forms, "hidden_causes": len(model.g_z.expansion.hidden)}
    figures |= {"validation": scores, "inferred_scenes_per_second": _inference_rate(model, job.source.rest.to(GPU))}
    return figures | (batches(job, logs["joint"].snapshot) if name == "anchored" else {}) | judged(gaps, logs)


def batches(job: Job, snapshot: bytes | None) -> Figures:
    """Scenes per second at each batch size. `snapshot` is of the stage `joint`."""
    rates = {}
    for batch in BATCHES:
        sized = replace(
            job, recipe=Recipe(perception={"steps": 160, "batch_size": batch}, structure={"joint_steps": 40})
        )
        logs = watch(sized.trainer(GPU), "perceive") | watch(sized.trainer(GPU, snapshot=snapshot))
        rates[batch] = {stage: round(1000 * batch / log.figures()["step_milliseconds"]) for stage, log in logs.items()}
    return {"scenes_per_second": rates}


def wide(device: torch.device | str = GPU) -> Figures:
    """The gradient learner alone on 200 attributes, and how many of the edges that it proposes are true."""
    job = wide_table()
    logs = watch(trainer := job.trainer(device), "relax")
    names = [each.name for each in job.schema.attributes]
    proposed = {(names[cause], names[effect]) for cause, effect in trainer.context.state.estimate.proposed}
    true = {(edge.cause, edge.effect) for edge in job.truth.edges}
    return {"edges": len(true), "proposed": len(proposed), "right": len(proposed & true)} | judged({}, logs)


def together(backend: str) -> Figures:
    """NCCL takes a worker for each GPU. gloo lets two share one, though it waits. The figures are the first one's."""
    size = torch.cuda.device_count() if backend == "nccl" else 2
    with tempfile.TemporaryDirectory() as folder, _processes(size) as pool:
        workers = list(pool.map(partial(_worker, backend, folder, size), range(size)))
    return {"workers": size} | workers[0] | {"faults": [fault for each in workers for fault in each["faults"]]}


def search(name: str) -> Figures:
    """The seconds that the search would take on the GPU, and those that it takes on the host."""
    job, figures = JOBS[name](), {}
    watch(trainer := job.trainer(GPU), "relax")
    for device in ("cuda", "cpu"):
        context = job.trainer(device, snapshot=trainer.snapshot()).context
        began = time.perf_counter()
        with threads(1):
            steps = sum(1 for _ in Search(context).steps())
        figures[device] = {"seconds": round(time.perf_counter() - began, 1), "steps": steps}
    return figures | {"faults": []}


def on_one_core(name: str) -> Figures:
    """The same training on the CPU, for comparison."""
    torch.set_num_threads(1)
    if name == "wide":
        return wide("cpu")
    job = JOBS[name]()
    logs = watch(trainer := job.trainer("cpu"))
    return _graph(trainer.model, job) | judged({}, logs)


def _graph(model: Model, job: Job) -> Figures:
    shd = {} if job.truth is None else {"shd": compare_graphs(model.graph, job.truth).shd()}
    return {"edges": len(model.graph.edges), "predicates": len(model.graph.predicates)} | shd


def _use(model: Model, scenes: Scenes) -> dict[str, tuple[float, float]]:
    """The median gap over some scenes, since rounding may tip a decision in one of them, such as a peak's place."""

    def answers(model: Model, scene: Scenes, seed: int) -> dict[str, Tensor | None]:
        inference = model.infer(scene := scene.to(model.device))
        name, knots = next(
            (attribute.name, variable.decode(variable.coded_knots))
            for attribute, variable in zip(model.found.attributes, model.g_z.expansion.variables, strict=False)
            if not variable.discrete
        )
        edited = model.edit(scene, Add(model.found.labels[0]), Set(0, name, float(knots.median())))
        sampled = model.sample(2, seed=seed)
        return {
            "readings": inference.objects.values,
            "reconstruction": inference.reconstruction,
            "likelihood": inference.nll.exp(),
            "jacobian": model.jacobian(inference.objects),
            "sample": sampled.objects.values,
            "sampled image": sampled.images,
            "edit": edited.objects.values,
            "edited image": edited.images,
        }

    twin = Model.from_bytes(model.to_bytes())
    pairs = [[answers(each, scenes[index : index + 1], index) for each in (model, twin)] for index in range(5)]
    names = [name for name, answer in pairs[0][0].items() if answer is not None]
    gaps = {name: sorted(gap(ours[name], theirs[name]) for ours, theirs in pairs)[2] for name in names}
    return {name: (found, 10 * FLOAT32 if name == "likelihood" else FLOAT32) for name, found in gaps.items()}


def _inference_rate(model: Model, scenes: Scenes) -> int:
    model.infer(scenes).nll.cpu()
    began = time.perf_counter()
    for _ in range(5):
        model.infer(scenes).nll.cpu()
    return round(5 * len(scenes) / (time.perf_counter() - began))


def _worker(backend: str, folder: str, size: int, rank: int) -> Figures:
    """Each collective, on tensors of the GPU and of the host, and then all stages from pixels."""
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    torch.set_num_threads(THREADS)
    torch.cuda.set_device(device := torch.device("cuda", rank % torch.cuda.device_count()))
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=size)
    comm, ranks, gaps = ProcessGroup(device), torch.arange(1.0, size + 1), {}
    for place in (device, "cpu"):
        own = torch.full((rank + 1,), rank + 1.0, device=place)
        gaps[f"sum from {place}"] = gap(comm.sum(own[0]), ranks.sum()), 0.0
        gaps[f"gather from {place}"] = gap(comm.gather(own), ranks.repeat_interleave(ranks.long())), 0.0
        gaps[f"broadcast from {place}"] = gap(comm.broadcast(own[0]), 1.0), 0.0
    comm.sum_during(total := torch.tensor(rank + 1.0, device=device), lambda: None)
    gaps["sum_during"] = gap(total, ranks.sum()), 0.0
    job = from_pixels("anchored", 1000, 600, 64)
    source = MemorySource(Scenes.concatenate([job.source.train, job.source.rest]), HELD_OUT, rank, size)
    logs = watch(trainer := Trainer(job.recipe, job.schema, source, comm, device))
    weights = torch.cat([weight.detach().flatten() for weight in trainer.model.parameters()])
    gaps["weights, from the first worker's"] = gap(weights, comm.broadcast(weights)), 0.0
    dist.destroy_process_group()
    return _graph(trainer.model, job) | judged(gaps, logs if backend == "nccl" else {})


def _processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


CASES: dict[str, Callable[[], Figures]] = {
    "gradient": gradient,
    **{name: partial(training, name) for name in JOBS},
    "wide": wide,
    **{backend: partial(together, backend) for backend in ("nccl", "gloo")},
    **{f"search-{name}": partial(search, name) for name in ("tabletop", "wild", "confounded")},
}
ALSO_ON_ONE_CORE = ("wide", "tabletop", "wild", "confounded", "regions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    cases = parser.parse_args().cases or list(CASES)
    if unknown := set(cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)!r}")
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    torch.set_num_threads(THREADS)
    record = Record("device", fresh=True)
    with _processes(2) as pool:
        twins: dict[str, Future[Figures]] = {
            name: pool.submit(on_one_core, name) for name in ALSO_ON_ONE_CORE if name in cases
        }
        for case in cases:
            record.measure(case, CASES[case])
        for name, twin in twins.items():
            record.measure(f"{name} on one core", twin.result)
    if faults := [f"{case}: {fault}" for case, figures in record.cases.items() for fault in figures["faults"]]:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
