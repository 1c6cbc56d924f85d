"""The sprite encoder's state as format 1 stored it."""

import torch
from torch import Tensor

from lcm.perception.sprites.thresholds import MOST_LEVELS

_RENAMED = {"retina": "preprocessor", "writer": "inverse_readout", "reader": "glimpse", "labeller": "classifier"}
_RENAMED |= {"inherited": "pretrained"}


def from_format_1(old: dict[str, Tensor], attributes: int, scene_attributes: int) -> dict[str, Tensor]:
    """The same tensors under today's names, with nothing null or rounded. The counts are the data's schema's."""
    state = {".".join(_RENAMED.get(part, part) for part in name.split(".")): value for name, value in old.items()}
    if not state:
        return state
    if "readout.error" in state:
        attributes, scene_attributes = len(state.pop("readout.error")), len(state.pop("readout.scene_error"))
    else:
        state["readout.levels"] = torch.full((attributes + scene_attributes, MOST_LEVELS), torch.nan)
    labels = len(state["autoencoder.decoder.labels"])
    unread, absent = torch.zeros(labels + attributes + scene_attributes), torch.zeros(labels, attributes)
    return state | {"nulls.unread": unread, "nulls.absent": absent}
