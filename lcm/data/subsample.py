"""A bounded sample of a data set, spread over the workers, that is the same whatever their number."""

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.sources import Source
from lcm.data.splits import Part
from lcm.distributed import Communicator, SingleProcess
from lcm.randomness import Purpose, keyed_uniform

_CHUNK = 512


def draw_sample(source: Source, part: Part, comm: Communicator, objects: int, *, annotations: bool = False) -> Scenes:
    """This worker's share of the scenes that come first by hash, up to about `objects` objects over all workers.

    With `annotations`, they are chosen among those that list attributes, and come without their images.
    """
    batches: list[Scenes] = []
    held, last = 0.0, 1.0
    for batch in source.scan(part, _CHUNK):
        if annotations:
            batch = batch.objects[batch.count > 0]
        if not batch.perceived:  # with no image and no value, a scene would only take a place
            batch = batch[batch.values.isfinite().flatten(1).any(1) | (batch.count == 0)]
        batches.append(batch if last == 1 else batch[_turn(batch) <= last])
        held += float(cost(batches[-1]).sum())
        if held > 1.5 * objects:
            batches = [first_scenes(Scenes.concatenate(batches), SingleProcess(), objects)]
            held, last = objects, float(_turn(batches[0]).max())
    return first_scenes(Scenes.concatenate(batches), comm, objects)


def first_scenes(scenes: Scenes, comm: Communicator, objects: int) -> Scenes:
    """This worker's share of the first scenes, in order of their turn, up to the one that reaches `objects`."""
    turn, order = _turn(scenes).sort(stable=True)
    everyone = comm.gather(torch.stack([turn, cost(scenes)[order]], dim=1))
    turns, by_turn = everyone[:, 0].sort()
    beyond = turns[everyone[by_turn, 1].cumsum(0) >= objects]
    return scenes[order[turn <= beyond[0]] if len(beyond) else order]


def _turn(scenes: Scenes) -> Tensor:
    return keyed_uniform(scenes.identity, Purpose.SUBSAMPLE, ())


def cost(scenes: Scenes) -> Tensor:
    """Objects, except that a crowded scene counts by its pairs, and one whose objects are not listed as 3."""
    count = torch.where(scenes.count < 0, 3, scenes.count).double().clamp_min(1)
    return count.maximum(count * count / 8)
