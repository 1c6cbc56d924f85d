"""How well a model does on held-out scenes, by measures that need no truth."""

from functools import partial

import torch

from lcm.data.scenes import Part, Source
from lcm.data.subsample import draw_sample, first_scenes
from lcm.distributed import Communicator, mean
from lcm.inference import squared_errors
from lcm.model import Model
from lcm.scm.jacobian import cyclicity

OBJECTS, PICTURED_OBJECTS, RECOMPOSED_OBJECTS = 30_000, 3_000, 1_000
WORD_ERROR = 0.35
"""Of a word's indicator. A blind guess between two equally common words errs by 0.5."""
_RECOMPOSE = 104


def unread_attributes(model: Model) -> list[int]:
    """The attributes, then scene attributes, that perception guesses more than it reads.

    A number's error then exceeds the spread of what is read. Edges of a guess would only describe the guessing.
    """
    if model.vision is None:
        return []
    errors = torch.cat([model.vision.error, model.vision.scene_error]).tolist()
    attributes = (*model.found.attributes, *model.found.scene_attributes)
    return [
        index
        for index, (attribute, error, variable) in enumerate(
            zip(attributes, errors, model.g_z.expansion.variables, strict=False)
        )
        if error > (WORD_ERROR if attribute.categories else variable.scale)
    ]


@torch.no_grad()
def assess(model: Model, source: Source, part: Part, comm: Communicator) -> dict[str, float]:
    """`nll` per object, `h`, `edges` and `scenes`; from pixels also `mse`, and `recomposition`, the CC term."""
    limit = OBJECTS if model.vision is None else PICTURED_OBJECTS
    scenes = draw_sample(source, part, comm, limit).to(model.device)
    inference = model.infer(scenes)
    strengths = model.graph.strengths
    scores = {
        "nll": mean(comm, inference.nll.sum(), inference.objects.count.clamp_min(0).sum()),
        "h": cyclicity(torch.tensor(strengths.object)) if strengths and strengths.object else torch.zeros(()),
        "edges": torch.tensor(len(model.graph.edges)),
        "scenes": comm.sum(torch.tensor(len(scenes))),
    }
    if model.vision is not None and scenes.images is not None and inference.reconstruction is not None:
        errors = squared_errors(inference.reconstruction, scenes.images)
        scores["mse"] = mean(comm, errors.sum(), len(errors))
        few = first_scenes(scenes, comm, RECOMPOSED_OBJECTS)
        assert few.images is not None
        seen, recompose = model.vision.autoencoder.see(few.images), partial(model.g_z.recompose, salt=(_RECOMPOSE,))
        scores["recomposition"] = model.vision.consistency(seen, few.identity, 0, comm, recompose)
    return {name: float(value) for name, value in scores.items()}
