"""The whole model of Definition A.6: perception (g_e, f_d, f_c), the structural model (g_z) and the graph."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, overload

import torch
from torch import Tensor, nn

from lcm import migration
from lcm.composing import editing, sampling
from lcm.composing.composition import Composition
from lcm.data.frames.options import TableOptions
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.errors import InputError
from lcm.graph import Graph
from lcm.inference import Inference, squared_errors
from lcm.perception.encoders import make_encoder
from lcm.perception.given import GivenAttributes
from lcm.perception.interfaces import Encoding
from lcm.perception.settings import PerceptionSettings
from lcm.runs import MODEL, write_run
from lcm.scm.model import StructuralModel
from lcm.serialization import Packed
from lcm.typicality import Reference

if TYPE_CHECKING:
    from lcm.frame_inference import FrameInference


class StoredModel(Packed):
    """The contents of `model.safetensors`."""

    data: Schema
    perception: PerceptionSettings
    seed: int
    encoder: dict[str, Tensor]
    structural: StructuralModel | None
    graph: Graph
    table: TableOptions = TableOptions()
    reference: Reference | None = None

    @classmethod
    def from_format_1(cls, record: dict[str, Any]) -> dict[str, Any]:
        return migration.model(record)


class Model(nn.Module):
    """`schema` describes the scenes that it takes, and `found` the objects that it gives."""

    anchor: Tensor

    def __init__(self, schema: Schema, perception: PerceptionSettings, seed: int) -> None:
        super().__init__()
        self.schema, self.perception, self.seed = schema, perception, seed
        self.encoder = make_encoder(schema, perception, seed)
        self.found = self.encoder.found
        self.structural: StructuralModel | None = None
        self.graph = self.empty_graph("training stopped before the graph was sought")
        self.reference: Reference | None = None  # how it fits held-out scenes, once training has ended
        self.table = TableOptions()  # how the data frame was read, if it was fitted to one
        self.history: dict[str, bytes] = {}  # the files of `runs.HISTORY`, for `save`
        self.register_buffer("anchor", torch.zeros(()), persistent=False)  # follows `to`, so it knows device and dtype

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def dtype(self) -> torch.dtype:
        return self.anchor.dtype

    @property
    def g_z(self) -> StructuralModel:
        if self.structural is None:
            raise InputError(f"the model has no structural part: {self.graph.withheld}")
        return self.structural

    def empty_graph(self, withheld: str | None) -> Graph:
        """The graph with no edge over the model's attributes."""
        own, shared = ([each.name for each in axes] for axes in (self.found.attributes, self.found.scene_attributes))
        regimes, pinned_by = list(self.found.regimes), self.encoder.pinned_by
        return Graph(attributes=own, scene_attributes=shared, regimes=regimes, pinned_by=pinned_by, withheld=withheld)

    def encode(self, scenes: Scenes) -> Encoding:
        """The objects of the scenes. Without images or regions, they must be given on the axes of `found`."""
        return (self.encoder if scenes.perceived else GivenAttributes(self.found)).encode(scenes)

    @overload
    def infer(self, scenes: Scenes, *, reconstruct: bool = True) -> Inference: ...

    @overload
    def infer(self, scenes: Any, **options: Any) -> "FrameInference": ...

    @torch.no_grad()
    def infer(self, scenes: Any, *, reconstruct: bool = True, **options: Any) -> "Inference | FrameInference":
        """Each scene's objects, relations and likelihood; also boxes, masks and a reconstruction, if any.

        A data frame is read as the one given to `lcm.fit` was, but for `options`, which are that function's keywords.
        One that is unlike the training data is refused, unless `allow_unlike` is true.
        """
        if not isinstance(scenes, Scenes):
            from lcm.frame_inference import infer_frame  # Work on shards does not pay for importing the table reader.

            return infer_frame(self, scenes, **options)
        if options:
            raise TypeError(f"{min(options)} applies to data frames only")
        encoding = self.encode(scenes)
        image = encoding.image() if reconstruct else None
        explained = self.g_z.explain(encoding.objects)
        inference = replace(
            explained, boxes=encoding.boxes(), masks=encoding.masks(), reconstruction=image, observed=encoding.observed
        )
        if self.reference is None or (scenes.images is not None and self.reference.pictured and not reconstruct):
            return inference
        errors = None if image is None or scenes.images is None else squared_errors(image, scenes.images)
        typicality = self.reference.typicality(self.g_z, inference.objects, inference.triples, errors)
        return replace(inference, typicality=typicality)

    @torch.no_grad()
    def jacobian(self, objects: Scenes) -> Tensor:
        """[S, G + K·D, G + K·D]: ∂s/∂z under the asserted relations, in standardised units; scene attributes first."""
        return self.g_z.jacobian(objects, self.g_z.explain(objects).triples)

    @torch.no_grad()
    def sample(
        self, scenes: int = 1, *, labels: Sequence[str] | None = None, order: str | None = None, seed: int = 0
    ) -> Composition:
        """Scenes like the data's; or of objects with the given `labels`; or to an `order` such as "cube on pyramid"."""
        if order is None:
            kinds = None if labels is None else [sampling.label_of(self, label) for label in labels]
            return sampling.sample(self, scenes, seed, kinds, None)
        if labels is not None:
            raise InputError("give labels or an order, not both")
        return sampling.sample(self, scenes, seed, *sampling.parse_order(self, order))

    @torch.no_grad()
    def edit(self, scene: Scenes, *changes: editing.Change, propagate: bool = True) -> Composition:
        """The counterfactual of one scene. Without `propagate`, only what is set or added differs."""
        return editing.edit(self, self.encode(scene), changes, propagate)

    def save(self, url: str | os.PathLike[str]) -> None:
        """Write a run that `lcm.load` and every command can use, into a folder that is new or empty."""
        graph = self.graph.model_dump_json(indent=1).encode()
        write_run(os.fspath(url), {MODEL: self.to_bytes(), "graph.json": graph, **self.history})

    def stored(self) -> StoredModel:
        return StoredModel(
            data=self.schema,
            perception=self.perception,
            seed=self.seed,
            encoder=dict(self.encoder.state_dict()),
            structural=self.structural,
            graph=self.graph,
            table=self.table,
            reference=self.reference,
        )

    def to_bytes(self) -> bytes:
        return self.stored().to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_stored(StoredModel.from_bytes(data))

    @classmethod
    def from_stored(cls, stored: StoredModel, dtype: torch.dtype = torch.float32) -> Self:
        model = cls(stored.data, stored.perception, stored.seed)
        model.structural, model.graph, model.table = stored.structural, stored.graph, stored.table
        model.reference = stored.reference
        model.to(dtype)
        model.encoder.load_state_dict(stored.encoder)
        return model

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        if self.structural is not None:
            self.structural = self.structural.to(self.anchor.device, self.anchor.dtype)
        return self
