"""Everything that decides what training learns. Importing this module does not import torch."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lcm.data.schema import Supervision
from lcm.graph import Scope
from lcm.perception.settings import PerceptionSettings
from lcm.section import Section


class ObjectiveSettings(Section):
    beta: NonNegativeFloat = 1.0
    """Weight of compositional consistency (CC). It acts only on runs from pixels."""
    gamma: NonNegativeFloat = 0.1
    """Weight of mechanism consistency (MC). It acts only with two labels or more."""
    delta: NonNegativeFloat = 1.0
    """Weight of the DAG term."""
    sparsity: NonNegativeFloat = 0.02
    """Weight, within the DAG term, of the L1 norm of the edges' chances or strengths: nats per object and edge."""
    ridge: NonNegativeFloat = 0.002
    """Weight, within the DAG term, of their squared Frobenius norm."""


class LagrangianSettings(Section):
    alpha: NonNegativeFloat = 0.0
    """First multiplier of the cyclicity h."""
    rho: PositiveFloat = 1.0
    """First weight of h²."""
    growth: float = Field(2.0, ge=1)
    """Factor by which ρ grows at each update while a cycle is left."""
    interval: PositiveInt = 25
    """Steps between updates of α and ρ."""


class KnownEdge(Section):
    """Written `cause -> effect`, or as a mapping that may add a `scope`. `*` stands for every attribute."""

    cause: str
    effect: str
    scope: Scope | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_arrow(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if value.count("->") != 1:
            raise ValueError("write an edge as 'cause -> effect'")
        return dict(zip(("cause", "effect"), map(str.strip, value.split("->")), strict=True))

    def __str__(self) -> str:
        return f"{self.cause} -> {self.effect}"


class StructureSettings(Section):
    paradigm: Literal["IF", "NICA", "CRL", "OCL"] = "OCL"
    """What an attribute may depend on: nothing; the label; other attributes too; a parent object too."""
    forbid: tuple[KnownEdge, ...] = ()
    """Edges that may not be asserted, in any scope unless one is given."""
    require: tuple[KnownEdge, ...] = ()
    """Object and scene edges that must be asserted."""
    min_gain: NonNegativeFloat | None = None
    """Held-out nats per object that an edge must gain, however significant: 0.002 by default, 0.01 from pixels."""
    search_objects: int = Field(50_000, ge=100)
    """About how many objects the search reads, chosen by a hash of the key; a third as many from pixels."""
    relax_steps: NonNegativeInt = 300
    """The most steps of the gradient learner, each of 4 updates. It stops sooner once its graph has settled."""
    joint_steps: NonNegativeInt = 200
    """Last steps, in which all terms train together on the graph that was found."""
    batch_size: PositiveInt = 128
    """Scenes per step without images, over all workers."""

    def gain_floor(self, from_pixels: bool) -> float:
        return (0.01 if from_pixels else 0.002) if self.min_gain is None else self.min_gain


class Recipe(Section):
    seed: NonNegativeInt = 0
    """Seed of the weights, the order of the data and all noise."""
    supervision: Supervision | Literal["auto"] = "auto"
    """What training may read; `auto` takes all that the data offers."""
    objective: ObjectiveSettings = ObjectiveSettings()
    lagrangian: LagrangianSettings = LagrangianSettings()
    structure: StructureSettings = StructureSettings()
    perception: PerceptionSettings = PerceptionSettings()
