"""The `data` section of the settings. Importing this module imports neither torch nor Ray."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pipelines.shards.limits import Limits


class DataSettings(Limits):
    image_size: int = Field(64, ge=16, le=1024)
    """Pixels on the long side of the images that the model sees. The short side follows the data's aspect."""
    keep: tuple[str, ...] = ()
    """Names in the scenes' JSON that are attributes although they look like ids or remarks."""
    skip_bad: NonNegativeInt = 0
    """Bad scenes that may be left out, each of them recorded. One more stops the job."""
    memory_gb: NonNegativeFloat | None = None
    """Decoded data up to this size stays in the object store, and larger data streams. Unset: half a node's store."""
    shuffle_mb: PositiveFloat = 128
    """Decoded scenes that each worker shuffles together when the data streams."""
    readers: PositiveInt = 2
    """Tasks that decode for each worker when the data streams."""
