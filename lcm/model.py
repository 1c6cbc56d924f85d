"""The whole model of Definition A.6: perception (g_e, f_d, f_c), the structural model (g_z) and the graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from lcm.composing import editing, sampling
from lcm.composing.composition import Composition
from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.discovery.graphs import empty_graph
from lcm.errors import InputError
from lcm.graph import Graph
from lcm.inference import Inference
from lcm.perception.settings import PerceptionSettings
from lcm.perception.sprites.encoder import Reading, Vision
from lcm.scm.model import StructuralModel
from lcm.serialization import Packed


class StoredModel(Packed):
    """The contents of `model.safetensors`."""

    data: Schema
    perception: PerceptionSettings
    seed: int
    vision: dict[str, Tensor]
    structural: StructuralModel | None
    graph: Graph


class Model(nn.Module):
    """`schema` describes the scenes that it takes, and `found` the objects that it gives."""

    anchor: Tensor

    def __init__(self, schema: Schema, perception: PerceptionSettings, seed: int) -> None:
        super().__init__()
        self.schema, self.perception, self.seed = schema, perception, seed
        self.vision = None if schema.supervision == "attributes" else Vision(schema, perception, seed)
        self.found = schema if self.vision is None else self.vision.found
        self.structural: StructuralModel | None = None
        self.graph = empty_graph(self.found, "training stopped before the graph was sought")
        self.register_buffer("anchor", torch.zeros(()), persistent=False)  # follows `to`, so it knows device and dtype

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @property
    def g_z(self) -> StructuralModel:
        if self.structural is None:
            raise InputError(f"the model has no structural part: {self.graph.withheld}")
        return self.structural

    @torch.no_grad()
    def infer(self, scenes: Scenes, *, reconstruct: bool = True) -> Inference:
        """Objects and relations. A model trained on pixels reads the images; without them, attributes as in `found`."""
        if self.vision is None or scenes.images is None:
            return self.g_z.explain(scenes)
        reading = self.perceive(scenes)
        rendering = self.vision.render(reading)
        image = rendering.image if reconstruct else None
        return replace(self.g_z.explain(reading.objects), masks=rendering.masks, reconstruction=image)

    @torch.no_grad()
    def perceive(self, scenes: Scenes) -> Reading:
        assert self.vision is not None
        assert scenes.images is not None
        reading = self.vision.perceive(scenes.images)
        return replace(reading, objects=replace(reading.objects, identity=scenes.identity))

    def observe(self, scenes: Scenes) -> Scenes:
        """The objects that the structural model learns from."""
        return scenes if self.vision is None else self.perceive(scenes).observed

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
        return editing.edit(self, scene, changes, propagate)

    def stored(self) -> StoredModel:
        vision = {} if self.vision is None else dict(self.vision.state_dict())
        return StoredModel(
            data=self.schema,
            perception=self.perception,
            seed=self.seed,
            vision=vision,
            structural=self.structural,
            graph=self.graph,
        )

    def to_bytes(self) -> bytes:
        return self.stored().to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_stored(StoredModel.from_bytes(data))

    @classmethod
    def from_stored(cls, stored: StoredModel, dtype: torch.dtype = torch.float32) -> Self:
        model = cls(stored.data, stored.perception, stored.seed)
        model.structural, model.graph = stored.structural, stored.graph
        model.to(dtype)
        if model.vision is not None:
            model.vision.load_state_dict(stored.vision)
        return model

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        if self.structural is not None:
            self.structural = self.structural.to(self.anchor.device, self.anchor.dtype)
        return self
