"""Scenes that a model made up, and what sampling and editing share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import networkx as nx
import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.errors import InputError
from lcm.graph import Graph
from lcm.inference import Triples
from lcm.perception.interfaces import Encoder, Encoding
from lcm.scm.model import StructuralModel
from lcm.scm.sampling import Links

Triple = tuple[int, int, int]
"""Subject, predicate and object in one scene."""


class GenerativeModel(Protocol):
    """The parts of a `Model` that sampling and editing use."""

    found: Schema
    graph: Graph
    encoder: Encoder

    @property
    def g_z(self) -> StructuralModel: ...

    @property
    def device(self) -> torch.device: ...


@dataclass(frozen=True)
class Composition:
    objects: Scenes  # on the axes of `Model.found`
    triples: Triples
    images: Tensor | None = None  # [S, H, W, 3] in [0, 1], if the model can draw
    masks: Tensor | None = None  # [S, H, W] uint8


def pictured(
    model: GenerativeModel,
    objects: Scenes,
    triples: Triples,
    source: Encoding | None = None,
    origin: Tensor | None = None,
) -> Composition:
    """The scenes with their pictures, if the model can draw; see `Renderer.draw`."""
    if (renderer := model.encoder.renderer) is None:
        return Composition(objects, triples)
    drawn = renderer.draw(objects, source, origin)
    return Composition(drawn.objects, triples, drawn.image(), drawn.masks())


def repeated_links(model: GenerativeModel, triples: Sequence[Triple], scenes: int, count: int) -> Links:
    """The same relations in each of some scenes of `count` objects."""
    forests = [(subject, model.g_z.structure.relations[predicate].forest) for subject, predicate, _ in triples]
    if len(set(forests)) < len(forests):
        raise InputError("an object would have two parents that act on it in the same way; it can have only one")
    if not nx.is_directed_acyclic_graph(nx.DiGraph((parent, subject) for subject, _, parent in triples)):
        raise InputError("the relations would form a cycle")
    subject, relation, parent = torch.tensor(triples, dtype=torch.int64, device=model.device).view(-1, 3).T
    first = count * torch.arange(scenes, device=model.device)[:, None]
    return Links((first + subject).flatten(), relation.repeat(scenes), (first + parent).flatten())


def place_of(name: str, names: Sequence[str], kind: str) -> int:
    if name not in names:
        raise InputError(f"the model has no {kind} {name!r}; it has {', '.join(map(repr, names)) or 'none'}")
    return names.index(name)
