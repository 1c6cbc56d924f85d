"""Worlds without images, given by their equations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcm.graph import Confounded, Edge, Graph
from lcm.worlds.world import Drawn

Numbers = NDArray[np.float64]
Values = Mapping[str, Any]  # numbers, or arrays of them

CURVES: dict[str, Callable[[Numbers], Numbers]] = {
    "linear": lambda x: x,
    "saturating": lambda x: 1.3 * np.tanh(1.5 * x),
    "hinge": lambda x: 1.4 * np.logaddexp(0, 3 * x) / 3,
    "wave": lambda x: 1.4 * np.sin(1.8 * x),
    "valley": lambda x: 2.4 * np.sqrt(0.5 + x * x) - 2.7,
    "bump": lambda x: 2.8 * np.exp(-x * x) - 1.6,
}

LINKS: dict[str, Callable[[np.random.Generator, Any], Any]] = {
    "floor": lambda _, x: np.maximum(x, 0),
    "count": lambda generator, x: generator.poisson(np.exp(np.minimum(1 + 0.7 * x, 6))),
    "growth": lambda _, x: np.exp(0.6 * np.minimum(x, 5)),
}

NOISES: dict[str, Callable[[np.random.Generator, int | None], Any]] = {  # all of variance 1 but the last
    "normal": lambda generator, size: generator.normal(size=size),
    "uniform": lambda generator, size: generator.uniform(-(3**0.5), 3**0.5, size),
    "laplace": lambda generator, size: generator.laplace(0, 0.5**0.5, size),
    "gumbel": lambda generator, size: generator.gumbel(-0.45, 0.78, size),
    "exponential": lambda generator, size: generator.exponential(size=size) - 1,
    "heavy": lambda generator, size: 0.6 * generator.standard_t(2.5, size),
}


@dataclass(frozen=True)
class Term:
    """weight · curve(cause − shift), `times` a second cause and a `third`, and `over` a positive function of one."""

    cause: str
    curve: str = "linear"
    weight: float = 1.0
    shift: float = 0.0
    times: str | None = None
    third: str | None = None
    over: str | None = None

    def __call__(self, values: Values) -> Any:
        value = self.weight * CURVES[self.curve](values[self.cause] - self.shift)
        for factor in filter(None, (self.times, self.third)):
            value = value * values[factor]
        return value / (0.3 + np.logaddexp(0, 1.5 * values[self.over])) if self.over else value

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.cause, self.times, self.third, self.over)))


@dataclass(frozen=True)
class Law:
    """The sum of the terms, plus noise. A predicate's terms read the parent; with `replaces`, the usual ones lapse."""

    terms: tuple[Term, ...] = ()
    noise: str = "normal"
    spread: float = 1.0
    replaces: bool = False
    log_scale: tuple[Term, ...] = ()  # the noise is multiplied by the exponential of their sum

    def draw_noise(self, generator: np.random.Generator, values: Values, size: int | None = None) -> Any:
        scale = self.spread * np.exp(sum(term(values) for term in self.log_scale))
        return scale * NOISES[self.noise](generator, size)

    def draw(self, generator: np.random.Generator, values: Values, size: int | None = None) -> Any:
        return sum(term(values) for term in self.terms) + self.draw_noise(generator, values, size)


@dataclass(frozen=True)
class Node:
    """An attribute. Its law's result is standardised by `centre` and `scale` before other laws read it."""

    law: Law
    centre: float = 0.0
    scale: float = 1.0
    offsets: Mapping[str, float] = field(default_factory=dict)  # by label
    step: float = 0.0  # it is rounded to multiples of this, and recorded as the multiple
    categories: tuple[str, ...] = ()  # it is the word whose place in −1.5 … 1.5 is nearest
    unit: float = 1.0
    origin: float = 0.0
    missing: float = 0.0
    link: str | None = None  # of `LINKS`: it is applied to the law's result, and what it gives is recorded
    hidden: bool = False  # it is not recorded

    def settle(self, generator: np.random.Generator, result: Any) -> Any:
        value = ((LINKS[self.link](generator, result) if self.link else result) - self.centre) / self.scale
        if self.categories:
            gap = 3 / (len(self.categories) - 1)
            place = (np.clip(value, -1.5, 1.5) + 1.5) / gap
            return np.round(place) * gap - 1.5
        return np.round(value / self.step) * self.step if self.step else value

    def record(self, value: float) -> float | int | str:
        if self.categories:
            return self.categories[round((value + 1.5) / 3 * (len(self.categories) - 1))]
        if self.link:
            return round(float(self.centre + self.scale * value), 9)
        return round(value / self.step) if self.step else float(self.origin + self.unit * value)


@dataclass(frozen=True)
class Predicate:
    laws: Mapping[str, Law]  # by the subject's attribute
    share: float  # the chance that an object, other than a scene's first, is its subject
    forest: int = 0  # an object has at most one parent in each forest


@dataclass(frozen=True)
class MechanicalWorld:
    """Objects come one by one, and each may take any earlier one as its parent. `nodes` are in causal order."""

    nodes: Mapping[str, Node]
    scene: Mapping[str, Node]
    predicates: Mapping[str, Predicate]
    labels: Mapping[str, float]
    objects: tuple[int, int]
    splits: tuple[str, ...] = ("train",)

    @property
    def graph(self) -> Graph:
        everything = {**self.scene, **self.nodes}
        edges = [
            Edge(cause=cause, effect=name, scope="scene" if cause in self.scene else "object")
            for name, node in everything.items()
            for cause in _causes(node.law)
            if not everything[cause].hidden
        ]
        confounded = [
            Confounded(
                attributes=sorted(name for name, node in self.nodes.items() if cause in _causes(node.law)),
                level="scene" if cause in self.scene else "object",
            )
            for cause, each in everything.items()
            if each.hidden
        ]
        edges += [
            Edge(cause=cause, effect=effect, scope="relation", predicate=name)
            for name, predicate in self.predicates.items()
            for effect, law in predicate.laws.items()
            for cause in _causes(law)
        ]
        return Graph(
            attributes=_recorded(self.nodes),
            scene_attributes=_recorded(self.scene),
            predicates=[*self.predicates],
            edges=edges,
            confounded=confounded,
        )

    def mean(self, name: str, own: Values, relation: Law | None = None, parent: Values | None = None) -> Any:
        """The law's result without its noise and its label's offset. `own` holds the scene's attributes too."""
        usual = 0.0 if relation and relation.replaces else sum(term(own) for term in self.nodes[name].law.terms)
        return usual + (sum(term(parent) for term in relation.terms) if relation and parent else 0.0)

    def draw(self, generator: np.random.Generator, split: str) -> Drawn:
        scene: dict[str, float] = {}
        for name, node in self.scene.items():
            scene[name] = node.settle(generator, node.law.draw(generator, scene))
        count = int(generator.integers(self.objects[0], self.objects[1] + 1))
        labels = [_pick(generator, list(self.labels.items())) for _ in range(count)]
        objects: list[dict[str, float]] = []
        relations = []
        for subject, label in enumerate(labels):
            acting: dict[str, tuple[Law, Values]] = {}
            for forest in sorted({each.forest for each in self.predicates.values()}) if subject else ():
                shares = [(name, each.share) for name, each in self.predicates.items() if each.forest == forest]
                if predicate := _pick(generator, shares):
                    parent = int(generator.integers(subject))
                    relations.append((subject, predicate, parent))
                    acting |= {name: (law, objects[parent]) for name, law in self.predicates[predicate].laws.items()}
            own = dict(scene)
            for name, node in self.nodes.items():
                law = acting[name][0] if name in acting else node.law
                noise = law.draw_noise(generator, own) + node.offsets.get(label or "", 0.0)
                own[name] = node.settle(generator, self.mean(name, own, *acting.get(name, ())) + noise)
            objects.append(own)
        order = generator.permutation(count).tolist()
        truth = {
            "objects": [{"label": labels[i], "attributes": _record(generator, self.nodes, objects[i])} for i in order],
            "scene": _record(generator, self.scene, scene),
            "relations": [
                {"subject": order.index(s), "predicate": p, "object": order.index(o)} for s, p, o in relations
            ],
        }
        return Drawn(truth)


def _causes(law: Law) -> list[str]:
    return sorted({cause for term in (*law.terms, *law.log_scale) for cause in term.causes})


def _recorded(nodes: Mapping[str, Node]) -> list[str]:
    return sorted(name for name, node in nodes.items() if not node.hidden)


def _pick(generator: np.random.Generator, chances: Sequence[tuple[str, float]]) -> str | None:
    """One of the names, or None with the chance that they leave over."""
    rest = generator.random()
    return next((name for name, chance in chances if (rest := rest - chance) < 1e-12), None)


def _record(generator: np.random.Generator, nodes: Mapping[str, Node], values: Values) -> dict[str, Any]:
    kept = (name for name in _recorded(nodes) if not nodes[name].missing or generator.random() >= nodes[name].missing)
    return {name: nodes[name].record(values[name]) for name in kept}
