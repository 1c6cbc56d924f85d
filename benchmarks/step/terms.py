"""The Jacobian, MC and DAG terms, forward and backward, beside `vmap(jacrev)` with `eigvals`."""

import timeit
from collections.abc import Callable
from dataclasses import replace
from statistics import median

import torch
from torch import Tensor

from lcm.data.scenes import Scenes
from lcm.data.schema import Attribute, Schema
from lcm.discovery.forms import columns_of
from lcm.distributed import SingleProcess
from lcm.scm.basis import fit_expansion
from lcm.scm.equation import Equation
from lcm.scm.likelihood import Structure
from lcm.scm.mechanism import Cause
from lcm.scm.model import StructuralModel
from lcm.scm.noise import gaussian_heights
from lcm.scm.objective import Multipliers, jacobian_terms
from lcm.scm.sampling import Links, exogenous
from lcm.scm.spline import SplineMechanism
from lcm.scm.table import Column, arranged
from lcm.settings import ObjectiveSettings
from lcm.training.threads import threads

SCENES, FEATURES = 32, 4


def every_edge(objects: int, attributes: int) -> tuple[StructuralModel, Scenes]:
    """Splines on a complete graph, where the terms cost most, at random weights."""
    generator = torch.Generator().manual_seed(0)
    names = tuple(Attribute(name=f"a{index}") for index in range(attributes))
    schema = Schema(supervision="attributes", attributes=names, labels=("p", "q"), max_objects=objects)
    scenes = Scenes(
        identity=torch.arange(SCENES),
        count=torch.full((SCENES,), objects),
        labels=torch.randint(2, (SCENES, objects), generator=generator),
        values=torch.randn(SCENES, objects, attributes, generator=generator, dtype=torch.float64),
        scene_values=torch.zeros(SCENES, 0, dtype=torch.float64),
    )
    expansion, sizes = fit_expansion(scenes, schema), scenes.count.bincount() / SCENES
    equations = []
    for target in expansion.effects:
        causes = [Cause(False, each) for each in range(len(expansion.variables)) if each != target]
        columns = arranged([Column(False, 0), *columns_of(causes, expansion, FEATURES)])
        mechanism = SplineMechanism(columns, torch.zeros(1, len(columns), 1))
        equations.append(Equation(target, mechanism, torch.zeros(3), gaussian_heights().log()[None]))
    model = StructuralModel(expansion, Structure(tuple(equations)), sizes).to("cpu", torch.float32)
    for each in model.structure.base:
        each.mechanism.weights.normal_(0, 0.1, generator=generator).requires_grad_()
    return model, scenes


def by_autograd(model: StructuralModel, scenes: Scenes) -> Tensor:
    """[S, K·D, K·D]: ∂s/∂z of each scene."""
    one, size = model.table(scenes[:1]), model.expansion.attributes
    links = Links(*[one.count[:0]] * 3)

    def inverse(flat: Tensor, labels: Tensor) -> Tensor:
        table = replace(one, coded=torch.cat([flat.view(-1, size).T, labels[None]]))
        return exogenous(model.structure, table, links).T.flatten()

    coded = model.table(scenes).coded
    return torch.func.vmap(torch.func.jacrev(inverse))(coded[:size].T.reshape(SCENES, -1), coded[-1].view(SCENES, -1))


def compare(objects: int, attributes: int) -> dict[str, float]:
    model, scenes = every_edge(objects, attributes)
    weights = [each.mechanism.weights for each in model.structure.base]

    def ours() -> None:
        terms = jacobian_terms(
            model.structure, model.table(scenes), SingleProcess(), ObjectiveSettings(), Multipliers(1, 1), 0
        )
        torch.autograd.grad(terms["mc"] + terms["dag"], weights)

    def peer() -> None:
        """One Jacobian serves all three terms: MC compares its blocks, as the paper prints it."""
        jacobian = by_autograd(model, scenes)
        blocks = jacobian.view(SCENES, objects, attributes, objects, attributes).diagonal(dim1=1, dim2=3)
        mc = (blocks - blocks.roll(1, -1)).square().sum((1, 2)).sqrt().mean()
        h = torch.linalg.eigvals(jacobian).abs().amax(1).mean()
        torch.autograd.grad(mc + jacobian.square().mean() + h + h * h, weights)

    with torch.no_grad():
        gap = (model.jacobian(scenes, model.explain(scenes).triples) - by_autograd(model, scenes)).abs().max()
    with threads(1):  # As in the stage `joint`. On several, MKL fails in the backward pass of `eigvals`.
        mine, theirs = _milliseconds(ours, 30), _milliseconds(peer, 3)
    return {
        "milliseconds": round(mine, 2),
        "autograd_milliseconds": round(theirs),
        "speed_up": round(theirs / mine, 1),
        "largest_difference": float(f"{gap:.1e}"),
    }


def _milliseconds(action: Callable[[], None], times: int) -> float:
    return 1000 * median(timeit.repeat(action, number=1, repeat=times))
