"""Compositional consistency: objects that never met are drawn together, and the encoder must read them back."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lcm.distributed import Communicator, mean
from lcm.perception.sprites.autoencoder import Autoencoder, Seen
from lcm.perception.sprites.losses import PIXEL
from lcm.perception.sprites.networks import CELL, heat_loss, peaks, stimulus
from lcm.perception.sprites.slots import Slots

_READABLE = 0.4  # The share of an object that must show for the encoder to be held to it.


def shuffle_objects(seen: Seen, identity: Tensor, seed: int, step: int, comm: Communicator) -> Seen:
    """Deal the objects of all workers' scenes anew. Each scene keeps its background and its number of objects."""
    percepts = seen.percepts
    columns = [percepts.kind, percepts.numbers, seen.boxes]
    identities, order = comm.gather(identity).sort()
    present, rows = comm.gather(percepts.present.byte())[order].bool(), comm.gather(torch.cat(columns, -1))[order]
    rows[present] = rows[present][np.random.default_rng([seed, step]).permutation(int(present.sum()))]
    mine = torch.searchsorted(identities, identity.contiguous())
    kind, numbers, boxes = rows[mine].split([column.shape[-1] for column in columns], -1)
    return replace(seen, percepts=Slots.from_numbers(present[mine], kind, numbers), boxes=boxes)


def consistency_loss(autoencoder: Autoencoder, percepts: Slots, background: Tensor, comm: Communicator) -> Tensor:
    """The distance between `percepts` and φ(`percepts`). Its gradient reaches the encoder only."""
    preprocessor = autoencoder.preprocessor
    with torch.no_grad():
        images, layers, sprites = autoencoder.paint(percepts, background, preprocessor.frame)
        readable = percepts.present & (layers.masks.sum(2) > _READABLE * sprites.areas(percepts))
        seen = stimulus(images, preprocessor.backgrounds(background, preprocessor.frame), preprocessor.contrast)
    heat = autoencoder.detector(seen)

    # Each object is read at its nearest peak or, if the detector missed it, where that peak should have been.
    _, points = peaks(heat.detach(), autoencoder.slots)
    gap, nearest = (percepts.centre[:, :, None] - points[:, None]).norm(dim=-1).min(2)
    inside = percepts.centre.clamp_min(0).minimum(images.new_tensor(preprocessor.frame[::-1]) - 1).long()
    points = torch.where(gap[..., None] < 1.5 * CELL, points.take_along_dim(nearest[..., None], 1), inside)
    glimpsed = autoencoder.reader(seen, points, readable)

    def apart(name: str) -> Tensor:
        read, drawn = getattr(glimpsed.percepts, name), getattr(percepts, name)
        return functional.smooth_l1_loss(read, drawn, reduction="none", beta=0.2).sum(-1)

    errors = 4 * apart("centre") + 8 * apart("radius") + apart("shade") + apart("code")
    errors = errors - 2 * (glimpsed.label_scores * percepts.kind).sum(-1)
    total = errors[readable].sum() + heat_loss(heat, percepts.centre, readable.to(heat))
    return PIXEL * mean(comm, total, len(images))
