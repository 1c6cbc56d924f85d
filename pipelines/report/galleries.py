"""Pictures that show what a model from pixels has learnt."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from lcm.model import Model
from lcm.scenes import Scenes
from pipelines.report.exhibits import Gallery, Picture, Strip
from pipelines.report.figures import encode_picture
from pipelines.report.pages import number

QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)
MOST_STRIPS = 24


def galleries(model: Model, scenes: Scenes) -> list[Gallery]:
    if model.vision is None or not (strips := list(_traversals(model, scenes))):
        return []
    text = (
        "One scene, redrawn with one attribute of its first object, or of the scene, moved across its range. Nothing "
        "else follows the change. An attribute that does not vary is left out."
    )
    return [Gallery(title="What each attribute does", text=text, strips=strips[:MOST_STRIPS])]


def _traversals(model: Model, scenes: Scenes) -> Iterator[Strip]:
    assert model.vision is not None
    seen = model.perceive(scenes).objects
    if not seen.count.any():
        return
    first = int((seen.count > 0).nonzero()[0])
    reading = model.perceive(scenes[torch.full((len(QUANTILES),), first)])
    objects = reading.objects
    slots = torch.arange(objects.labels.shape[1]).expand(len(objects), -1)
    known = torch.cat([seen.values[seen.present], seen.scene_values.repeat_interleave(seen.count, 0)], dim=1)
    own = len(model.found.attributes)
    for index, axis in enumerate((*model.found.attributes, *model.found.scene_attributes)):
        levels = known[:, index].nanquantile(known.new_tensor(QUANTILES), interpolation="nearest")
        if not levels[0] < levels[-1]:
            continue
        values, scene_values = objects.values.clone(), objects.scene_values.clone()
        (values[:, 0, index] if index < own else scene_values[:, index - own]).copy_(levels)
        changed = model.vision.rewrite(reading, replace(objects, values=values, scene_values=scene_values), slots)
        pictures = [
            Picture(caption=axis.words[int(level)] if axis.words else number(level), png=encode_picture(image.numpy()))
            for level, image in zip(levels.tolist(), model.vision.render(changed).image.float(), strict=True)
        ]
        yield Strip(title=axis.name, pictures=pictures)
