"""`lcm retrain`: train on new data from the latest version, and publish the result unless it is worse.

Every step can be repeated, and only the swap of `latest.json` publishes, so a job may be killed at any moment.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import lcm
from lcm.errors import InputError
from lcm.model import Model
from lcm.training import Diverged
from pipelines import storage
from pipelines.data.prepared import prepare
from pipelines.retraining.decision import Decision
from pipelines.retraining.judging import FEWEST_SCENES, judge
from pipelines.retraining.lease import Lease, Locked, hold
from pipelines.retraining.regime import Selection, everything, select
from pipelines.retraining.registry import Entry, Registry, State
from pipelines.settings import Settings, override
from pipelines.shards.listing import Settled, Shard, fingerprint, list_shards, recognise, settled_shards, shards_of
from pipelines.train import train
from pipelines.training.folder import RunFolder
from pipelines.training.status import Status, Watch, unwatched


@dataclass(frozen=True)
class Outcome:
    status: Literal["published", "unchanged", "rejected", "locked"]
    detail: str
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        """The last line starts with the status."""
        return "\n".join([*self.notes, " ".join([self.status, *self.detail.splitlines()])])


class _TooFewScenes(InputError):
    """To compare two versions on. It is bad input, unless more scenes of a new regime are to be expected."""


def retrain(settings: Settings, data: str, out: str, watch: Watch | None = None) -> Outcome:
    registry = Registry(out)
    settled = settled_shards(data)
    if not (settled.shards or settled.waiting):
        list_shards(data)  # It says what is wrong.
    try:
        with hold(registry.lock, settings.retrain.lock_seconds) as lease:
            outcome = _retrain(settings, settled, registry, lease, watch or unwatched)
    except Locked as reason:
        return Outcome("locked", f"({reason})")
    waiting = [f"left for the next run, as it is not whole yet: {shard.url}" for shard in settled.waiting]
    return replace(outcome, notes=waiting + outcome.notes)


def _retrain(settings: Settings, settled: Settled, registry: Registry, lease: Lease, watch: Watch) -> Outcome:
    state = registry.read()
    settled = settled._replace(shards=recognise(settled.shards, registry.runs()))
    identity = fingerprint(settled.shards)
    lease.renew()
    if reason := _why_not(settings, settled, identity, registry, state):
        registry.tidy()
        return Outcome("unchanged", f"({reason})")
    previous = state.latest.version if state.latest else None
    current = lcm.load(registry.version(previous)) if previous else None
    settings = _in_mode_of(current, settings)
    if current is not None and previous is not None and settings.retrain.regimes:
        watch(Status("drift"))
        selection = select(current, registry.version(previous), settled.shards, settings.data, settings.run.device)
    else:
        selection = everything(settled.shards)
    regime, notes = selection.regime, [*selection.notes, *selection.regime.lines()]
    chosen = identity if len(selection.shards) == len(settled.shards) else fingerprint(selection.shards)
    lease.renew()
    if previous is not None and (reason := _why_not_yet(settings, selection, chosen, registry, previous)):
        registry.tidy()
        return Outcome("unchanged", f"({reason})", notes)
    # The same inputs give the same name, under which a killed job's training resumes.
    inputs = json.dumps([chosen, previous, settings.decisive()], sort_keys=True)
    version = f"{len(state.history) + 1:04}-{hashlib.sha256(inputs.encode()).hexdigest()[:8]}"
    registry.tidy(spare=version)

    def vigilant(status: Status) -> None:
        lease.check()
        watch(status)

    decision = Decision(version=version, previous=previous, fingerprint=identity, regime=regime)
    try:
        decision = _try_out(decision, current, settings, selection.shards, registry, vigilant)
    except InputError as error:
        lease.renew()  # Losing the lock may be the cause: the new holder takes the candidate over.
        if regime.changed and isinstance(error, _TooFewScenes):
            return Outcome("unchanged", f"(the new regime has {error}; {previous} stays)", notes)
        raise
    lease.renew()
    record = decision.model_dump_json(indent=1).encode()
    notes += [*map(str, decision.contests), *decision.changes.lines()]
    if decision.objection is not None:
        storage.write(registry.rejected(f"{identity}.json"), record)
        outcome = Outcome("rejected", f"{version} ({decision.objection}); {previous} stays", notes)
    else:
        storage.write(registry.candidate(version, "decision.json"), record)
        registry.stage(version)
        lease.renew()
        if not registry.publish(state, Entry(version=version, fingerprint=identity), settings.retrain.keep):
            raise Locked("latest.json was changed while this job trained; the next run starts from there")
        storage.remove(registry.rejected(f"{identity}.json"))
        outcome = Outcome("published", version, notes)
    registry.tidy()
    return outcome


def _why_not(settings: Settings, settled: Settled, identity: str, registry: Registry, state: State) -> str | None:
    if not settled.shards:
        return "no shard is whole yet"
    if state.latest is None or settings.retrain.force:
        return None
    if state.latest.current.fingerprint == identity:
        return f"{state.latest.version} was trained on this data"
    if undone := [entry.version for entry in state.history if entry.rolled_back and entry.fingerprint == identity]:
        return f"this data gave {undone[-1]}, which was rolled back"
    if storage.exists(rejection := registry.rejected(f"{identity}.json")):
        return f"this data was rejected: see {rejection}"
    listed = shards_of(registry.version(state.latest.version)) or ()
    if {shard.url for shard in listed} & {shard.url for shard in settled.waiting}:
        return f"a shard that {state.latest.version} was trained on is being written again"
    return None


def _why_not_yet(settings: Settings, selection: Selection, chosen: str, registry: Registry, latest: str) -> str | None:
    """`chosen` is the fingerprint of the selected shards."""
    if settings.retrain.force:
        return None
    if RunFolder(registry.version(latest)).record().fingerprint == chosen:
        return f"{latest} was trained on this regime's data"
    needed = min(settings.retrain.regime_scenes, selection.earlier_scenes)
    if selection.regime.changed and selection.scenes < needed:
        return f"the new regime has too few scenes: {selection.scenes:,} of {needed:,}; {latest} stays"
    return None


def _in_mode_of(current: Model | None, settings: Settings) -> Settings:
    if current is None:
        return settings
    mode = current.schema.supervision
    if settings.supervision not in ("auto", mode):
        raise InputError(
            f"supervision = {settings.supervision}, but this registry trains in mode {mode}; start another"
        )
    return override(settings, {"supervision": mode})


def _try_out(
    decision: Decision,
    current: Model | None,
    settings: Settings,
    shards: Sequence[Shard],
    registry: Registry,
    watch: Watch,
) -> Decision:
    watch(Status("read"))
    out = registry.candidate(decision.version)
    start = RunFolder(registry.version(decision.previous)).model_bytes() if decision.previous else None
    size = current.schema.image_size if current else None
    data = prepare(shards, settings.data, settings.supervision, image_size=size)
    if current is not None and (held_out := data.counts["publication"]) < FEWEST_SCENES:
        raise _TooFewScenes(
            f"too few scenes: {held_out} are held out to compare versions on, and {FEWEST_SCENES} are needed"
        )
    try:
        train(settings, data, out, start=start, watch=watch, group=storage.name(registry.url))
    except Diverged as error:
        if current is None:
            raise
        return decision.model_copy(update={"objection": f"its training diverged: {error}"})
    for shard in shards:
        if (now := storage.stat(shard.url)) is None or (now.size, now.stamp) != (shard.size, shard.stamp):
            raise InputError(f"{shard.url}: changed while the candidate was trained; nothing was published")
    if current is None:
        return decision
    watch(Status("compare"))
    return judge(decision, current, lcm.load(out), data.source(), settings.retrain)
