"""Tables with a row for every slot. No shape depends on a value, so the host never has to ask a GPU for one.

An empty slot is an object whose attributes are all missing, and which is in no relation. It adds nothing to any term.
"""

from dataclasses import replace
from functools import cached_property

import networkx as nx
import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.scm.constants import MOST_PADDED_TRIPLES
from lcm.scm.forest import Pairs
from lcm.scm.likelihood import Structure
from lcm.scm.sampling import dependencies, draw_parents
from lcm.scm.table import Table


class PaddedScenes(Scenes):
    """Scenes whose table is a `PaddedTable`."""

    @property
    def rows(self) -> tuple[Tensor, Tensor]:
        return _every_slot(self.count, self.labels.shape[1])


def padded_on_gpu(scenes: Scenes) -> Scenes:
    """A CPU does better to leave the empty slots out, and so does a GPU if they would fill its memory."""
    count, slots = scenes.labels.shape
    if scenes.count.is_cpu or not 0 < count * slots**3 <= MOST_PADDED_TRIPLES:
        return scenes
    return PaddedScenes(**vars(scenes))


class PaddedTable(Table):
    @cached_property
    def largest(self) -> int:
        return len(self) // len(self.count)

    @cached_property
    def scene(self) -> Tensor:
        return _every_slot(self.count, self.largest)[0]

    @cached_property
    def slot(self) -> Tensor:
        return _every_slot(self.count, self.largest)[1]

    @cached_property
    def present(self) -> Tensor:
        return self.slot < self.count[self.scene]

    @cached_property
    def complete(self) -> bool:
        return False

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.count, self.largest)


def realise_under_random_forests(structure: Structure, table: PaddedTable, chance: Tensor, quantiles: Tensor) -> Tensor:
    """[D, N]: `realise` under the links of `draw_links`.

    Every equation is worked out for every object. Attributes that are their own causes, through a parent, are worked
    out as often as the longest chain in a scene would need.
    """
    size, every = table.expansion.attributes, torch.arange(len(table), device=quantiles.device)
    governors = [
        (equation, choice == place, parent)
        for members, choice, parent in draw_parents(structure, table, chance)
        for place, index in enumerate(members)
        for equation in structure.relations[index].equations
    ]
    table = replace(table, coded=torch.cat([table.filled[:size], table.coded[size:]]))
    graph, bases = dependencies(structure, table.expansion), {each.target: each for each in structure.base}
    components = nx.condensation(graph)
    for component in nx.topological_sort(components):
        targets = sorted(components.nodes[component]["members"] & bases.keys())
        for target in targets * (len(targets) * table.largest if graph.subgraph(targets).size() else 1):
            values = bases[target].value(bases[target].mechanism(table), quantiles[target])
            for equation, holds, parent in governors:
                if equation.target == target:
                    related = equation.value(equation.mechanism(table, every, parent), quantiles[target])
                    values = torch.where(holds, related, values)
            table = table.with_variable(target, values)
    return table.coded[:size].masked_fill(~table.present, torch.nan)


def _every_slot(count: Tensor, slots: int) -> tuple[Tensor, Tensor]:
    """[S·K] each: the scene and the slot."""
    rows = torch.arange(len(count) * slots, device=count.device)
    return rows // slots, rows % slots
