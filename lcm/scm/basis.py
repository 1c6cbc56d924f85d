"""From values in the user's units to standardised values, and on to the features that mechanisms are made of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.devices import constant
from lcm.graph import Level
from lcm.scm import constants
from lcm.serialization import map_tensors


@dataclass(frozen=True)
class Variable:
    """One attribute, or the label. Its features are piecewise linear between knots, and orthonormal on the data.

    A number's first feature is the number itself, and later ones bend more and more. A discrete variable is coded by
    the index of its level, and has contrasts for features. A constant has no features.
    """

    discrete: bool
    centre: float
    scale: float
    resolution: float  # in standard deviations: the width of the noise that training adds to it as an effect
    knots: Tensor  # [knots] float64: the levels in the user's units if discrete, else standardised quantiles
    mass: Tensor  # [knots] float64
    basis: Tensor  # [knots, features] float64
    step: float = 0.0  # between the coded values of a number that may have been rounded
    fitted_levels: int = 0  # the number of levels, if features were fitted to their means in the sample
    limits: tuple[float, float] | None = None  # the coded floor and ceiling of a number that piles up at either
    absent_on: tuple[int, ...] = ()  # the coded labels whose objects do not have the attribute

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    @property
    def coded_knots(self) -> Tensor:
        return torch.ones_like(self.knots).cumsum(0) - 1 if self.discrete else self.knots

    @cached_property
    def linear(self) -> Tensor:
        """[features]: the weights that give the coded value, less its mean."""
        return (self.mass * self.coded_knots) @ self.basis

    @cached_property
    def jumps(self) -> Tensor:
        """[features, features]: E ΔΔᵀ, where Δ is the change in the features over one `step`."""
        knots = self.coded_knots
        mass = self.mass * (knots + self.step < knots[-1] + self.step / 2)
        change = self.features(knots + self.step) - self.features(knots)
        return change * mass @ change.T / mass.sum()

    def encode(self, raw: Tensor) -> Tensor:
        """Standardised values, or indexes of levels; NaN stays NaN, and an unknown level becomes it."""
        if not self.discrete:
            return ((raw - self.centre) / self.scale).clamp(-constants.FARTHEST, constants.FARTHEST)
        index = torch.searchsorted(self.knots, raw.contiguous()).clamp_max(len(self.knots) - 1)
        return torch.where(self.knots[index] == raw, index.to(raw.dtype), torch.nan)

    def decode(self, coded: Tensor) -> Tensor:
        if not self.discrete:
            return coded * self.scale + self.centre
        if not self.width:  # a constant
            return self.knots.take(self.mass.argmax()).expand_as(coded).masked_fill(coded.isnan(), torch.nan)
        return torch.where(coded.isnan(), torch.nan, self.knots[coded.nan_to_num().long()])

    def rank(self, coded: Tensor) -> Tensor:
        """Roughly the share of the data below each value."""
        index = (
            coded.long() if self.discrete else torch.bucketize(coded.double(), self.knots[1:] - self.knots.diff() / 2)
        )
        return (self.mass.cumsum(0) - self.mass / 2)[index]

    def draw(self, quantile: Tensor) -> Tensor:
        """Values in the user's units, distributed as in the data if `quantile` is uniform."""
        knots = self.knots[torch.searchsorted(self.mass.cumsum(0)[:-1], quantile.contiguous())]
        return knots if self.discrete else self.decode(knots)

    def features(self, coded: Tensor, slopes: bool = False) -> Tensor:
        """[features, N], or their derivatives. Past the outermost knots, only the linear feature goes on."""
        if not self.width:
            return coded.new_zeros(0, len(coded))
        basis = self.basis.to(coded.dtype).T
        knots = self.coded_knots.to(coded.dtype)
        left = (torch.searchsorted(knots, coded.detach().contiguous(), right=True) - 1).clamp(0, len(knots) - 2)
        slope = (basis.diff(dim=1) / knots.diff()).index_select(1, left)
        inside = coded.clamp(knots[0], knots[-1])
        if slopes:
            return torch.cat([slope[:1], slope[1:] * (inside == coded)])
        features = basis.index_select(1, left) + slope * (inside - knots[left])
        return torch.cat([features[:1] + slope[:1] * (coded - inside), features[1:]])


@dataclass(frozen=True)
class BasisExpansion:
    """The V variables of an object: its D attributes, its scene's G, any regime and hidden causes, and its label.

    Their features are numbered together, after feature 0, which is the constant 1.
    """

    attributes: int
    variables: tuple[Variable, ...]
    regime: int | None = None  # its place among the variables, if the data has regimes
    hidden: tuple[int, ...] = ()  # the places of any hidden causes
    per_object: tuple[int, ...] = ()  # those of them that each object has for itself; the others are its scene's

    def with_hidden(self, levels: Sequence[Level]) -> "BasisExpansion":
        """With one hidden cause more for each of the `levels`."""
        normal = torch.special.ndtri((torch.arange(1000).to(self.variables[0].knots.dtype) + 0.5) / 1000)
        variable = _continuous(normal, 0.0)
        variable = replace(variable, basis=variable.basis[:, : constants.HIDDEN_FEATURES].contiguous())
        variable = map_tensors(variable, lambda tensor: tensor.to(self.variables[0].knots.device))
        places = range(self.label, self.label + len(levels))
        return replace(
            self,
            variables=(*self.variables[:-1], *[variable] * len(levels), self.variables[-1]),
            hidden=(*self.hidden, *places),
            per_object=(*self.per_object, *(at for at, level in zip(places, levels, strict=True) if level == "object")),
        )

    @property
    def named(self) -> int:
        """D + G"""
        return self.label - len(self.hidden) - (self.regime is not None)

    @property
    def label(self) -> int:
        return len(self.variables) - 1

    @cached_property
    def effects(self) -> tuple[int, ...]:
        """The attributes that vary, and so have an equation."""
        return tuple(index for index in range(self.attributes) if self.variables[index].width)

    @cached_property
    def classes(self) -> Tensor:
        """The coded labels that the sample holds."""
        return (self.variables[-1].mass > constants.NO_MASS).nonzero()[:, 0]

    @cached_property
    def owners(self) -> tuple[int, ...]:
        """The variable of each feature; −1 for the constant."""
        return (-1, *(index for index, variable in enumerate(self.variables) for _ in range(variable.width)))

    def absent(self, labels: Tensor) -> Tensor:
        """[V, N] bool: where objects with the coded `labels` [N] do not have a variable at all."""
        absent = labels.new_zeros(len(self.variables), len(labels), dtype=torch.bool)
        for index, variable in enumerate(self.variables):
            if variable.absent_on:
                absent[index] = torch.isin(labels, constant(variable.absent_on, labels))
        return absent

    def span(self, variable: int) -> range:
        """The features of a variable."""
        start = 1 + sum(earlier.width for earlier in self.variables[:variable])
        return range(start, start + self.variables[variable].width)

    def encode(self, scenes: Scenes) -> Tensor:
        """[V, N] float64: the coded variables of all objects, scene by scene."""
        return torch.stack([each.encode(raw) for each, raw in zip(self.variables, self.raw(scenes), strict=True)])

    def raw(self, scenes: Scenes) -> Tensor:
        """[V, N] float64: the same in the user's units.

        A regime that training did not see counts as the commonest, and hidden causes are 0.
        """
        raw = scenes.variables()
        unnamed = raw.new_zeros(self.label - self.named, raw.shape[1])
        if self.regime is not None:
            variable, given = self.variables[self.regime], _regimes(scenes)
            level = variable.encode(given)
            seen = level.isfinite() & (variable.mass[level.nan_to_num().long()] > constants.NO_MASS)
            unnamed[0] = given.where(seen, variable.knots.take(variable.mass.argmax()))
        return torch.cat([raw[:-1], unnamed, raw[-1:]])


def fit_expansion(scenes: Scenes, schema: Schema) -> BasisExpansion:
    """The expansion of a sample. It follows any change of units, so nothing after it can depend on them."""
    levels = [len(attribute.categories) for attribute in (*schema.attributes, *schema.scene_attributes)]
    columns = scenes.variables().cpu()
    variables = [_fit_variable(column, count) for column, count in zip(columns[:-1], levels, strict=True)]
    # An object without a label is of a class of its own, rather than missing from every equation that reads labels.
    variables.append(_discrete(columns[-1], torch.arange(-1.0, len(schema.labels), dtype=torch.float64)))
    coded = [each.encode(raw) for each, raw in zip(variables, columns, strict=True)]
    for index, variable in enumerate(variables):
        if variable.discrete and len(coded[index].nan_to_num().unique()) > constants.COMMON_LEVELS:
            others = [(each, coded[other]) for other, each in enumerate(variables) if other != index]
            variables[index] = _with_level_means(variable, coded[index], others)
    for index in range(len(schema.attributes)):
        variables[index] = replace(variables[index], absent_on=_absent_on(coded[index].isfinite(), coded[-1].long()))
    if schema.regimes:
        variables.insert(-1, _indicators(_regimes(scenes).cpu(), len(schema.regimes)))
    return BasisExpansion(len(schema.attributes), tuple(variables), len(variables) - 2 if schema.regimes else None)


def _regimes(scenes: Scenes) -> Tensor:
    """[N] float64"""
    regime = torch.full_like(scenes.count, -1) if scenes.regime is None else scenes.regime
    return regime[scenes.rows[0]].double()


def _indicators(seen: Tensor, regimes: int) -> Variable:
    """A standardised indicator for each common regime, so that a change in one regime takes one feature.

    Scenes without a regime are in one of their own.
    """
    variable = _discrete(seen, torch.arange(-1.0, regimes, dtype=torch.float64))
    mass = variable.mass
    common = mass.argsort(descending=True, stable=True)[: constants.MOST_REGIMES]
    common = common[(mass[common] * len(seen)).round() >= constants.FEWEST_IN_REGIME]
    common = common[: len(common) * (len(common) > 1)]
    basis = (torch.arange(len(mass))[:, None] == common).double() - mass[common]
    return replace(variable, basis=basis / (mass[common] * (1 - mass[common])).sqrt())


def _absent_on(seen: Tensor, labels: Tensor) -> tuple[int, ...]:
    """The labels that never have a value, where the gaps of the other labels could not give that by chance."""
    counts, values = labels.bincount().double(), labels.bincount(seen.double())
    missing = 1 - values.sum() / (counts[values > 0].sum() + 1)
    return tuple(((values == 0) & (missing**counts < constants.ABSENT_BY_CHANCE)).nonzero()[:, 0].tolist())


def _fit_variable(column: Tensor, levels: int) -> Variable:
    seen = column[column.isfinite()]
    if levels:
        return _discrete(seen, torch.arange(levels, dtype=torch.float64))
    distinct = seen.unique()
    if len(distinct) <= constants.FEW_VALUES:
        variable = _discrete(seen, distinct if len(distinct) else column.new_zeros(1))
        return _ordinal(variable) if len(distinct) > 2 else variable
    on_lattice = len(distinct) <= len(seen) / constants.LATTICE_REPEATS
    unit = float(distinct.abs().max())  # Squares of the values themselves may overflow or vanish.
    variable = _continuous(seen / unit, float(distinct.diff().median()) / unit if on_lattice else 0.0)
    return replace(variable, centre=variable.centre * unit, scale=variable.scale * unit)


def _discrete(seen: Tensor, levels: Tensor) -> Variable:
    counts = torch.searchsorted(levels, seen.contiguous()).bincount(minlength=len(levels)).double()
    mass = (counts + 1e-9) / (counts + 1e-9).sum()
    common = counts.argsort(descending=True, stable=True)[1 : min(int((counts > 0).sum()), constants.COMMON_LEVELS)]
    basis = _orthonormal((torch.arange(len(levels))[:, None] == common).double(), mass)
    return Variable(True, 0.0, 1.0, 0.0, levels, mass, basis)


def _ordinal(variable: Variable) -> Variable:
    """With contrasts that bend more and more, as a number's features do: a few of them then make a smooth effect."""
    rank = variable.coded_knots[:, None]
    curves = torch.cat([rank, (math.pi * (rank + 0.5) / len(rank) * rank.T[:, 2:]).cos()], dim=1)
    return replace(variable, basis=_orthonormal(curves, variable.mass), step=1.0)


def _with_level_means(variable: Variable, coded: Tensor, others: list[tuple[Variable, Tensor]]) -> Variable:
    """Target encoding, for a variable with too many levels to have a contrast each.

    Its features are the means, by level, of the other variables' smoothest features, where a one-way analysis of
    variance finds that they differ. They span the effect of a free offset per level on any additive mechanism.
    """
    found = []
    for other, values in others:
        known = coded.isfinite() & values.isfinite()
        level, features = coded[known].long(), other.features(values[known])[: constants.ENCODED_FEATURES]
        counts = level.bincount(minlength=len(variable.knots))
        freedom = max(int((counts > 0).sum()) - 1, 1)
        for degree, feature in enumerate(features - features.mean(1, keepdim=True)):
            means = level.bincount(feature, len(counts)) / counts.clamp_min(1)
            chance = feature.square().mean() * (freedom + constants.LEVELS_DIFFER * (2 * freedom) ** 0.5)
            if (counts * means**2).sum() > chance:
                found.append((degree, means - variable.mass @ means))
    encoded = [each / (variable.mass @ each**2).sqrt() for _, each in sorted(found, key=lambda each: each[0])]
    basis = torch.stack([*encoded[: constants.MOST_LEVEL_MEANS], *variable.basis.T[: constants.KEPT_CONTRASTS]], 1)
    return replace(variable, basis=basis, fitted_levels=len(coded.nan_to_num().unique()) if encoded else 0)


def _continuous(seen: Tensor, step: float) -> Variable:
    winsorised = seen.clamp(*seen.quantile(seen.new_tensor([constants.WINSORISED, 1 - constants.WINSORISED])))
    centre, scale = float(winsorised.mean()), float(winsorised.std()) or float(seen.std())
    values = ((seen - centre) / scale).sort().values
    ranks = (
        1 - torch.linspace(0, math.pi, constants.QUANTILE_KNOTS, dtype=torch.float64).cos()
    ) / 2  # denser in the tails
    even = torch.linspace(values[0], values[-1], constants.EVEN_KNOTS, dtype=torch.float64)
    knots = torch.cat([values.quantile(ranks), even]).round(decimals=3).unique()
    mass = torch.bucketize(values, (knots[1:] + knots[:-1]) / 2).bincount(minlength=len(knots)) + constants.KNOT_PRIOR
    mass = mass.double() / mass.sum()
    # Half rank and half value, so that both the crowded and the sparse parts of the range are resolved.
    spread = knots.asinh()
    position = mass.cumsum(0) - mass / 2 + (spread - spread[0]) / (spread[-1] - spread[0]) - 1
    degrees = torch.tensor([2, 3, 1, *range(4, constants.DEGREE + 1)], dtype=torch.float64)
    curves = torch.cat([knots[:, None], (degrees * position.acos()[:, None]).cos()], dim=1)
    width = min(constants.DEGREE + 1, len(values.unique()) - 1)
    resolution = max(step / scale, constants.FINEST)
    basis = _orthonormal(curves[:, :width], mass)
    variable = Variable(False, centre, scale, resolution, knots, mass, basis)
    return replace(variable, step=resolution) if resolution > constants.FINEST else _with_limits(variable, values)


def _with_limits(variable: Variable, ordered: Tensor) -> Variable:
    """With a floor or a ceiling, if many of the `ordered` coded values lie exactly at an end."""
    least = max(constants.PILED_UP * len(ordered), constants.FEWEST_PILED)
    floor, ceiling = (float(end) if (ordered == end).sum() >= least else None for end in ordered[[0, -1]])
    if floor is None and ceiling is None:
        return variable
    far = 2 * constants.FARTHEST
    return replace(variable, limits=(-far if floor is None else floor, far if ceiling is None else ceiling))


def _orthonormal(curves: Tensor, mass: Tensor) -> Tensor:
    """Gram–Schmidt under `mass`, against the constant too. Curves that add next to nothing are left out."""
    basis = torch.ones_like(mass)[:, None]
    for curve in curves.T:
        rest = curve - basis @ (basis.T @ (mass * curve))
        norm = (mass * rest**2).sum().sqrt()
        if norm > constants.COLLINEAR * (mass * curve**2).sum().sqrt():
            basis = torch.cat([basis, rest[:, None] / norm], dim=1)
    return basis[:, 1:].contiguous()
