"""The Latent Compositional Model in plain torch.

Shapes use one legend: S scenes, K objects per scene, N objects of all scenes, D attributes, G scene attributes,
R predicates, H × W pixels. In every adjacency matrix and Jacobian, the row is the effect and the column the cause.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lcm.errors import InputError

if TYPE_CHECKING:
    from lcm.model import Model

__all__ = ["InputError", "fit", "load"]


def fit(frame: Any, *, settings: Mapping[str, Any] | None = None, device: str = "cpu", **options: Any) -> Model:
    """Learn a model from a pandas, Polars or Arrow frame with a row per object, in this process.

    `options` are the flags of `lcm import table`, such as `scene` and `label`. `settings` are those of `lcm train`,
    by dotted or nested name. The graph is the one that those two commands find.

    >>> import lcm, numpy, pandas
    >>> size, noise = numpy.random.default_rng(0).uniform(-1, 1, (2, 500))
    >>> model = lcm.fit(pandas.DataFrame({"size": size, "shadow": size**2 + 0.1 * noise}))
    >>> [(edge.cause, edge.effect) for edge in model.graph.edges]
    [('size', 'shadow')]
    """
    from lcm.api import fit_frame

    return fit_frame(frame, options, settings or {}, device)


def load(run: str | os.PathLike[str]) -> Model:
    """Read the model of a run, of a sweep's best run, or of a registry's latest version, from a path or URL."""
    from lcm.loading import load_model  # Importing torch takes seconds, which `lcm --help` must not pay.

    return load_model(os.fspath(run))
