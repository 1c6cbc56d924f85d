"""The families `wild` and `confounded`: worlds that are not sums of smooth terms, or in which a cause is hidden."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lcm.graph import Level
from lcm.worlds.drawn_at_random import LIGHT_TAILED, PILOT, additive_law, in_any_units, one_of, relation_laws
from lcm.worlds.mechanical import LINKS, Law, MechanicalWorld, Node, Predicate, Term

KINDS = {"spread": 1, "floor": 1, "count": 1, "growth": 1, "ratio": 2, "product": 3}
"""Of mechanism, with the causes that each needs."""


def wild_world(
    seed: int,
    *,
    attributes: int | None = None,
    objects: tuple[int, int] = (1, 4),
    predicates: int | None = None,
    hidden: Sequence[Level] | None = None,
    tame: bool = False,
) -> MechanicalWorld:
    """7 to 11 attributes, of which three in four have 1 to 3 causes and a mechanism of one of the `KINDS`.

    There are 0 to 2 scene attributes, the second an effect of the first, and 0 to 2 predicates. One world in three has
    a hidden cause that a scene shares, and one in three one within each object; each shifts three attributes. With
    `tame`, mechanisms are those of `random`.
    """
    generator = np.random.default_rng([seed, 11])
    size, count = int(generator.integers(7, 12)), int(generator.integers(3))
    names = [f"a{index:02}" for index in generator.permutation(attributes or size)]
    drawn = [level for level in ("scene", "object") if generator.random() < 1 / 3]
    shifted = {
        f"hidden in {level}": generator.choice(names, 3, replace=False).tolist()
        for level in (drawn if hidden is None else hidden)
    }
    pilot: dict[str, np.ndarray] = {}

    def standardised(name: str, node: Node) -> Node:
        result = node.settle(generator, node.law.draw(generator, pilot, PILOT))
        pilot[name] = (result - result.mean()) / result.std()
        return in_any_units(generator, replace(node, centre=float(result.mean()), scale=float(result.std())))

    scene: dict[str, Node] = {}
    for name in ("g0", "g1")[: generator.integers(3) * (objects[1] > 1)]:
        scene[name] = standardised(name, Node(additive_law(generator, list(scene), 0.7)))
    nodes: dict[str, Node] = {}
    for name in shifted:
        law = Law(noise=one_of(generator, LIGHT_TAILED))
        (scene if name.endswith("scene") else nodes)[name] = standardised(name, Node(law, hidden=True))
    for name in names:
        earlier = [each for each in pilot if each not in shifted]
        wanted = min(len(earlier), generator.choice(4, p=[0.25, 0.2, 0.25, 0.3]))
        node = _node(generator, generator.permutation(earlier)[:wanted].tolist(), tame)
        shifts = (
            Term(cause, one_of(generator, ("linear", "saturating", "hinge")), _weight(generator))
            for cause, effects in shifted.items()
            if name in effects
        )
        nodes[name] = standardised(name, replace(node, law=replace(node.law, terms=(*node.law.terms, *shifts))))
    count = (count if predicates is None else predicates) * (objects[1] > 1)
    relations = {f"p{index}": Predicate(relation_laws(generator, names), 0.6 / count) for index in range(count)}
    return MechanicalWorld(nodes, scene, relations, {"thing": 1.0}, objects)


def _node(generator: np.random.Generator, causes: Sequence[str], tame: bool) -> Node:
    spread = generator.uniform(0.3, 0.7) if causes else 1.0
    if tame or not causes:
        return Node(additive_law(generator, causes, spread))
    # The kinds that need many causes get them seldom, so they are the likelier where they can be had.
    kind = one_of(generator, [kind for kind, needs in KINDS.items() for _ in range(needs**2) if needs <= len(causes)])
    if kind in LINKS:
        return Node(additive_law(generator, causes, spread), link=kind)
    law, weight = additive_law(generator, causes[KINDS[kind] :], spread), _weight(generator)
    if kind == "spread":
        return Node(replace(law, log_scale=(Term(causes[0], one_of(generator, ("saturating", "bump")), 0.7 * weight),)))
    term = Term(causes[0], weight=weight, over=causes[1])
    if kind == "product":
        term = Term(causes[0], weight=weight, times=causes[1], third=causes[2])
    return Node(replace(law, terms=(*law.terms, term)))


def _weight(generator: np.random.Generator) -> float:
    return float(generator.choice([-1, 1]) * generator.uniform(0.6, 1.2))
