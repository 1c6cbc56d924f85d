"""Counterfactuals: infer a scene's noise, change something, and let the effects flow through both graphs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from lcm.composing.composition import Composition, GenerativeModel, Triple, pictured, place_of, repeated_links
from lcm.composing.sampling import label_of, predicate_of
from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute
from lcm.errors import InputError
from lcm.perception.interfaces import Encoding
from lcm.scm.basis import Variable
from lcm.scm.model import StructuralModel, links_of, triples_of
from lcm.scm.sampling import Links, abduct, realise


@dataclass(frozen=True)
class Set:
    """An intervention on an attribute of an object, or of the scene if `object` is None."""

    object: int | None
    attribute: str
    value: float | str


@dataclass(frozen=True)
class Remove:
    """Its subjects become free."""

    object: int


@dataclass(frozen=True)
class Add:
    """A new, free object with typical noise. It takes the next number, by which later changes can place it."""

    label: str | None = None


@dataclass(frozen=True)
class Reparent:
    """Replaces the object's relations; with no `parent`, it becomes free. It keeps the quantiles of its noise."""

    object: int
    predicate: str | None = None
    parent: int | None = None


Change = Set | Remove | Add | Reparent
"""Objects are numbered as `Model.infer` lists them, and keep their numbers through all the changes of one edit."""


def edit(model: GenerativeModel, encoding: Encoding, changes: Sequence[Change], propagate: bool) -> Composition:
    """Abduction, action and prediction (Pearl, 2009), on the objects of one scene."""
    if len(objects := encoding.objects) != 1:
        raise InputError(f"an edit takes one scene, not {len(objects)}")
    g_z, count = model.g_z.to(model.device, torch.float64), max(int(objects.count), 0)
    table, found = g_z.table(objects), g_z.explain(objects).triples
    noise = abduct(g_z.structure, table, links_of(table, found))
    intervened = table.coded[: len(noise)].masked_fill(table.natural, torch.nan)  # These stay as they were set.
    unchanged = realise(g_z.structure, table, links_of(table, found), noise, intervened)
    triples = list(zip(found.subject.tolist(), found.predicate.tolist(), found.object.tolist(), strict=True))
    plan = _Plan(model, objects.labels[0, :count].tolist(), triples, objects.scene_values.clone())
    for change in changes:
        plan.apply(change)

    if propagate and g_z.scene is not None:
        plan.scene_values = _propagated(g_z, objects, plan)

    kept = [index for index in range(len(plan.labels)) if index not in plan.removed]
    origin = objects.count.new_tensor([[index if index < count else -1 for index in kept]])

    def carried(values: torch.Tensor, fill: float) -> torch.Tensor:
        """[D, objects before] -> [D, objects after]"""
        return torch.nn.functional.pad(values, (0, 1), value=fill)[:, origin[0]]

    held = carried(intervened, torch.nan)
    for (index, attribute), value in plan.held.items():
        if index in kept:
            held[attribute, kept.index(index)] = value
    labels = origin.new_tensor([[plan.labels[index] for index in kept]])
    before = carried(objects.values[0, :count].T, torch.nan).T[None]
    size = origin.new_tensor([len(kept)])
    edited = Scenes(objects.identity, size, labels, before, plan.scene_values, regime=objects.regime)
    triples = [(kept.index(s), p, kept.index(o)) for s, p, o in plan.triples if s in kept and o in kept]
    hidden = table.coded[list(g_z.expansion.hidden)]  # They stay as they were. A new object's own are typical.
    shared = hidden.new_tensor([each not in g_z.expansion.per_object for each in g_z.expansion.hidden])
    hidden = torch.cat([hidden, (shared * hidden.sum(1) / max(count, 1))[:, None]], 1)[:, origin[0]]
    table, links = g_z.table(edited, hidden=hidden), repeated_links(model, triples, 1, len(kept))
    values = realise(g_z.structure, table, links, carried(noise, 0.5), held)
    # What the changes do not reach keeps its very value, and a missing one stays missing.
    moved = ~((values - carried(unchanged, torch.nan)).abs() < 1e-9) if propagate else (origin < 0).expand_as(values)
    after = torch.where((moved | ~held.isnan()).T, g_z.with_values(edited, values).values, before)
    return pictured(model, replace(edited, values=after), triples_of(table, links), encoding, origin)


class _Plan:
    """The changes, checked and gathered."""

    def __init__(
        self, model: GenerativeModel, labels: list[int], triples: list[Triple], scene_values: torch.Tensor
    ) -> None:
        self.model, self.labels, self.triples, self.scene_values = model, labels, triples, scene_values
        self.removed: set[int] = set()
        self.set_in_scene: set[int] = set()
        self.held: dict[tuple[int, int], float] = {}  # coded values, by object and attribute

    def apply(self, change: Change) -> None:
        found, variables = self.model.found, self.model.g_z.expansion.variables
        match change:
            case Add(label):
                self.labels.append(label_of(self.model, label))
            case Remove(index):
                self.removed.add(self._existing(index))
            case Reparent(index, predicate, parent):
                self.triples = [triple for triple in self.triples if triple[0] != self._existing(index)]
                if parent is not None:
                    link = (self._existing(index), predicate_of(self.model, predicate or ""), self._existing(parent))
                    self.triples.append(link)
            case Set(None, name, value):
                place = place_of(name, [each.name for each in found.scene_attributes], "scene attribute")
                variable = variables[len(found.attributes) + place]
                self.set_in_scene.add(place)
                self.scene_values[0, place] = _number(found.scene_attributes[place], variable, value)
            case Set(int(index), name, value):
                place = place_of(name, [each.name for each in found.attributes], "attribute")
                number = self.scene_values.new_tensor([_number(found.attributes[place], variables[place], value)])
                self.held[self._existing(index), place] = float(variables[place].encode(number))

    def _existing(self, index: int) -> int:
        if index not in range(len(self.labels)) or index in self.removed:
            raise InputError(f"the scene has no object {index}; its {len(self.labels)} objects are numbered from 0")
        return index


def _propagated(g_z: StructuralModel, objects: Scenes, plan: _Plan) -> torch.Tensor:
    """[1, G]: the plan's scene attributes, with those that it sets carried on to their effects among the others."""
    assert g_z.scene is not None
    table, chosen = g_z.scene.table(objects.as_objects), sorted(plan.set_in_scene)
    noise = abduct(g_z.scene.structure, table, Links.none(table))
    intervened = table.coded[: len(noise)].masked_fill(table.natural, torch.nan)
    held = intervened.clone()
    held[chosen] = g_z.scene.table(replace(objects, scene_values=plan.scene_values).as_objects).coded[chosen]
    before, after = (g_z.with_scene_values(objects, noise, each).scene_values for each in (intervened, held))
    return torch.where((before != after) & held.isnan().T, after, plan.scene_values)


def _number(attribute: Attribute, variable: Variable, value: float | str) -> float:
    """A value as `Scenes` holds it."""
    if attribute.categories:
        return place_of(str(value), attribute.categories, f"category of {attribute.name},")
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{attribute.name} takes a number, not {value!r}")
    if variable.discrete and number not in (levels := variable.knots.tolist()):
        raise InputError(f"{attribute.name} took only the values {', '.join(map(str, levels))} in training")
    return number
