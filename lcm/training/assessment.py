"""How well a model does on held-out scenes, by measures that need no truth."""

from functools import partial

import torch

from lcm.data.scenes import Scenes
from lcm.data.sources import Source
from lcm.data.splits import PARTS, Part
from lcm.data.subsample import cost, draw_sample
from lcm.distributed import Communicator, mean
from lcm.inference import batch_size, pixel_variances, squared_errors
from lcm.model import Model
from lcm.randomness import Purpose
from lcm.scm.jacobian import cyclicity
from lcm.typicality import Reference

OBJECTS, PICTURED_OBJECTS = 30_000, 3_000  # They give the likelihood to about 0.01 and 0.03 nats.
REFERENCE_SCENES = 1000  # They give a typicality to about 0.02.
FEWEST_SHARE = 0.2  # Of those. With fewer, chance errs more than training scenes do by fitting too well.


@torch.no_grad()
def assess(model: Model, source: Source, part: Part, comm: Communicator) -> dict[str, float]:
    """`nll` per object, `h`, `edges` and `scenes`; from pixels also `mse`, and `recomposition`, the CC term."""
    limit = PICTURED_OBJECTS if model.encoder.estimates else OBJECTS
    scenes = draw_sample(source, part, comm, limit).to(model.device)
    inference = model.infer(scenes)
    strengths = model.graph.strengths
    scores = {
        "nll": mean(comm, inference.nll.sum(), inference.objects.count.clamp_min(0).sum()) + model.graph.optimism,
        "h": cyclicity(torch.tensor(strengths.object)) if strengths and strengths.object else torch.zeros(()),
        "edges": torch.tensor(len(model.graph.edges)),
        "scenes": comm.sum(torch.tensor(len(scenes))),
    }
    if scenes.images is not None and inference.reconstruction is not None:
        errors = squared_errors(inference.reconstruction, scenes.images)
        scores["mse"] = mean(comm, errors.sum(), len(errors))
    scores |= model.encoder.assess(scenes, comm, partial(model.g_z.recompose, salt=(Purpose.ASSESSMENT,)))
    return {name: float(value) for name, value in scores.items()}


@torch.no_grad()
def take_reference(model: Model, source: Source, comm: Communicator) -> Reference:
    """How the model fits held-out scenes. Training scenes make up the number of a small data set.

    Nothing is chosen by it, so it may read every held-out part.
    """
    limit = PICTURED_OBJECTS if model.encoder.estimates else OBJECTS
    limit = min(limit, REFERENCE_SCENES * max(len(model.g_z.sizes) - 1, 1))
    parts, held = [], 0
    for part in PARTS:
        if (lacking := int(limit * (FEWEST_SHARE if part == "train" else 1)) - held) > 0:
            parts.append(draw_sample(source, part, comm, lacking))
            held += int(comm.sum(cost(parts[-1]).sum()))
    scenes = Scenes.concatenate(parts)
    size, found, trusted, squares = batch_size(model.schema), [], [], []
    for first in range(0, max(len(scenes), 1), size):
        batch = scenes[first : first + size].to(model.device)
        found.append((encoding := model.encode(batch)).objects)
        trusted.append(encoding.observed)
        if batch.images is not None and (image := encoding.image()) is not None:
            squares.append(torch.stack([squared_errors(image, batch.images), pixel_variances(batch.images)], dim=1))
    objects, observed = (Scenes.concatenate(each).gathered(comm) for each in (found, trusted))
    errors, variances = comm.gather(torch.cat(squares)).T if squares else (None, None)
    return Reference.of(model.g_z, objects, observed, errors, variances)
