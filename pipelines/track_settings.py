"""Where runs are tracked. Addresses and keys come from each tool's own variables, so that no file holds them."""

from pydantic import Field

from lcm.section import Section


class TrackSettings(Section):
    mlflow: bool = False
    """Log to MLflow, at MLFLOW_TRACKING_URI or else in ./mlflow.db. It needs the extra `mlflow`."""
    wandb: bool = False
    """Log to Weights & Biases, as WANDB_API_KEY and WANDB_MODE say. It needs the extra `wandb`."""
    project: str = Field("lcm", min_length=1)
    """MLflow's experiment, and W&B's project."""
