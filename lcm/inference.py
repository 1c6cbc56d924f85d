"""What a model says about a batch of scenes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Schema

FLAT = 1e-3
"""A picture of less variance, 8 levels of 255 as a standard deviation, is as good as one colour."""


@dataclass(frozen=True)
class Triples:
    """The asserted relations ⟨subject, predicate, object⟩ of a batch, sorted by scene; acyclic in each scene.

    The object is the cause and the subject the effect. Every field has shape [triples].
    """

    scene: Tensor
    subject: Tensor
    predicate: Tensor  # index into `Graph.predicates`
    object: Tensor
    probability: Tensor


@dataclass(frozen=True)
class Inference:
    objects: Scenes  # the objects found, or given, on the axes of `Model.found`; no images
    triples: Triples
    probabilities: Tensor  # [S, K subject, K object, R]: the posterior of every triple
    nll: Tensor  # [S]: −log p(attributes | labels, scene attributes, count) in nats, in the user's units
    attribute_nll: Tensor | None = None  # [S, D]: each attribute's part of it, expected under the posterior
    boxes: Tensor | None = None  # [S, K, 4]: x, y, width and height in pixels; NaN without one
    masks: Tensor | None = None  # [S, H, W] uint8: 0 background, i + 1 for object i
    reconstruction: Tensor | None = None  # [S, H, W, 3] float in [0, 1]
    observed: Scenes | None = None  # `objects` with only the values that a graph would be learnt from
    typicality: Tensor | None = None  # [S]: the share of held-out scenes that fit worse; see `lcm.typicality`
    forests: Sequence[Sequence[int]] = ()  # groups of predicates that exclude each other; by default, one of all

    @property
    def pair_probabilities(self) -> Tensor:
        """[S, K, K]: that the object acts on the subject under any predicate. Forests are independent."""
        parts = [self.probabilities[..., members] for members in self.forests] or [self.probabilities]
        return 1 - torch.stack([1 - part.sum(-1) for part in parts]).prod(0)


def batch_size(schema: Schema) -> int:
    """Scenes per call of a model, such that its images, or its pairs of objects, take little memory."""
    if schema.image_size is not None:
        height, width = schema.image_size
        return max(1, 2**21 // (height * width))
    return max(16, min(2048, 2**16 // max(1, schema.max_objects) ** 2))


def squared_errors(reconstruction: Tensor, images: Tensor) -> Tensor:
    """[S]: each scene's mean squared error, with colours in [0, 1]."""
    return (reconstruction.float() - images.to(reconstruction.device) / 255).square().mean((1, 2, 3))


def pixel_variances(images: Tensor) -> Tensor:
    """[S]: the mean squared error of each picture's mean colour, and at least `FLAT`."""
    return (images / 255).var((1, 2), correction=0).mean(1).clamp_min(FLAT)
