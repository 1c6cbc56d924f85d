"""The Latent Compositional Model in plain torch.

Shapes use one legend: S scenes, K objects per scene, N objects of all scenes, D attributes, G scene attributes,
R predicates, H × W pixels. In every adjacency matrix and Jacobian, the row is the effect and the column the cause.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lcm.model import Model


def load(run: str | os.PathLike[str]) -> Model:
    """Read the model of a run, of a sweep's best run, or of a registry's latest version, from a path or URL."""
    from lcm.loading import load_model  # Importing torch takes seconds, which `lcm --help` must not pay.

    return load_model(os.fspath(run))
