"""A run's folder, and the rules that keep it from being overwritten or resumed as something that it is not.

`run.json` is written first, and says `finished` last. Every file appears whole or not at all.
"""

import functools
import hashlib
import json
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from lcm.checksums import reading, verify
from lcm.errors import InputError
from lcm.graph import Graph
from lcm.runs import MODEL, RunRecord
from pipelines import storage
from pipelines.config_files import apply_file
from pipelines.settings import Settings, differences, to_yaml
from pipelines.shards.listing import Shard, fingerprint, recognise, shards_of

if TYPE_CHECKING:
    from lcm.model import Model
    from pipelines.data.prepared import Prepared

DATA_FOLDER = "data"
"""The one name in a run's folder that is never written by training. The demo keeps its scenes there."""

_MOST_DIFFERENCES = 8
_fingerprint = functools.lru_cache(maxsize=4)(fingerprint)  # It reads every local shard.


class RunFolder:
    def __init__(self, url: str) -> None:
        self.url = storage.absolute(url)

    def path(self, *names: str) -> str:
        return storage.join(self.url, *names)

    @property
    def finished(self) -> bool:
        return storage.exists(self.path("run.json")) and self.record().status == "finished"

    @property
    def trained(self) -> bool:
        return storage.exists(self.path(MODEL))

    def record(self) -> RunRecord:
        try:
            return RunRecord.model_validate_json(storage.read(self.path("run.json")))
        except ValidationError:
            raise InputError(f"{self.path('run.json')}: not the record of a run of this version of lcm") from None

    def settings(self) -> Settings:
        return apply_file(Settings(), self.path("config.yaml"))

    def model(self) -> "Model":
        from lcm.model import Model  # It imports torch.

        data = storage.read(self.path(MODEL))
        with reading(self.path(MODEL)):
            return Model.from_bytes(data)

    def model_bytes(self) -> bytes:
        """As they are stored. Digests are taken of these, since a model that is written anew may change its format."""
        data = storage.read(self.path(MODEL))
        with reading(self.path(MODEL)):
            verify(data)
        return data

    def graph(self) -> Graph:
        return Graph.model_validate_json(storage.read(self.path("graph.json")))

    def write_graph(self, graph: Graph) -> None:
        storage.write(self.path("graph.json"), graph.model_dump_json(indent=1).encode())

    def curves(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (storage.read_optional(self.path("metrics.jsonl")) or b"").splitlines()]

    def checkpoints(self) -> list[int]:
        """The steps that have a checkpoint, in order."""
        stems = [name.removesuffix(".safetensors") for name in storage.children(self.path("checkpoints"))]
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def checkpoint(self, step: int) -> str:
        return self.path("checkpoints", f"{step:09}.safetensors")

    def check(
        self, settings: Settings, shards: Sequence[Shard] | None = None, origin: str | None = None
    ) -> RunRecord | None:
        """The record of the run that these settings and shards would go on with, or None if they would start one.

        Raises if the folder holds anything else. This writes nothing, and needs no Ray.
        """
        if storage.stat(self.url):
            raise InputError(f"{self.url}: is a file, and a run is a folder")
        names = [name for name in storage.children(self.url) if not name.startswith(".") and name != DATA_FOLDER]
        if "run.json" not in names:
            if names:
                raise InputError(
                    f"{self.url}: is not empty and is not a run (it holds {names[0]}); choose another --out"
                )
            return None
        record = self.record()
        if record.status == "training" and not self.trained and not self.checkpoints():
            return None  # Nothing was learnt, so there is nothing to protect.
        changes = differences(record.settings, settings.decisive())
        if shards is not None and record.fingerprint != _fingerprint(recognise(shards, [self.url])):
            changes += self._changed_shards(shards)
        if record.origin != origin:
            changes.append("it started from another model")
        if changes:
            more = len(changes) - _MOST_DIFFERENCES
            lines = changes[:_MOST_DIFFERENCES] + [f"and {more} more"] * (more > 0)
            state = "a finished" if record.status == "finished" else "an unfinished"
            raise InputError(
                f"{self.url}: holds {state} run with other settings or data; choose another --out\n  "
                + "\n  ".join(lines)
            )
        if not self.trained:  # A model that was deleted is written again.
            return record.model_copy(update={"status": "training", "reached": None})
        self.model_bytes()
        return record

    def claim(self, settings: Settings, data: "Prepared", origin: str | None = None) -> RunRecord:
        """Start the run, or take it over. A finished run is left as it is."""
        shards = recognise(data.shards, [self.url])
        earlier = self.check(settings, shards, origin)
        if earlier and earlier.status == "finished":
            return earlier
        record = earlier or RunRecord(
            owner="",
            settings=settings.decisive(),
            fingerprint=_fingerprint(shards),
            origin=origin,
            supervision=data.schema.supervision,
            scenes={str(part): count for part, count in data.counts.items()},
            skipped=len(data.skipped),
        )
        record.owner = secrets.token_hex(8)
        self._write(record)
        storage.write(self.path("config.yaml"), to_yaml(settings).encode())
        self._write_list("shards", shards)
        if data.skipped:
            self._write_list("skipped", data.skipped)
        return record

    def held_by(self, owner: str) -> RunRecord:
        record = self.record()
        if record.owner != owner:
            raise InputError(f"{self.url}: another command has taken this run over")
        return record

    def update(self, owner: str, **fields: Any) -> RunRecord:
        record = self.held_by(owner).model_copy(update=fields)
        self._write(record)
        return record

    def finish(self, owner: str | None = None) -> RunRecord:
        return self.update(owner or self.record().owner, status="finished")

    def _write(self, record: RunRecord) -> None:
        storage.write(self.path("run.json"), record.model_dump_json(indent=1).encode())

    def _write_list(self, name: str, items: Sequence[BaseModel]) -> None:
        content = {"format": 1, name: [item.model_dump(mode="json") for item in items]}
        storage.write(self.path(f"{name}.json"), json.dumps(content, indent=1).encode())

    def _changed_shards(self, shards: Sequence[Shard]) -> list[str]:
        if (listed := shards_of(self.url)) is None:
            return ["it was saved from Python"]
        before = {(storage.name(shard.url), shard.size) for shard in listed}
        after = {(storage.name(shard.url), shard.size) for shard in shards}
        old, new = {name for name, _ in before - after}, {name for name, _ in after - before}
        changes = [
            f"shard {name} {'has changed' if name in old & new else 'is gone' if name in old else 'is new'}"
            for name in sorted(old | new)
        ]
        return changes or ["the shards have the same names and sizes, but other contents"]


def digest(*models: bytes | None) -> str | None:
    """The `origin` of a run that starts from these models."""
    if not any(models):
        return None
    return "-".join(hashlib.sha256(model or b"").hexdigest()[:16] for model in models)
