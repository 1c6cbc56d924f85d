"""Settings of `lcm retrain`."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lcm.section import Section


class RetrainSettings(Section):
    confidence: float = Field(0.975, gt=0.5, lt=1)
    """How sure the held-out scenes must make it that a candidate is worse, for it to be rejected."""
    tolerance: NonNegativeFloat = 0.02
    """How much worse a candidate may be by the noise of training: nats per object, or a share of the image error."""
    regimes: bool = True
    """Test new shards for changed mechanisms, and learn from the last regime alone. If false, all shards are pooled."""
    regime_scenes: PositiveInt = 500
    """Scenes that a new regime needs before it is trained on; or as many as the regime before it, if that is fewer."""
    keep: PositiveInt | None = None
    """Published versions to keep, newest first; all by default. The latest is never removed."""
    lock_seconds: PositiveFloat = 120
    """Seconds without a sign of life after which a job's lock expires."""
    force: bool = False
    """Train even on data that is unchanged, that was rejected or rolled back, or on a new regime of few scenes."""
