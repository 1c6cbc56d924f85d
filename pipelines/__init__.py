"""Storage, shards, Ray Data, Ray Train, inference, retraining and reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipelines.scene_dataset import read_scenes

__all__ = ["read_scenes"]


def __getattr__(name: str) -> Any:
    """Importing this package must not import Ray."""
    if name != "read_scenes":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipelines.scene_dataset import read_scenes

    return read_scenes
