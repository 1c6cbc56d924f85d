"""The sprite encoder's state as format 1 stored it."""

from torch import Tensor

_RENAMED = {"retina": "preprocessor", "writer": "inverse_readout", "reader": "glimpse", "labeller": "classifier"}
_RENAMED |= {"inherited": "pretrained"}


def from_format_1(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The same tensors under today's names."""
    return {".".join(_RENAMED.get(part, part) for part in name.split(".")): value for name, value in state.items()}
