"""MLflow and Weights & Biases behind one interface, with their makers' telemetry off unless the user turns it on."""

import os
import re
import secrets
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class Heading:
    project: str
    name: str
    group: str
    """The sweep or registry that the run belongs to, or else the run's own name."""
    settings: Mapping[str, Any]


class Tracker(Protocol):
    id: str
    """Under which a later command goes on with the same entry."""

    def log(self, step: int, values: Mapping[str, float]) -> None: ...

    def attach(self, file: Path) -> None: ...

    def close(self, metrics: Mapping[str, float], failed: bool) -> None: ...


class Mlflow:
    """Through a client of its own, which leaves the calling program's active run alone."""

    def __init__(self, heading: Heading, id: str | None) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = client = MlflowClient()
        found = client.get_experiment_by_name(heading.project)
        experiment = found.experiment_id if found else client.create_experiment(heading.project)
        if id and client.search_runs([experiment], f"attributes.run_id = '{id}'"):
            self.id = id
            client.update_run(id, "RUNNING")
        else:
            self.id = client.create_run(experiment, tags={"group": heading.group}, run_name=heading.name).info.run_id
            client.log_batch(self.id, params=[Param(name, str(value)) for name, value in heading.settings.items()])

    def log(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [Metric(re.sub(r"[^\w./ -]", "_", name), value, now, step) for name, value in values.items()]
        self._client.log_batch(self.id, metrics)

    def attach(self, file: Path) -> None:
        self._client.log_artifact(self.id, str(file))

    def close(self, metrics: Mapping[str, float], failed: bool) -> None:
        self.log(0, metrics)
        self._client.set_terminated(self.id, "FAILED" if failed else "FINISHED")


class Wandb:
    """It is not let to collect the console, the command line, the code or facts about the machine."""

    def __init__(self, heading: Heading, id: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.id = id or secrets.token_hex(8)
        private = wandb.Settings(
            console="off",
            silent=True,
            save_code=False,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            project=heading.project,
            name=heading.name,
            group=heading.group,
            config=dict(heading.settings),
            id=self.id,
            resume="allow",
            reinit="create_new",
            settings=private,
        )

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log(dict(values), step=step, commit=True)

    def attach(self, file: Path) -> None:
        self._run.save(shutil.copy(file, self._run.dir), base_path=self._run.dir, policy="now")  # It only links.

    def close(self, metrics: Mapping[str, float], failed: bool) -> None:
        self._run.summary.update(dict(metrics))
        self._run.finish(exit_code=int(failed))
