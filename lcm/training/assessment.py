"""How well a model does on held-out scenes, by measures that need no truth."""

from functools import partial

import torch

from lcm.data.sources import Source
from lcm.data.splits import Part
from lcm.data.subsample import draw_sample
from lcm.distributed import Communicator, mean
from lcm.inference import squared_errors
from lcm.model import Model
from lcm.randomness import Purpose
from lcm.scm.jacobian import cyclicity

OBJECTS, PICTURED_OBJECTS = 30_000, 3_000  # They give the likelihood to about 0.01 and 0.03 nats.


@torch.no_grad()
def assess(model: Model, source: Source, part: Part, comm: Communicator) -> dict[str, float]:
    """`nll` per object, `h`, `edges` and `scenes`; from pixels also `mse`, and `recomposition`, the CC term."""
    limit = PICTURED_OBJECTS if model.encoder.estimates else OBJECTS
    scenes = draw_sample(source, part, comm, limit).to(model.device)
    inference = model.infer(scenes)
    strengths = model.graph.strengths
    scores = {
        "nll": mean(comm, inference.nll.sum(), inference.objects.count.clamp_min(0).sum()),
        "h": cyclicity(torch.tensor(strengths.object)) if strengths and strengths.object else torch.zeros(()),
        "edges": torch.tensor(len(model.graph.edges)),
        "scenes": comm.sum(torch.tensor(len(scenes))),
    }
    if scenes.images is not None and inference.reconstruction is not None:
        errors = squared_errors(inference.reconstruction, scenes.images)
        scores["mse"] = mean(comm, errors.sum(), len(errors))
    scores |= model.encoder.assess(scenes, comm, partial(model.g_z.recompose, salt=(Purpose.ASSESSMENT,)))
    return {name: float(value) for name, value in scores.items()}
