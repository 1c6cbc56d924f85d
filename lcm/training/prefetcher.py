"""The batches of a stage, with all that can be done to them before the step's weights are known."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from lcm.data.scenes import Scenes
from lcm.model import Model
from lcm.perception.sprites.preprocessing import View


@dataclass(frozen=True)
class Batch:
    scenes: Scenes  # on the model's device
    view: View | None  # of their images, if the model reads them
    waited: float  # seconds, for the data


class Feed:
    def __init__(self, batches: Iterator[Scenes], model: Model) -> None:
        self._batches, self._model = batches, model
        self._ready: list[Batch] = []

    def prepare(self) -> None:
        """Get the next batch ready now, when there is nothing else to do."""
        asked = time.perf_counter()
        scenes = next(self._batches).to(self._model.device)
        waited, vision = time.perf_counter() - asked, self._model.vision
        view = None if vision is None or scenes.images is None else vision.autoencoder.retina(scenes.images)
        self._ready.append(Batch(scenes, view, waited))

    def take(self) -> Batch:
        if not self._ready:
            self.prepare()
        return self._ready.pop(0)
