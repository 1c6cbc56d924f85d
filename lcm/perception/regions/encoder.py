"""The encoders for scenes whose objects have boxes or masks. They train nothing, and cannot draw."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.data.sources import Source
from lcm.data.subsample import draw_sample
from lcm.distributed import Communicator
from lcm.errors import InputError
from lcm.perception.colours import ColourWheel
from lcm.perception.given import GivenAttributes
from lcm.perception.interfaces import Encoder, Encoding
from lcm.perception.regions import thresholds
from lcm.perception.regions.completion import Completion
from lcm.perception.regions.measurement import Regions
from lcm.randomness import Purpose, keyed_uniform

MEASURED = tuple(Attribute(name=name) for name in ("x", "y", "size", "hue", "saturation", "brightness"))


@dataclass(frozen=True)
class RegionEncoding(Encoding):
    given: Scenes
    reliable: Tensor  # [S, K, D]: the values that the graph is learnt from; NaN where one may mislead

    @property
    def observed(self) -> Scenes:
        return replace(self.objects, values=self.reliable)

    def boxes(self) -> Tensor:
        return _regions(self.given).box

    def masks(self) -> Tensor | None:
        return self.given.instances


class AnnotatedRegions(GivenAttributes):
    """The user's own attributes, with the region of each object."""

    def encode(self, scenes: Scenes) -> RegionEncoding:
        return RegionEncoding(scenes.objects, scenes.present, scenes, scenes.values)


class MeasuredRegions(Encoder):
    """x and y (down) are the middle of the whole box and size half its longer side, in image widths; then colour.

    Objects near the border are cut off or absent if they are large, which would tie size to position. So the graph
    is learnt by minus sampling (Miles, 1974): from positions at least `margin` inside the image, of objects that
    reach no further than that from their centres. An attribute that varies within each label by no more than its
    error is redrawn from its marginal distribution, so that the error gives no edge.
    """

    pinned_by = "measurement"
    estimates = True
    margin: Tensor  # [2], across and down, as shares of the image's sides
    marginals: Tensor  # [QUANTILES, 6]: of each attribute that varies by no more than its error; NaN for the others
    inherited: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.found = schema.model_copy(update={"attributes": MEASURED})
        self.completion, self.wheel = Completion(len(schema.labels)), ColourWheel()
        self.register_buffer("margin", torch.zeros(2))
        self.register_buffer("marginals", torch.full((thresholds.QUANTILES, len(MEASURED)), torch.nan))
        self.register_buffer("inherited", torch.tensor(False))

    def encode(self, scenes: Scenes) -> RegionEncoding:
        regions = _regions(scenes)
        centre, sides, whole = self.completion(regions, scenes.labels)
        geometry = torch.cat([centre, sides.amax(-1, True) / 2], -1) / regions.frame[..., :1]
        values = torch.cat([geometry, self.wheel(regions.colour)], -1).float().double()  # As `marginals` are.
        reach, room = _reach_and_room(centre, sides, regions.frame)
        placed = whole & ((reach <= self.margin) & (room >= self.margin)).all(-1)
        coloured = regions.mixed == 0
        chromatic = coloured & (values[..., 4] * values[..., 5] >= thresholds.GREY)
        sized = placed | (whole & (reach + thresholds.SLACK / regions.frame < room).all(-1))
        usable = torch.stack([placed, placed, sized, chromatic, coloured, coloured], -1)
        turns = keyed_uniform(scenes.identity, Purpose.REDRAWING, values.shape[1:]) * thresholds.QUANTILES
        redrawn = self.marginals.gather(0, turns.long().flatten(0, 1)).view_as(values).double()
        reliable = torch.where(redrawn.isnan(), values, redrawn).masked_fill(~usable, torch.nan)
        return RegionEncoding(replace(scenes.objects, values=values), scenes.present & whole, scenes, reliable)

    def prepare(self, source: Source, comm: Communicator) -> None:
        scenes = draw_sample(source, "train", comm, thresholds.CALIBRATION_OBJECTS).gathered(comm)
        scenes = scenes[scenes.identity.argsort(stable=True)].to(self.margin.device)
        regions = Regions(*(part[scenes.present] for part in _regions(scenes)))
        self.completion.fit(regions, scenes.labels[scenes.present])
        if not self.inherited:
            chroma = regions.colour.amax(1) - regions.colour.amin(1)
            self.wheel.fit(regions.colour[chroma >= thresholds.GREY])
        centre, sides, whole = self.completion(regions, scenes.labels[scenes.present])
        self.margin.copy_(_best_margin(*_reach_and_room(centre[whole], sides[whole], regions.frame[whole])))
        self.marginals.fill_(torch.nan)
        values = self.encode(scenes).observed.values[scenes.present]
        least = [0, 0, thresholds.LEAST_SIZE_SPREAD / regions.frame[:, 0].nanmedian(), *thresholds.LEAST_COLOUR_SPREAD]
        steady = _spread_within(values, scenes.labels[scenes.present]) <= values.new_tensor(least)
        if steady.any():
            shares = (torch.arange(thresholds.QUANTILES).to(values) + 0.5) / thresholds.QUANTILES
            self.marginals.copy_(values.nanquantile(shares, 0, interpolation="nearest").masked_fill(~steady, torch.nan))

    def warm_start(self, old: Encoder) -> None:
        """Hues keep their cut, so that the two models' likelihoods can be compared."""
        if isinstance(old, MeasuredRegions):
            self.wheel.load_state_dict(old.wheel.state_dict())
            self.inherited.fill_(True)


def _regions(scenes: Scenes) -> Regions[Tensor]:
    if scenes.regions is None:
        raise InputError("the model was trained on boxes or masks, and these scenes have none")
    return Regions.of(scenes.regions)


def _reach_and_room(centre: Tensor, sides: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
    """[..., 2] each, as shares of the image's sides: from each centre to its box's edge, and to the nearer border."""
    return sides / 2 / frame, torch.minimum(centre, frame - centre) / frame


def _best_margin(reach: Tensor, room: Tensor) -> Tensor:
    """[2]: the margins that keep most objects, given their `_reach_and_room`."""
    if not len(reach):
        return reach.new_zeros(2)
    margins = torch.linspace(0, 0.5, thresholds.MARGINS).to(reach)
    kept = ((reach[..., None] <= margins) & (room[..., None] >= margins)).float()
    return margins[torch.stack(torch.unravel_index((kept[:, 0].T @ kept[:, 1]).argmax(), (len(margins),) * 2))]


def _spread_within(values: Tensor, labels: Tensor) -> Tensor:
    """[D]: the distance from their label's median within which `VARYING` of `values` [N, D] do not lie."""
    deviations = values.new_full((len(values) + 1, values.shape[1]), torch.nan)
    for label in labels.unique().tolist():
        deviations[:-1][labels == label] = values[labels == label] - values[labels == label].nanmedian(0).values
    return deviations.abs().nanquantile(1 - thresholds.VARYING, dim=0)
