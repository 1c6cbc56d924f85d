"""Compositional consistency (Wiedemer et al., 2024): objects that never met are drawn together, and encoded again."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lcm.devices import constant
from lcm.distributed import Communicator, mean
from lcm.perception.sprites import thresholds
from lcm.perception.sprites.autoencoder import Autoencoder
from lcm.perception.sprites.networks import background_residual, heat_loss, peaks
from lcm.perception.sprites.slots import Decomposition, Slots
from lcm.randomness import keyed_uniform

_SHUFFLE = 7002  # The salt of a permutation that is drawn on a GPU.


def shuffle_objects(parts: Decomposition, identity: Tensor, seed: list[int], comm: Communicator) -> Decomposition:
    """Permute the objects of all workers' scenes. Each scene keeps its background and its number of objects.

    On a GPU each worker permutes its own, since the host would have to wait to learn how many the others have.
    """
    columns, present = [parts.slots.label, parts.slots.latents, parts.boxes], parts.slots.present
    rows = torch.cat(columns, -1)
    if rows.is_cpu:
        identities, order = comm.gather(identity).sort()
        present, rows = comm.gather(present.byte())[order].bool(), comm.gather(rows)[order]
        rows[present] = rows[present][torch.from_numpy(np.random.default_rng(seed).permutation(int(present.sum())))]
        mine = torch.searchsorted(identities, identity.contiguous())
        present, rows = present[mine], rows[mine]
    else:  # Both orders list the objects first, and then the empty slots in their own order.
        keys = keyed_uniform(identity, (_SHUFFLE, *seed), present.shape[1:]).masked_fill(~present, 1).flatten()
        places, chosen = (each.argsort(stable=True) for each in (keys.floor(), keys))
        rows = rows.flatten(0, 1)[chosen[places.argsort()]].view_as(rows)
    label, latents, boxes = rows.split([column.shape[-1] for column in columns], -1)
    return replace(parts, slots=Slots.from_latents(present, label, latents), boxes=boxes)


def consistency_loss(autoencoder: Autoencoder, slots: Slots, background: Tensor, comm: Communicator) -> Tensor:
    """The Huber distance between z = `slots` and g_e(f_c(f_d(z))), plus the detector's loss. It trains g_e only."""
    preprocessor, frame = autoencoder.preprocessor, autoencoder.preprocessor.frame
    with torch.no_grad():
        images, layers, sprites = autoencoder.decode(slots, background, frame)
        visible = slots.present & (layers.masks.sum(2) > thresholds.CONSISTENT_VISIBLE * sprites.areas(slots))
        residual = background_residual(images, preprocessor.backgrounds(background, frame), preprocessor.contrast)
    heat = autoencoder.detector(residual)

    # Each object is encoded at its nearest peak or, if the detector missed it, where that peak should have been.
    _, points = peaks(heat.detach(), autoencoder.capacity)
    gap, nearest = (slots.centre[:, :, None] - points[:, None]).norm(dim=-1).min(2)
    inside = slots.centre.clamp_min(0).minimum(constant(frame[::-1], images) - 1).long()
    points = torch.where(gap[..., None] < thresholds.SAME_OBJECT, points.take_along_dim(nearest[..., None], 1), inside)
    posterior = autoencoder.glimpse(residual, points, visible)
    errors = -thresholds.CONSISTENCY_LABEL_WEIGHT * (posterior.log_labels * slots.label).sum(-1)
    for name, weight in thresholds.CONSISTENCY_WEIGHTS.items():
        new, old, beta = getattr(posterior.mean, name), getattr(slots, name), thresholds.CONSISTENCY_HUBER
        errors = errors + weight * functional.smooth_l1_loss(new, old, reduction="none", beta=beta).sum(-1)
    total = torch.where(visible, errors, 0).sum() + heat_loss(heat, slots.centre, visible.to(heat))
    return thresholds.PIXEL * mean(comm, total, len(images))
