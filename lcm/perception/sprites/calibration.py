"""The calibration set: a bounded sample of the training scenes, the same however they are spread over workers."""

import torch

from lcm.data.scenes import Scenes
from lcm.data.sources import Source
from lcm.distributed import Communicator
from lcm.perception.sprites.thresholds import ANNOTATED_SCENES, CALIBRATION_SCENES


def calibration_set(source: Source, comm: Communicator, annotations: bool) -> Scenes:
    """The first scenes by identity, a random order; with `annotations`, then the first that have each kind of them."""

    def first(scenes: Scenes) -> Scenes:
        order = scenes.identity.argsort(stable=True)
        chosen = torch.arange(len(order), device=order.device) < CALIBRATION_SCENES
        for values, most in ((scenes.values.flatten(1), ANNOTATED_SCENES), (scenes.scene_values, CALIBRATION_SCENES)):
            known = values[order].isfinite().any(1) & annotations
            chosen |= known & (known.cumsum(0) <= most)
        return scenes[order[chosen]]

    kept: list[Scenes] = []
    for batch in source.scan("train", CALIBRATION_SCENES):
        kept = [*kept, batch] if len(kept) < 4 else [first(Scenes.concatenate([*kept, batch]))]
    return first(first(Scenes.concatenate(kept)).gathered(comm))
