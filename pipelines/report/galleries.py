"""Pictures that show what a model from pixels has learnt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from lcm.composing.composition import Composition
from lcm.composing.editing import Set
from lcm.composing.sampling import sample
from lcm.data.scenes import Scenes
from lcm.inference import Inference
from lcm.model import Model
from pipelines.report.exhibits import Gallery, Picture, Strip
from pipelines.report.figures import encode_picture
from pipelines.report.pages import number

QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)
MOST_STRIPS = 24


def galleries(model: Model, scenes: Scenes) -> list[Gallery]:
    if model.encoder.renderer is None:
        return []
    seen = model.infer(scenes)
    everything = [
        Gallery(
            title="What each attribute does",
            text="One scene, redrawn with one attribute of its first object, or of the scene, moved across its range. "
            "Nothing else follows the change. An attribute that does not vary is left out.",
            strips=list(islice(_traversals(model, scenes, seen.objects), MOST_STRIPS)),
        ),
        Gallery(
            title="Samples",
            text="Scenes drawn from the model, freely and with one relation to order, as by lcm sample.",
            strips=list(islice(_samples(model), MOST_STRIPS)),
        ),
        Gallery(
            title="Counterfactuals",
            text="One attribute of a relation's object is set, as by lcm edit, with and without its effects.",
            strips=list(islice(_counterfactuals(model, scenes, seen), MOST_STRIPS)),
        ),
    ]
    return [gallery for gallery in everything if gallery.strips]


def _strip(title: str, captions: Sequence[str], images: Iterable[Tensor]) -> Strip:
    pictures = [
        Picture(caption=caption, png=encode_picture(image.float().numpy()))
        for caption, image in zip(captions, images, strict=True)
    ]
    return Strip(title=title, pictures=pictures)


def _images(*compositions: Composition) -> Tensor:
    return torch.cat([each.images for each in compositions if each.images is not None])


def _samples(model: Model) -> Iterator[Strip]:
    blank, labels = [""] * len(QUANTILES), model.found.labels
    yield _strip("Like the data", blank, _images(model.sample(len(blank))))
    kinds = [0, len(labels) - 1] if labels else [-1, -1]
    subject, parent = (labels[kind] if labels else "object" for kind in kinds)
    for index, predicate in enumerate(model.graph.predicates):
        drawn = sample(model, len(blank), 0, kinds, [(0, index, 1)])
        yield _strip(f"{subject} {predicate} {parent}", blank, _images(drawn))


def _counterfactuals(model: Model, scenes: Scenes, seen: Inference) -> Iterator[Strip]:
    """For each cause of each predicate, in one of its first scenes: the cause goes to its farther quartile."""
    triples, axes = seen.triples, model.found.attributes
    causes = dict.fromkeys((edge.predicate or "", edge.cause) for edge in model.graph.edges if edge.scope == "relation")
    for turn, (predicate, cause) in enumerate(causes):
        column = [axis.name for axis in axes].index(cause)
        for row in (triples.predicate == model.graph.predicates.index(predicate)).nonzero()[: turn + 1, 0][-1:]:
            at, parent = int(triples.scene[row]), int(triples.object[row])
            values, scene = seen.objects.values[..., column], scenes[at : at + 1]
            quartiles = values.nanquantile(values.new_tensor([0.25, 0.75]), interpolation="nearest")
            if values[at, parent].isnan():
                continue
            level = float(quartiles[(quartiles - values[at, parent]).abs().argmax()])
            change = Set(parent, cause, axes[column].categories[int(level)] if axes[column].categories else level)
            edits = model.edit(scene), model.edit(scene, change, propagate=False), model.edit(scene, change)
            title = f"{cause} = {number(change.value)}, under {predicate}"
            yield _strip(title, ("As read", "Without effects", "With effects"), _images(*edits))


def _traversals(model: Model, scenes: Scenes, seen: Scenes) -> Iterator[Strip]:
    renderer = model.encoder.renderer
    assert renderer is not None
    if not seen.count.any():
        return
    first = int((seen.count > 0).nonzero()[0])
    encoding = model.encode(scenes[torch.full((len(QUANTILES),), first)])
    objects = encoding.objects
    slots = torch.arange(objects.labels.shape[1]).expand(len(objects), -1)
    known = torch.cat([seen.values[seen.present], seen.scene_values.repeat_interleave(seen.count, 0)], dim=1)
    own = len(model.found.attributes)
    for index, axis in enumerate((*model.found.attributes, *model.found.scene_attributes)):
        levels = known[:, index].nanquantile(known.new_tensor(QUANTILES), interpolation="nearest")
        if not levels[0] < levels[-1]:
            continue
        values, scene_values = objects.values.clone(), objects.scene_values.clone()
        (values[:, 0, index] if index < own else scene_values[:, index - own]).copy_(levels)
        images = renderer.draw(replace(objects, values=values, scene_values=scene_values), encoding, slots).image()
        assert images is not None
        captions = [axis.categories[int(level)] if axis.categories else number(level) for level in levels.tolist()]
        yield _strip(axis.name, captions, images)
