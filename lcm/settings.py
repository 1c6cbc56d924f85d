"""Everything that decides what training learns. Importing this module does not import torch."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lcm.perception.settings import PerceptionSettings
from lcm.schema import Supervision
from lcm.section import Section


class ObjectiveSettings(Section):
    beta: NonNegativeFloat = 1.0
    """Weight of compositional consistency (CC). It acts only on runs from pixels."""
    gamma: NonNegativeFloat = 0.1
    """Weight of mechanism consistency (MC). It acts only with two labels or more."""
    delta: NonNegativeFloat = 1.0
    """Weight of the DAG term."""


class LagrangianSettings(Section):
    alpha: NonNegativeFloat = 0.0
    """First multiplier of the cyclicity h."""
    rho: PositiveFloat = 1.0
    """First weight of h²."""
    growth: float = Field(2.0, ge=1)
    """Factor by which ρ grows at each update while a cycle is left."""
    interval: PositiveInt = 25
    """Steps between updates of α and ρ."""


class StructureSettings(Section):
    relax_steps: NonNegativeInt = 300
    """Steps with every edge allowed, in which the DAG term proposes a causal order."""
    joint_steps: NonNegativeInt = 200
    """Last steps, in which all terms train together on the graph that was found."""
    batch_size: PositiveInt = 128
    """Scenes per step without images, over all workers."""


class Recipe(Section):
    seed: NonNegativeInt = 0
    """Seed of the weights, the order of the data and all noise."""
    supervision: Supervision | Literal["auto"] = "auto"
    """What training may read; `auto` takes all that the data offers."""
    objective: ObjectiveSettings = ObjectiveSettings()
    lagrangian: LagrangianSettings = LagrangianSettings()
    structure: StructureSettings = StructureSettings()
    perception: PerceptionSettings = PerceptionSettings()
