"""Amodal completion: the whole box of an object that another object or the image's border hides in part."""

import torch
from torch import Tensor, nn

from lcm.devices import constant
from lcm.perception.regions import thresholds
from lcm.perception.regions.measurement import Regions

_MAD_TO_SPREAD = 1.4826  # For normal noise.


class Completion(nn.Module):
    """Each label's shape, from its objects in full view. The last row is for objects without a label.

    Where a label's aspect hardly varies, a box that is too short for it is lengthened at its blocked side.
    """

    aspect: Tensor  # [L + 1]: the median of log(width / height); NaN unless the label is rigid
    spread: Tensor  # [L + 1]: of that logarithm
    fill: Tensor  # [L + 1]: the median share of its box that a mask fills

    def __init__(self, labels: int) -> None:
        super().__init__()
        for name in ("aspect", "spread", "fill"):
            self.register_buffer(name, torch.full((labels + 1,), torch.nan))

    def fit(self, regions: Regions[Tensor], labels: Tensor) -> None:
        """From N objects."""
        sides = regions.box[:, 2:]
        aspect, fill = (sides[:, 0] / sides[:, 1]).log(), regions.area / sides.prod(1)
        in_view = (regions.blocked == 0).all(1) & aspect.isfinite()
        self.aspect.fill_(torch.nan)
        for label in labels[in_view].unique().tolist():
            rows = in_view & (labels == label)
            self.spread[label] = _MAD_TO_SPREAD * (aspect[rows] - aspect[rows].median()).abs().median()
            self.fill[label] = fill[rows].nanmedian()
            if rows.sum() >= thresholds.FEWEST_EXAMPLES and self.spread[label] <= thresholds.RIGID:
                self.aspect[label] = aspect[rows].median()

    def forward(self, regions: Regions[Tensor], labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The centre and the sides [..., 2] of each whole box, and whether enough shows to know them [...]."""
        corner, sides = regions.box[..., :2], regions.box[..., 2:]
        before, after = regions.blocked[..., :2], regions.blocked[..., 2:]
        ratio = (self.aspect[labels, None].to(sides) * constant([1, -1], sides)).exp()
        lacking = sides.flip(-1) * ratio - sides
        noise = (thresholds.SHORT * self.spread[labels, None] * sides).clamp_min(thresholds.SLACK)
        added = torch.where((before + after > 0) & (lacking > noise), lacking, 0)
        centre, whole = corner + (sides + added * (after - before)) / 2, sides + added
        visible = torch.where(regions.area.isnan(), sides.prod(-1), regions.area / self.fill[labels]) / whole.prod(-1)
        hidden = self.aspect[labels].isfinite() & (visible < thresholds.LEAST_VISIBLE)
        return centre, whole, ~hidden & corner[..., 0].isfinite()
