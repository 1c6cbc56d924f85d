"""Every use of a part of Ray that is not public, each with its reason. Nothing here imports Ray until it is called."""

from contextlib import nullcontext
from typing import Any
from unittest.mock import patch


def init_offline(folder: str, logs: bool, **options: Any) -> None:
    """`ray.init` on the loopback interface, with its files in `folder`.

    Even with the dashboard off, Ray starts its process, which probes the cloud metadata addresses. No flag prevents
    that. Neither it nor the autoscaler has any work on one machine, so they are not started.
    """
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node

    ray_constants.ENABLE_RAY_CLUSTER = False  # Its variable comes too late if the caller imported Ray first.
    with (
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),
        nullcontext() if logs else patch.object(Node, "start_log_monitor"),
    ):
        ray.init("local", include_dashboard=False, log_to_driver=logs, _temp_dir=folder, **options)


def hasten_data() -> None:
    """A pass of Ray Data runs one task at a time until it looks at its resources again: by default, a second later."""
    from ray.data._internal.execution.resource_manager import ResourceManager

    ResourceManager.GLOBAL_LIMITS_UPDATE_INTERVAL_S = 0.01  # type: ignore[assignment]


def train_errors() -> type[Exception]:
    """The base of what Ray Train says of a worker that died or stopped answering."""
    from ray.train.v2._internal.exceptions import RayTrainError

    return RayTrainError


def controller_callback(queue: Any) -> Any:
    """Puts a run's controller in `queue`. Ray Train's only public way to stop a run is to exit the program."""
    import ray
    from ray.train.v2._internal.execution.callback import ControllerCallback

    class Register(ControllerCallback):
        def after_controller_start(self, train_run_context: Any) -> None:
            queue.put(ray.get_runtime_context().current_actor)

    return Register()


def abort(controller: Any) -> None:
    controller.abort.remote()


def adapt_trainer(trainer: Any, run_id: str) -> None:
    """Name a trainer's run. Without a dashboard, drop the cleaner of placement groups, which needs one.

    A killed driver's request for resources stands for three minutes, unless one of the same `run_id` replaces it.
    """
    from ray._private.worker import get_dashboard_url
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

    object.__setattr__(trainer.train_run_context, "run_id", run_id)
    if not get_dashboard_url():
        kept = [each for each in trainer._create_default_callbacks() if type(each) is not PlacementGroupCleanerCallback]
        trainer._create_default_callbacks = lambda: kept
