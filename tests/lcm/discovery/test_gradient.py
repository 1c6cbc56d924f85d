"""The gradient learner, with no search after it."""

import pytest
import torch

from benchmarks.drawing import draw
from lcm.data.sources import MemorySource
from lcm.discovery.gated import GatedNetworks, Objects
from lcm.scm.basis import fit_expansion
from lcm.scm.table import Table
from lcm.settings import Recipe
from lcm.training import Trainer
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Term


def relax(nodes, **settings):
    """The terms that were logged, and the proposed edges."""
    scenes, schema, _ = draw(MechanicalWorld(nodes, {}, {}, {"thing": 1.0}, (2, 2)), 1000, 0)
    trainer = Trainer(Recipe(**settings), schema, MemorySource(scenes))
    logs = [progress.terms for progress in trainer.run("relax") if progress.terms]
    names = [each.name for each in schema.attributes]
    return logs, {names[cause] + names[effect] for cause, effect in trainer.context.state.estimate.proposed}


def test_it_finds_a_product_of_three_and_a_cause_of_spread_alone():
    nodes = {name: Node(Law(noise="uniform")) for name in "xyzn"}
    nodes["p"] = Node(Law((Term("x", times="y", third="z"),), spread=0.3))
    nodes["a"] = Node(Law((Term("x", "valley"),), log_scale=(Term("n", "saturating"),), spread=0.3))
    logs, edges = relax(nodes)
    assert edges == {"xp", "yp", "zp", "xa", "na"}
    assert logs[-1]["nll"] < logs[0]["nll"] - 1


@pytest.mark.parametrize(("delta", "cyclic"), [(0.0, True), (1.0, False)])
def test_only_the_dag_term_closes_the_gates_of_independent_attributes(delta, cyclic):
    logs, edges = relax({name: Node(Law()) for name in "abcdef"}, objective={"delta": delta})
    assert logs[0]["h"] > 0.3
    assert (len(logs) > 30 and logs[-1]["h"] > 0) if cyclic else (len(logs) < 30 and not edges)  # It ends when settled.


def test_prior_knowledge_holds():
    nodes = {"a": Node(Law(noise="uniform")), "b": Node(Law((Term("a", "valley"),), spread=0.2)), "c": Node(Law())}
    _, edges = relax(nodes, structure={"relax_steps": 100, "forbid": ["a -> b"], "require": ["c -> a"]})
    assert "ab" not in edges
    assert "ca" in edges


def test_the_density_integrates_to_one_and_mc_is_autograds_gap_between_classes(stacked):
    table = Table.of(fit_expansion(stacked.scenes, stacked.schema), stacked.scenes[:50], torch.float64, dither=True)
    generator, objects = torch.Generator().manual_seed(0), Objects.of(table)
    networks = GatedNetworks.fresh(table, generator)
    for name in ("last", "class_offsets", "class_slopes", "noise"):
        networks.weights[name].normal_(0, 0.1, generator=generator)
    grid = torch.linspace(-30, 30, 3001, dtype=torch.float64)
    same = Objects(*(each[:1].expand(len(grid), -1) for each in objects))._replace(targets=grid[:, None].expand(-1, 4))
    density = (-networks.nll(same, torch.ones(4, len(grid), 5).double())).exp() / (2 * torch.pi) ** 0.5
    assert torch.trapezoid(density, grid).tolist() == pytest.approx([1] * 4)

    def slopes(label):
        """Of the location, which is the mean of the density less a constant once the scale is fixed."""

        def means(inputs):
            rows = same._replace(inputs=inputs.expand(len(grid), -1), labels=label.expand(len(grid), -1))
            return (-networks.nll(rows, torch.ones(4, len(grid), 5).double())).softmax(1) @ grid

        return torch.autograd.functional.jacobian(means, objects.inputs[0])

    networks.weights["last"][..., 1] = 0
    one, other = objects.labels.unique()[:, None, None]
    assert networks.inconsistency(one, other).item() == pytest.approx(
        (slopes(one) - slopes(other)).norm().item(), abs=2e-4
    )
