"""A `random` world with one mechanism changed, or with none."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from lcm.worlds.mechanical import CURVES, MechanicalWorld, Term

SLOPE, NOISE = 2.0, 1.5
"""The factors by which a term's weight and a noise's spread change."""


def edge_added(world: MechanicalWorld, random: Generator) -> MechanicalWorld:
    """As strong as the world's own edges."""
    names, edges = list(world.nodes), {(e.cause, e.effect) for e in world.graph.edges if e.scope == "object"}
    free = [(cause, effect) for at, effect in enumerate(names) for cause in names[:at] if (cause, effect) not in edges]
    cause, effect = free[random.integers(len(free))]
    term = Term(cause, str(random.choice(list(CURVES)[1:])), random.choice([-1, 1]) * random.uniform(0.4, 1.2))
    return _with_law(world, effect, terms=(*world.nodes[effect].law.terms, term))


def edge_removed(world: MechanicalWorld, random: Generator) -> MechanicalWorld:
    cause, effect = _an_edge(world, random)
    return _with_law(world, effect, terms=tuple(t for t in world.nodes[effect].law.terms if cause not in t.causes))


def slope_changed(world: MechanicalWorld, random: Generator) -> MechanicalWorld:
    cause, effect = _an_edge(world, random)
    terms = (replace(t, weight=SLOPE * t.weight) if cause in t.causes else t for t in world.nodes[effect].law.terms)
    return _with_law(world, effect, terms=tuple(terms))


def noise_changed(world: MechanicalWorld, random: Generator) -> MechanicalWorld:
    name = str(random.choice(list(world.nodes)))
    return _with_law(world, name, spread=NOISE * world.nodes[name].law.spread)


def other_mix(world: MechanicalWorld, random: Generator) -> MechanicalWorld:
    """Other shares of the labels, more objects, and scene attributes moved by up to a standard deviation."""
    labels = dict(zip(world.labels, random.dirichlet(np.ones(len(world.labels))).tolist(), strict=True))
    scene = {name: replace(node, centre=random.uniform(-1, 1)) for name, node in world.scene.items()}
    return replace(world, labels=labels, scene=scene, objects=(2, world.objects[1] + 1))


def none(world: MechanicalWorld, random: Generator) -> MechanicalWorld:
    return world


Change = Callable[[MechanicalWorld, Generator], MechanicalWorld]
CHANGES: tuple[Change, ...] = (edge_added, edge_removed, slope_changed, noise_changed)
NULLS: tuple[Change, ...] = (none, other_mix)


def _an_edge(world: MechanicalWorld, random: Generator) -> tuple[str, str]:
    edges = [(edge.cause, edge.effect) for edge in world.graph.edges if edge.scope != "relation"]
    return edges[random.integers(len(edges))]


def _with_law(world: MechanicalWorld, name: str, **fields: Any) -> MechanicalWorld:
    node = world.nodes[name]
    return replace(world, nodes={**world.nodes, name: replace(node, law=replace(node.law, **fields))})
