"""The batches of a stage, with all that can be done to them before the step's weights are known."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lcm.data.scenes import Scenes
from lcm.devices import upload
from lcm.model import Model
from lcm.serialization import map_tensors


@dataclass(frozen=True)
class Batch:
    scenes: Scenes  # on the model's device
    preprocessed: Any  # by the encoder, if the scenes have images
    waited: float  # seconds, for the data


class Prefetcher:
    def __init__(self, batches: Iterator[Scenes], model: Model) -> None:
        self._batches, self._model = batches, model
        self._ready: list[Batch] = []
        self.waited = 0.0  # seconds, for the data of the batch that was last taken

    def prepare(self) -> None:
        """Get the next batch ready now, when there is nothing else to do."""
        asked = time.perf_counter()
        scenes = map_tensors(next(self._batches), lambda column: upload(column, self._model.device))
        waited = time.perf_counter() - asked
        preprocessed = None if scenes.images is None else self._model.encoder.preprocess(scenes)
        self._ready.append(Batch(scenes, preprocessed, waited))

    def take(self) -> Batch:
        if not self._ready:
            self.prepare()
        self.waited = self._ready[0].waited
        return self._ready.pop(0)
