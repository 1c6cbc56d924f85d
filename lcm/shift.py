"""Whether a whole input is unlike the training data: other names, labels, units or pictures.

Each check asks for a large difference, so that a mildly shifted or selected sample passes however long it is, and
for a significant one, so that a short or dirty file passes too.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, Self

import torch
from scipy.special import bdtr

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema
from lcm.data.subsample import first_scenes
from lcm.distributed import SingleProcess
from lcm.errors import InputError
from lcm.inference import Inference, pixel_variances, squared_errors
from lcm.scm.model import StructuralModel
from lcm.typicality import Reference

OBJECTS = 2000
"""Objects of an input that are looked at, chosen by a hash of the key. They give a share to about 1%."""
LEVEL = 1e-3
"""Of the binomial tests. Two scenes that are both wrong reach it, and one does not."""
DIRT = 0.02
"""The share of odd values that those tests expect of ordinary data."""
THROUGHOUT = 0.9
"""The share of an attribute's values that must be missing or unknown, or of images that must have another shape."""
TAIL, MARGIN = 0.005, 0.05
"""An attribute's range leaves out this share of the training values on each side, and is widened by this share."""
OTHER_UNIT = 1.5
"""The smallest factor that is taken for another unit. Miles and kilometres differ by 1.6."""
OTHER_ORIGIN = 2.0
"""The smallest offset that is taken for another origin, in standard deviations."""
GAIN, TOTAL_GAIN = 2.0, 15.0
"""Nats, per object and in all, that converting the units must gain. A selection that keeps the share f of the data
gains log(1/f) at most, so one of 14% or more passes; and by chance a likelihood ratio of e^t comes once in e^t."""
UNEXPLAINED = 0.9
"""A reconstruction that misses this share of a picture's variance is hardly better than one flat colour. A model with
a reference draws the line halfway between what it misses of held-out pictures and all."""
STRETCH = 1.15
"""The factor by which an image's aspect may differ from the model's, beyond the rounding of the latter's sides."""
SIDE_ROUNDING = 2
"""Pixels by which a side of the model's images may differ from the data's aspect."""

_SHOWN = 12

Size = tuple[int, int]


class Trained(Protocol):
    """The parts of a `Model` that say what it was trained on."""

    schema: Schema
    found: Schema
    reference: Reference | None

    @property
    def g_z(self) -> StructuralModel: ...


class _Conversion(NamedTuple):
    factor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Summary:
    """What the checks need of an input. Summaries of batches add up in any order, in bounded memory."""

    objects: Scenes | None = None  # a sample, unless the model is judged by its reconstructions
    unexplained: int = 0  # pictures that the model cannot reconstruct
    sizes: Counter[Size] = field(default_factory=Counter)  # of the reconstructed pictures, as they are stored

    @classmethod
    def of(
        cls, scenes: Scenes, inference: Inference, reference: Reference | None, sizes: Sequence[Size | None] = ()
    ) -> Self:
        if scenes.images is None or inference.reconstruction is None:
            objects = inference.objects if inference.observed is None else inference.observed
            return cls(first_scenes(objects.to("cpu"), SingleProcess(), OBJECTS))
        shares = squared_errors(inference.reconstruction, scenes.images).cpu() / pixel_variances(scenes.images).cpu()
        most = max(reference.unexplained, (1 + reference.unexplained) / 2) if reference else UNEXPLAINED
        return cls(None, int((shares > most).sum()), Counter(filter(None, sizes)))

    def __add__(self, other: Self) -> Self:
        samples = [each.objects for each in (self, other) if each.objects is not None]
        objects = first_scenes(Scenes.concatenate(samples), SingleProcess(), OBJECTS) if samples else None
        return type(self)(objects, self.unexplained + other.unexplained, self.sizes + other.sizes)

    def refuse_unlike(self, model: Trained, what: str, override: str) -> None:
        """Raise with each way in which the input, called `what`, is unlike the training data, if there is one."""
        if self.objects is None:
            found = list(_picture_differences(self, model.schema.image_size or (1, 1)))
        else:
            names = [repr(each.name) for each in (*model.found.attributes, *model.found.scene_attributes)]
            objects, g_z = self.objects, model.g_z.to("cpu", model.g_z.sizes.dtype)
            found = list(_missing(objects, names, g_z, model.reference))
            if len(objects := _comparable(objects, model.found)):
                found += list(_outside(objects, names, g_z)) or _converted(objects, names, g_z)
        if found:
            shown = found[:_SHOWN] + [f"and {len(found) - _SHOWN} more"] * (len(found) > _SHOWN)
            raise InputError(
                "\n  ".join([f"{what} is unlike the training data; {override} infers all the same", *shown])
            )


def _picture_differences(summary: Summary, size: Size) -> Iterator[str]:
    pictures, (height, width) = summary.sizes.total(), size
    allowed = math.log(STRETCH * (1 + SIDE_ROUNDING / min(size)))
    other = Counter(
        {(h, w): n for (h, w), n in summary.sizes.items() if abs(math.log(w / h * height / width)) > allowed}
    )
    if other.total() > THROUGHOUT * pictures:
        ((h, w), _), *_ = other.most_common(1)
        yield f"the images have another shape: {w}×{h}, where the model sees {width}×{height}"
    elif _mostly(summary.unexplained / max(pictures, 1), pictures):
        yield f"{summary.unexplained:,} of {pictures:,} images show nothing that the model can reconstruct"


def _comparable(objects: Scenes, found: Schema) -> Scenes:
    """The scenes whose values should be as in training: not those of a new regime, nor those with an intervention."""
    if objects.regime is not None:
        objects = objects[objects.regime < len(found.regimes)]
    return objects if objects.intervened is None else objects[~objects.intervened.flatten(1).any(1)]


def _missing(objects: Scenes, names: Sequence[str], g_z: StructuralModel, reference: Reference | None) -> Iterator[str]:
    """A binomial test of each variable's readable values against the share that such objects had in training.

    A model with no reference knows that share of its labels only. It takes a half for the others, and asks for none.
    """
    expansion, labels = g_z.expansion, objects.labels[objects.present]
    readable, firsts = expansion.encode(objects).isfinite(), objects.present.nonzero()[:, 1] == 0
    readable[expansion.named] = labels >= 0
    for index, name in enumerate([*names, "label"]):
        rows = firsts if expansion.attributes <= index < expansion.named else torch.ones_like(firsts)
        if not (cells := int(rows.sum())):
            continue
        usual, rest = float(reference.given[labels[rows], index].mean()) if reference else 0.5, 1 - THROUGHOUT
        if index == expansion.named:
            usual = 1 - float(expansion.variables[-1].mass[0])
        elif reference is None:
            rest = 0
        given = int(readable[index, rows].sum())
        trials = cells if usual > 1 - DIRT else int(firsts.sum())  # Where gaps are usual, they may come by the scene.
        if (
            given <= rest * usual * cells
            and bdtr(math.ceil(given * trials / cells), trials, min(usual, 1 - DIRT)) < LEVEL
        ):
            kind = "missing or unknown to the model" if expansion.variables[index].discrete else "missing"
            yield f"{name} is {kind} in {cells - given:,} of the {cells:,} cases that were looked at"


def _outside(objects: Scenes, names: Sequence[str], g_z: StructuralModel) -> Iterator[str]:
    """A sign test that most values lie outside the training range. Zeros say nothing of units, and are left out.

    The objects of a scene may depend on each other, so each scene has one vote.
    """
    scene = objects.present.nonzero()[:, 0]
    for name, variable, values in zip(names, g_z.expansion.variables, objects.variables(), strict=False):
        rows = values.isfinite() & (values != 0)
        ends = variable.knots[[0, -1]] if variable.discrete else variable.draw(values.new_tensor([TAIL, 1 - TAIL]))
        low, high = ends.tolist()
        outside = (values[rows] - (low + high) / 2).abs() > (0.5 + MARGIN) * (high - low)
        cells = scene[rows].bincount()
        shares = (scene[rows].bincount(outside.double()) / cells)[cells > 0]
        if len(shares) and _mostly(float(shares.mean()), len(shares)):
            middle = float(values[rows].median())
            yield f"{name} is about {middle:.4g}, but was between {low:.4g} and {high:.4g} in training: other units?"


def _converted(objects: Scenes, names: Sequence[str], g_z: StructuralModel) -> Iterator[str]:
    """A likelihood-ratio test of the input against itself in other units, for values that stay within their range.

    A factor matches the mean sizes of the middle values, and an offset their means. Each is tried alone, and all
    factors together, since a mechanism between two attributes may hold in both units.
    """
    factors, offsets = {}, {}
    grid = torch.linspace(0.1, 0.9, 33, dtype=torch.float64)
    for index, (variable, values) in enumerate(zip(g_z.expansion.variables, objects.variables()[:-1], strict=False)):
        values = values[values.isfinite()]
        if not variable.discrete and len(values.unique()) > 1:
            usual, found = variable.draw(grid), values.quantile(grid)
            factor, offset = float(usual.abs().mean() / found.abs().mean()), float((usual - found).mean())
            if 0 < factor < math.inf and abs(math.log(factor)) > math.log(OTHER_UNIT):
                factors[index] = _Conversion(factor=factor)
            if abs(offset) > OTHER_ORIGIN * variable.scale:
                offsets[index] = _Conversion(offset=offset)
    trials = [factors] * (len(factors) > 1) + [dict([each]) for each in (*factors.items(), *offsets.items())]
    if not trials:
        return
    fits = [_log_likelihood(objects, trial, g_z) for trial in trials]
    if max(fits) - _log_likelihood(objects, {}, g_z) > max(GAIN * int(objects.present.sum()), TOTAL_GAIN):
        for index, (factor, offset) in trials[fits.index(max(fits))].items():
            change = f"{-offset:+.3g} from" if offset else f"{1 / factor:.3g} times"
            yield f"{names[index]} is about {change} what it was in training: other units?"


def _log_likelihood(objects: Scenes, conversions: dict[int, _Conversion], g_z: StructuralModel) -> float:
    """Of the input, if the `conversions` of some variables lead to the model's units.

    Scene attributes have no equations. Each is given Student's t with 2 degrees of freedom, once for every object.
    """
    expansion, own = g_z.expansion, g_z.expansion.attributes
    listed = [conversions.get(index, _Conversion()) for index in range(expansion.named)]
    factors, offsets = torch.tensor(listed, dtype=torch.float64).T
    converted = replace(
        objects,
        values=objects.values * factors[:own] + offsets[:own],
        scene_values=objects.scene_values * factors[own:] + offsets[own:],
    )
    jacobian = (objects.variables()[:-1].isfinite().sum(1) * factors.log()).sum()
    numbers = [index for index in range(own, expansion.named) if not expansion.variables[index].discrete]
    marginal = -1.5 * (2 + expansion.encode(converted)[numbers] ** 2).log().nansum()
    return float(jacobian + marginal - g_z.explain(converted).nll.sum())


def _mostly(share: float, scenes: int) -> bool:
    """Whether over half of some scenes are odd, and significantly more than ordinary dirt makes so."""
    return share > 0.5 and 1 - bdtr(math.ceil(share * scenes) - 1, scenes, DIRT) < LEVEL
