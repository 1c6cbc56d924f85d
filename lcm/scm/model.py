"""The structural model as it is applied to scenes in the user's units."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.inference import Inference, Triples
from lcm.randomness import keyed_uniform
from lcm.scm import sampling
from lcm.scm.basis import BasisExpansion
from lcm.scm.constants import ASSERTED, RECOMPOSED_TAIL
from lcm.scm.forest import break_cycles
from lcm.scm.hidden import impute
from lcm.scm.jacobian import slopes
from lcm.scm.likelihood import Structure, cached_terms, posterior
from lcm.scm.padded import PaddedScenes, PaddedTable, realise_under_random_forests
from lcm.scm.sampling import Links
from lcm.scm.table import Table
from lcm.serialization import map_tensors


@dataclass(frozen=True, eq=False)
class StructuralModel:
    expansion: BasisExpansion
    structure: Structure
    sizes: Tensor  # [K + 1]: the share of scenes with each number of objects; its dtype is the model's
    scene: "StructuralModel | None" = None  # of `Scenes.as_objects`, if there are edges among scene attributes

    def to(self, device: torch.device | str, dtype: torch.dtype) -> Self:
        return replace(
            self,
            expansion=map_tensors(self.expansion, lambda tensor: tensor.to(device)),
            structure=map_tensors(self.structure, lambda tensor: tensor.detach().to(device, dtype)),
            sizes=self.sizes.to(device, dtype),
            scene=self.scene and self.scene.to(device, dtype),
        )

    @property
    def confounded(self) -> bool:
        """Whether a hidden cause acts on anything."""
        return any(self.structure.effects_of(each, self.expansion) for each in self.expansion.hidden)

    def table(self, scenes: Scenes, dither: bool = False, hidden: Tensor | None = None) -> Table:
        """Hidden causes take the given values [H, N], or else are imputed."""
        layout = PaddedTable if isinstance(scenes, PaddedScenes) else Table
        table = layout.of(self.expansion, scenes, self.sizes.dtype, dither=dither)
        if hidden is None:
            return impute(self.structure, table)[0]
        for variable, values in zip(self.expansion.hidden, hidden, strict=True):
            table = table.with_variable(variable, values.to(table.coded))
        return table

    @torch.no_grad()
    def explain(self, scenes: Scenes) -> Inference:
        """Each scene's likelihood and relations."""
        table, surprise = impute(self.structure, Table.of(self.expansion, scenes, self.sizes.dtype))
        pairs, terms = table.pairs, cached_terms(table)
        log_likelihood, probability = posterior(self.structure, table, terms)
        dense = probability.new_zeros(*scenes.labels.shape, scenes.labels.shape[1], len(probability))
        dense[table.scene[pairs.subject], table.slot[pairs.subject], table.slot[pairs.object]] = probability.T
        expected, units = table.coded.new_zeros(2, self.expansion.attributes, len(table))
        for base in self.structure.base:
            expected[base.target] = terms(base, False).nan_to_num()
            units[base.target] = table.natural[base.target] * math.log(self.expansion.variables[base.target].scale)
        for relation, chance in zip(self.structure.relations, probability, strict=True):
            for each in relation.equations:
                change = terms(each, True) - terms(self.structure.base_of(each.target), False)[pairs.subject]
                expected[each.target].index_add_(0, pairs.subject, chance * change.nan_to_num())
        return Inference(
            objects=replace(scenes, images=None),
            triples=assert_triples(dense, self.structure.forests()),
            probabilities=dense,
            nll=table.per_scene(units.sum(0)) - log_likelihood + surprise.sum(0),
            attribute_nll=table.per_scene((units - expected).T),
            forests=self.structure.forests(),
        )

    def jacobian(self, scenes: Scenes, triples: Triples) -> Tensor:
        """[S, G + K·D, G + K·D]: ∂s/∂z = I − C in standardised units, with the scene's attributes first."""
        table, size = self.table(scenes), self.expansion.attributes
        own = slopes(self.structure.base, table)
        count, slots = scenes.labels.shape
        blocks = own.new_zeros(count, slots, slots, size, size)
        links = links_of(table, triples)
        for index, relation in enumerate(self.structure.relations):
            its = links[links.relation == index]
            replaced, inherited = (slopes(relation.equations, table, of_parent) for of_parent in (False, True))
            for target in (equation.target for equation in relation.equations):
                own[target, :, its.subject] = replaced[target, :, its.subject]
                place = (table.scene[its.subject], table.slot[its.subject], table.slot[its.parent], target)
                blocks[place] = inherited[target, :size, its.parent].T
        stretch = sampling.stretches(self.structure, table, links)
        own, by_slot = own * stretch[:, None], own.new_ones(count, slots, size)
        by_slot[table.scene, table.slot] = stretch.T
        blocks *= by_slot[:, :, None, :, None]
        blocks[table.scene, table.slot, table.slot] = own[:, :size].permute(2, 0, 1)
        shared = own.new_zeros(count, slots, size, scenes.scene_values.shape[1])
        shared[table.scene, table.slot] = own[:, size : self.expansion.named].permute(2, 0, 1)
        rows = torch.cat(
            [shared.flatten(1, 2), blocks.transpose(2, 3).reshape(count, slots * size, slots * size)], dim=2
        )
        matrix = torch.nn.functional.pad(rows, (0, 0, shared.shape[3], 0))
        return torch.eye(matrix.shape[1]).to(matrix) - matrix

    @torch.inference_mode()
    def recompose(self, scenes: Scenes, salt: tuple[int, ...]) -> Scenes:
        """Shuffled objects, each taken as free, keep their noise and pass through g_z under a fresh forest."""
        table = self.table(scenes)
        forests = len(self.structure.forests())
        by_slot = keyed_uniform(scenes.identity, salt, (scenes.labels.shape[1], forests, 2))
        chance = by_slot[scenes.rows].permute(1, 2, 0)
        quantiles = sampling.abduct(Structure(self.structure.base), table, Links.none(table))
        quantiles = quantiles.clamp(RECOMPOSED_TAIL, 1 - RECOMPOSED_TAIL)
        if isinstance(table, PaddedTable):
            return self.with_values(scenes, realise_under_random_forests(self.structure, table, chance, quantiles))
        links = sampling.draw_links(self.structure, table, chance)
        return self.with_values(scenes, sampling.realise(self.structure, table, links, quantiles))

    def with_scene_values(
        self, scenes: Scenes, quantiles: Tensor, held: Tensor | None = None, hidden: Tensor | None = None
    ) -> Scenes:
        """The scenes with the scene attributes that follow from noise `quantiles` [G, S]; see `sampling.realise`."""
        assert self.scene is not None
        table = self.scene.table(rows := scenes.as_objects, hidden=hidden)
        coded = sampling.realise(self.scene.structure, table, Links.none(table), quantiles, held)
        return replace(scenes, scene_values=self.scene.with_values(rows, coded).values[:, 0])

    def with_values(self, scenes: Scenes, coded: Tensor) -> Scenes:
        """The scenes with their objects' attributes decoded from `coded` [D, N]."""
        values, rows = torch.full_like(scenes.values, torch.nan), scenes.rows
        absent = self.expansion.absent(scenes.labels[rows] + 1.0)[: len(coded)]
        for index, row in enumerate(coded.double().masked_fill(absent, torch.nan)):
            values[..., index][rows] = self.expansion.variables[index].decode(row)
        return replace(scenes, values=values)


def assert_triples(probabilities: Tensor, forests: list[list[int]]) -> Triples:
    """From [S, K, K, R]: each object's likeliest parent, if likelier than none and than 1/3, with cycles broken."""
    found = torch.zeros_like(probabilities, dtype=torch.bool)
    strength = probabilities.new_zeros(probabilities.shape[:3])
    for members in forests if probabilities.numel() else ():
        part = probabilities[..., members]
        pair = part.sum(3)
        best, parent = pair.max(2, keepdim=True)
        asserted = best > (1 - pair.sum(2, keepdim=True)).clamp_min(ASSERTED)
        related = torch.zeros_like(pair).scatter(2, parent, best * asserted)
        found[..., members] = found[..., members].scatter(3, part.argmax(3, keepdim=True), related[..., None] > 0)
        strength = strength.maximum(related)
    scene, subject, parent, predicate = (found & break_cycles(strength)[..., None]).nonzero(as_tuple=True)
    return Triples(scene, subject, predicate, parent, probabilities[scene, subject, parent, predicate])


def links_of(table: Table, triples: Triples) -> Links:
    first = (table.count.cumsum(0) - table.count)[triples.scene]
    return Links(first + triples.subject, triples.predicate, first + triples.object)


def triples_of(table: Table, links: Links) -> Triples:
    links = links[links.subject.argsort(stable=True)]
    certain = table.coded.new_ones(len(links.subject))
    return Triples(
        table.scene[links.subject], table.slot[links.subject], links.relation, table.slot[links.parent], certain
    )
