"""What the worlds with images share: a forest of objects, additive mechanisms, and exact counterfactuals."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcm.graph import Graph
from lcm.worlds.world import Drawn

Values = Mapping[str, float]
Picture = tuple[NDArray[np.uint8], NDArray[np.uint8]]  # image and mask
RESTS, LEANS = "rests_on", "leans_on"


@dataclass(frozen=True)
class Role:
    """An object's place in the forest. A parent comes before its children."""

    label: str
    parent: int | None = None
    predicate: str | None = None


class StagedWorld(ABC):
    """attribute = `own_shift` + `parent_shift` + `noise`, and the image is a function of labels and attributes alone.

    Nothing is rejected or clipped, so `graph` states every dependence. `graph.attributes` is in causal order.
    """

    graph: Graph
    splits: tuple[str, ...] = ("train",)

    @abstractmethod
    def cast(self, generator: np.random.Generator, split: str) -> list[Role]: ...

    @abstractmethod
    def noise(self, generator: np.random.Generator, name: str, predicate: str | None) -> float: ...

    @abstractmethod
    def own_shift(self, name: str, own: Values, scene: Values) -> float: ...

    @abstractmethod
    def parent_shift(self, name: str, predicate: str, parent: Values) -> float: ...

    @abstractmethod
    def render(self, labels: Sequence[str], objects: Sequence[Values], scene: Values) -> Picture: ...

    def sample(self, generator: np.random.Generator, split: str) -> dict[str, Any]:
        """The truth of one scene, with its objects in random order."""
        roles = self.cast(generator, split)
        scene = {name: self.noise(generator, name, None) for name in self.graph.scene_attributes}
        objects: list[dict[str, float]] = []
        for role in roles:
            own: dict[str, float] = {}
            parent = {} if role.parent is None else objects[role.parent]
            for name in self.graph.attributes:
                shift = self._shift(name, own, scene, role.predicate, parent)
                own[name] = shift + self.noise(generator, name, role.predicate)
            objects.append(own)
        order = generator.permutation(len(roles)).tolist()
        return {
            "objects": [{"label": roles[old].label, "attributes": objects[old]} for old in order],
            "scene": scene,
            "relations": [
                {"subject": new, "predicate": roles[old].predicate, "object": order.index(parent_index)}
                for new, old in enumerate(order)
                if (parent_index := roles[old].parent) is not None
            ],
        }

    def draw(self, generator: np.random.Generator, split: str) -> Drawn:
        return self.picture(self.sample(generator, split))

    def picture(self, truth: dict[str, Any]) -> Drawn:
        labels = [entry["label"] for entry in truth["objects"]]
        return Drawn(truth, *self.render(labels, [entry["attributes"] for entry in truth["objects"]], truth["scene"]))

    def counterfactual(self, truth: dict[str, Any], index: int, attribute: str, value: float) -> Drawn:
        """The same scene, with the same noise, had `attribute` of object `index` been `value`."""
        scene, old = truth["scene"], [entry["attributes"] for entry in truth["objects"]]
        links = {link["subject"]: (link["predicate"], link["object"]) for link in truth["relations"]}

        def solve(subject: int) -> dict[str, float]:
            predicate, parent = links.get(subject, (None, None))
            was, now = ({}, {}) if parent is None else (old[parent], solve(parent))
            own: dict[str, float] = {}
            for name in self.graph.attributes:
                before = self._shift(name, old[subject], scene, predicate, was)
                change = self._shift(name, own, scene, predicate, now) - before
                own[name] = value if (subject, name) == (index, attribute) else old[subject][name] + change
            return own

        objects = [{**entry, "attributes": solve(subject)} for subject, entry in enumerate(truth["objects"])]
        return self.picture({**truth, "objects": objects})

    def _shift(self, name: str, own: Values, scene: Values, predicate: str | None, parent: Values) -> float:
        inherited = 0.0 if predicate is None else self.parent_shift(name, predicate, parent)
        return self.own_shift(name, own, scene) + inherited
