"""The `random` family: worlds whose graph, mechanisms, noise and units all come from a seed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lcm.worlds.mechanical import CURVES, NOISES, Law, MechanicalWorld, Node, Predicate, Term

PILOT = 4000  # Values from which a node's centre and scale are taken.
_WORDS = ("amber", "blue", "coral", "denim", "ebony", "fawn")
LIGHT_TAILED = tuple(noise for noise in NOISES if noise != "heavy")


def random_world(
    seed: int,
    *,
    attributes: int | None = None,
    objects: tuple[int, int] | None = None,
    predicates: int | None = None,
    density: float | None = None,
    messy: bool = False,
) -> MechanicalWorld:
    """4 to 12 attributes with 0.8 to 1.6 causes each (`density`), 1 to 8 objects, 0 to 2 scene attributes, 1 to 4
    labels and 0 to 3 predicates. With `messy`, attributes may be words, whole, heavy-tailed, constant or missing.
    """
    generator = np.random.default_rng([seed, 7])
    drawn = int(generator.integers(4, 13)), int(generator.integers(3, 9)), int(generator.integers(4))
    names = [f"a{index:02}" for index in generator.permutation(attributes or drawn[0])]
    mean_causes = generator.uniform(0.8, 1.6) if density is None else density
    labels = [f"class{index}" for index in range(generator.integers(1, 5))]
    scene = {
        f"g{index}": in_any_units(generator, Node(Law(noise=one_of(generator, LIGHT_TAILED))))
        for index in range(generator.integers(3))
    }
    pilot = {name: NOISES[node.law.noise](generator, PILOT) for name, node in scene.items()}
    nodes: dict[str, Node] = {}
    for name in names:
        causes = [cause for cause in nodes if generator.random() < 2 * mean_causes / (len(names) - 1)]
        causes += [cause for cause in scene if generator.random() < 0.2 * mean_causes]
        law = additive_law(generator, causes, generator.uniform(0.3, 0.9) if causes else 1.0)
        if messy and generator.random() < 0.2:
            law = replace(law, noise="heavy")
        offsets = {label: generator.normal(0, 0.6) for label in labels} if generator.random() < 0.3 else {}
        result = law.draw(generator, pilot, PILOT)
        node = in_any_units(generator, Node(law, float(result.mean()), float(result.std()), offsets))
        nodes[name] = _roughen(generator, node) if messy else node
        pilot[name] = nodes[name].settle(generator, result)
    count = drawn[2] if predicates is None else predicates
    shares = generator.uniform(0.45, 0.75) * generator.dirichlet(np.full(count, 8.0)) if count else np.zeros(0)
    relations = {f"p{index}": Predicate(relation_laws(generator, names), share) for index, share in enumerate(shares)}
    if messy:
        nodes["constant"] = Node(Law(spread=0.0), origin=7.0)
    chances = dict(zip(labels, generator.dirichlet(np.full(len(labels), 5.0)).tolist(), strict=True))
    return MechanicalWorld(nodes, scene, relations, chances, objects or (1, drawn[1]))


def additive_law(generator: np.random.Generator, causes: Sequence[str], spread: float) -> Law:
    """A linear term gets noise that is not normal, so that its direction is identifiable."""
    terms = [
        Term(
            cause,
            "linear" if generator.random() < 0.25 else one_of(generator, tuple(CURVES)[1:]),
            generator.choice([-1, 1]) * generator.uniform(0.4, 1.2),
            generator.uniform(-0.5, 0.5),
        )
        for cause in causes
    ]
    if len(causes) > 1 and generator.random() < 0.25:
        terms.append(Term(causes[0], "saturating", generator.uniform(0.3, 0.7), times=causes[1]))
    linear = any(term.curve == "linear" for term in terms)
    return Law(tuple(terms), one_of(generator, LIGHT_TAILED[linear:]), spread)


def relation_laws(generator: np.random.Generator, names: Sequence[str]) -> dict[str, Law]:
    """1 to 3 effects, each of the same attribute of the parent or of another, and at times of a second."""
    laws = {}
    for effect in generator.choice(names, generator.integers(1, 4), replace=False).tolist():
        causes = [effect if generator.random() < 0.4 else one_of(generator, names)]
        causes += [one_of(generator, names)] if generator.random() < 0.25 else []
        law = additive_law(generator, sorted(set(causes)), generator.uniform(0.08, 0.3))
        terms = tuple(replace(term, times=None, weight=term.weight / 1.2) for term in law.terms[: len(set(causes))])
        laws[effect] = replace(law, terms=terms, replaces=generator.random() < 0.3)
    return laws


def in_any_units(generator: np.random.Generator, node: Node) -> Node:
    unit = 10 ** generator.uniform(-3, 3)
    return replace(node, unit=unit, origin=unit * generator.normal(0, 10))


def _roughen(generator: np.random.Generator, node: Node) -> Node:
    kind = generator.random()
    if kind < 0.25:
        node = replace(node, categories=tuple(generator.permutation(_WORDS)[: generator.integers(2, 7)].tolist()))
    elif kind < 0.5:
        node = replace(node, step=generator.uniform(0.1, 0.5))
    return replace(node, missing=generator.uniform(0.02, 0.2)) if generator.random() < 0.3 else node


def one_of(generator: np.random.Generator, names: Sequence[str]) -> str:
    return names[int(generator.integers(len(names)))]
