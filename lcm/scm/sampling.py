"""g_z and its inverse, given each object's parents: from noise to attributes and back."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import networkx as nx
import torch
from torch import Tensor

from lcm.scm.basis import BasisExpansion
from lcm.scm.constants import SIZES
from lcm.scm.equation import Equation
from lcm.scm.likelihood import Structure
from lcm.scm.table import Table

Governor = tuple[Equation, Tensor, Tensor]
Step = Callable[[Equation, Tensor, Tensor], Tensor]
"""(equation, mechanism, given) → result, for the rows that the equation governs."""


@dataclass(frozen=True)
class Links:
    """The relations that hold, with objects numbered as in a table. Every field has shape [links]."""

    subject: Tensor
    relation: Tensor
    parent: Tensor

    @classmethod
    def none(cls, table: Table) -> "Links":
        return cls(*table.count.new_zeros(3, 0))

    def __getitem__(self, chosen: Tensor | slice) -> "Links":
        return Links(self.subject[chosen], self.relation[chosen], self.parent[chosen])


def exogenous(structure: Structure, table: Table, links: Links) -> Tensor:
    """[D, N]: s = z − f − h, which is g_z⁻¹. A shift, so it keeps volume. Of a level, s is the noise's quantile."""
    return _apply(
        structure, table, links, table.filled, lambda e, m, z: e.quantile(m, z) if e.discrete else z - e.location(m)
    )


def compose(structure: Structure, table: Table, links: Links, shift: Tensor) -> Tensor:
    """[D, N]: z = g_z(s). `table` gives the labels and scene attributes."""
    return _solve(structure, table, links, shift, lambda e, m, s: e.value(m, s) if e.discrete else s + e.location(m))


def stretches(structure: Structure, table: Table, links: Links) -> Tensor:
    """[D, N]: the slope of each location in its mechanism's value, which is 1 without a warp."""
    ones = torch.ones_like(table.filled)
    return _apply(structure, table, links, ones, lambda e, m, one: one / e.warp.slope(e.location(m)) if e.warp else one)


def abduct(structure: Structure, table: Table, links: Links) -> Tensor:
    """[D, N]: each noise as a quantile, which keeps its meaning under another parent; 0.5 for a missing value."""
    quantiles = _apply(structure, table, links, table.filled, Equation.quantile)
    return torch.where(table.seen[: len(quantiles)], quantiles, 0.5)


def redraw(structure: Structure, table: Table, links: Links, quantiles: Tensor) -> Tensor:
    """[D, N]: what each attribute alone would be under other noise, with its causes as they are."""
    return _apply(structure, table, links, quantiles, Equation.value)


def realise(structure: Structure, table: Table, links: Links, quantiles: Tensor, held: Tensor | None = None) -> Tensor:
    """[D, N]: the inverse of `abduct`. Where `held` [D, N] is not NaN, it is set from outside: an intervention."""
    return _solve(structure, table, links, quantiles, Equation.value, held)


def draw_links(structure: Structure, table: Table, chance: Tensor) -> Links:
    """The relations that `draw_parents` gives."""
    none = table.count.new_zeros(0)
    parts = [(none, none, none)]
    for members, choice, parent in draw_parents(structure, table, chance):
        subject = (choice < len(members)).nonzero()[:, 0]
        parts.append((subject, none.new_tensor(members)[choice[subject]], parent[subject]))
    return Links(*map(torch.cat, zip(*parts, strict=True)))


def draw_parents(structure: Structure, table: Table, chance: Tensor) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Random forests for each scene, at the learnt rates, from uniform `chance` [forests, 2, N].

    Of each forest: its relations; which of them each object has [N], past the end for none; and its parent [N]. Each
    object picks its parent among those before it, so the objects should be in random order.
    """
    first = torch.arange(len(table), device=table.count.device) - table.slot
    for members, (whether, which) in zip(structure.forests(), chance, strict=True):
        odds = torch.stack([structure.relations[index].log_odds.detach() for index in members]).exp()
        shares = (odds / (1 + odds.sum(0)))[:, table.count.clamp_max(SIZES - 1)[table.scene]]
        choice = ((shares.cumsum(0) < whether) | (table.slot == 0)).sum(0)
        yield members, choice, first + (which * table.slot).long()


def dependencies(structure: Structure, expansion: BasisExpansion) -> nx.DiGraph:
    """Over the variables: from each cause, of the object itself or of its parent, to its effect."""
    graph = nx.empty_graph(len(expansion.variables), nx.DiGraph)
    for each in structure.equations():
        graph.add_edges_from((cause, each.target) for up in (False, True) for cause in each.reads(expansion, up))
    return graph


def _governed(structure: Structure, links: Links) -> Iterator[Governor]:
    """Each equation of each relation, with the subjects and parents that it holds for."""
    for index, relation in enumerate(structure.relations):
        its = links[links.relation == index]
        for equation in relation.equations:
            yield equation, its.subject, its.parent


def _apply(structure: Structure, table: Table, links: Links, given: Tensor, step: Step) -> Tensor:
    result = list(table.filled.new_zeros(table.expansion.attributes, len(table)))
    governors = list(_governed(structure, links))
    for base in structure.base:
        result[base.target] = _attribute(base, governors, table, given[base.target], step)
    return torch.stack(result)


def _attribute(base: Equation, governors: list[Governor], table: Table, given: Tensor, step: Step) -> Tensor:
    result = step(base, base.mechanism(table), given)
    for equation, subject, parent in governors:
        if equation.target == base.target and len(subject):
            value = step(equation, equation.mechanism(table, subject, parent), given[subject])
            result = result.index_put((subject,), value)
    return result


def _solve(
    structure: Structure, table: Table, links: Links, given: Tensor, step: Step, held: Tensor | None = None
) -> Tensor:
    """Work attributes out, causes first, and again whenever one that they read changes, until none does."""
    size, governors = table.expansion.attributes, list(_governed(structure, links))
    if not size:
        return table.filled[:0]
    held = torch.full_like(table.filled[:size], torch.nan) if held is None else held
    table = replace(table, coded=torch.cat([torch.where(held.isnan(), table.filled[:size], held), table.coded[size:]]))
    graph = dependencies(structure, table.expansion)
    depth = {base.target: len(nx.ancestors(graph, base.target)) for base in structure.base}
    stale, rounds = set(depth), Counter[int]()
    longest = size * table.largest  # No chain of causes is longer than a scene.
    while stale:
        stale.remove(target := min(stale, key=lambda each: (depth[each], rounds[each], each)))
        rounds[target] += 1
        values = _attribute(structure.base_of(target), governors, table, given[target], step)
        values = torch.where(held[target].isnan(), values, held[target])
        if not torch.equal(values, table.coded[target]):
            stale.update(each for each in graph.successors(target) if rounds[each] <= longest)
            table = table.with_variable(target, values)
    return table.coded[:size]
