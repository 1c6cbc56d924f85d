"""Running a generator over items on Ray Data, with each value that it yields as one block in the object store."""

import heapq
import logging
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import ray
from ray import cloudpickle

from pipelines.ray_internals import hasten_data
from pipelines.resources import cores, embedded

_LARGE_ARRAY = 2**16
_TASK_BYTES = 2**28


class Output[T](NamedTuple):
    item: int
    value: T
    block: ray.ObjectRef
    """`fetch` gives the value again, for as long as this is kept."""


def run_tasks[Item, T](
    work: Callable[[Item], Iterable[T]],
    items: Sequence[Item],
    *,
    sizes: Sequence[int] | None = None,
    most_tasks: int | None = None,
    most_bytes: int | None = None,
    then: Callable[[Any], Any] | None = None,
    gpus: int = 0,
) -> Generator[Output[T], None, None]:
    """With the items' `sizes` in bytes, small items share a task and values come in any order. Without, in order.

    `then` maps each value in up to `gpus` actors, each of which holds a GPU and keeps its copy of `then`.
    Tasks that a worker or a trial asks for reserve no CPU: none may be left, and it waits for them anyway.
    """
    import ray.data  # This takes seconds, which `run_here` saves.

    if not items:
        return
    hasten_data()
    logging.getLogger("ray.data").setLevel(logging.getLogger("ray").getEffectiveLevel())

    def task(numbers: pa.Table) -> Iterator[pa.Table]:
        for number in numbers["id"].to_pylist():
            for value in work(items[number]):
                yield _pack(number, value)

    nested = ray.get_runtime_context().get_task_id() is not None or ray.get_runtime_context().get_actor_id() is not None
    limit = most_tasks or (cores() if embedded() or nested else None)
    groups = [[number] for number in range(len(items))] if sizes is None else _balance(sizes, cores())
    dataset = ray.data.from_arrow([pa.table({"id": group}) for group in groups])
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # Or Ray Data would join values, and hold them back until it has enough.
    context.execution_options.preserve_order = sizes is None
    if most_bytes:
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            object_store_memory=most_bytes
        )
    mapped = dataset.map_batches(
        task,
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=limit and min(limit, len(groups))),
        num_cpus=0 if nested else 1,
    )
    if then:
        mapped = mapped.map_batches(
            _Actor,  # type: ignore[arg-type]
            fn_constructor_args=[then],
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=gpus),
            num_cpus=0,
            num_gpus=1,
        )
    for bundle in mapped.iter_internal_ref_bundles():
        for block in bundle.block_refs:
            if (table := ray.get(block)).num_rows:
                yield Output(table["item"][0].as_py(), unpack(table), block)


class _Actor:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __call__(self, row: pa.Table) -> pa.Table:
        return _pack(row["item"][0].as_py(), self._function(unpack(row)))


def run_here[Item, T](work: Callable[[Item], Iterable[T]], items: Sequence[Item]) -> Generator[Output[T], None, None]:
    """The same in this process, for work that takes less time than Ray Data takes to start."""
    for number, item in enumerate(items):
        for value in work(item):
            yield Output(number, value, ray.put(_pack(number, value)))


def fetch(block: ray.ObjectRef, timeout: float) -> Any:
    return unpack(ray.get(block, timeout=timeout))


def _balance(sizes: Sequence[int], cores: int) -> list[list[int]]:
    """Groups of about equal size, a multiple of the cores in number. A core idles up to 0.1 s between two tasks."""
    count = min(len(sizes), cores * (1 + sum(sizes) // (cores * _TASK_BYTES)))
    groups: list[tuple[int, list[int]]] = [(0, []) for _ in range(count)]
    for number in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
        total, group = groups[0]
        group.append(number)
        heapq.heapreplace(groups, (total + sizes[number] + 1, group))
    return sorted(sorted(group) for _, group in groups)


def _pack(number: int, value: Any) -> pa.Table:
    """One row. The first large array, such as a chunk's images, travels outside the pickle and is never copied out."""
    apart: list[pa.Buffer] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        if apart or buffer.raw().nbytes < _LARGE_ARRAY:
            return True
        apart.append(pa.py_buffer(buffer.raw()))
        return False

    rest = pa.py_buffer(cloudpickle.dumps(value, protocol=5, buffer_callback=keep_inside))
    return pa.table({"item": [number], "rest": _cell(rest), "array": _cell(apart[0] if apart else pa.py_buffer(b""))})


def _cell(data: pa.Buffer) -> pa.Array:
    offsets = pa.array([0, data.size], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])


def unpack(table: pa.Table) -> Any:
    cell = table["array"].chunk(0)  # Asking for its value would copy it.
    _, offsets, data = cell.buffers()
    start, stop = memoryview(offsets).cast("q")[cell.offset : cell.offset + 2]
    return pickle.loads(table["rest"][0].as_buffer(), buffers=[data.slice(start, stop - start)])
