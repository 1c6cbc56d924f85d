"""Where the first worker leaves word for the driver. It imports little, so that its process starts at once."""

import time

import ray
from ray.actor import ActorHandle

from pipelines.ray_internals import abort
from pipelines.training.status import Status

POST_SECONDS = 1.0


@ray.remote(num_cpus=0)
class Noticeboard:
    def __init__(self) -> None:
        self._notices: list[Status] = []
        self._controller: ActorHandle | None = None

    def post(self, notice: Status) -> None:
        self._notices.append(notice)

    def take(self) -> list[Status]:
        notices, self._notices = self._notices, []
        return notices

    def register(self, controller: ActorHandle) -> None:
        self._controller = controller

    def stop_controller(self) -> None:
        if self._controller is not None:
            abort(self._controller)


class Poster:
    """Posts the first and last status of each task, and one a second in between, without waiting."""

    def __init__(self, board: ActorHandle) -> None:
        self._board = board
        self._task = ""
        self._posted_at = 0.0

    def __call__(self, status: Status) -> None:
        now = time.monotonic()
        if status.task != self._task or status.done == status.total > 0 or now - self._posted_at >= POST_SECONDS:
            self._board.post.remote(status)
            self._task, self._posted_at = status.task, now
