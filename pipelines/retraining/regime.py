"""The shards that a candidate learns from: those of the regime in which the data ends."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from pydantic import ValidationError

from lcm.data.cleaning.outliers import fit_fences
from lcm.data.scenes import Scenes
from lcm.data.schema import FEWEST_SCENES
from lcm.data.splits import PARTS
from lcm.data.subsample import first_scenes
from lcm.distributed import SingleProcess
from lcm.drift.change_points import last_regime
from lcm.errors import InputError
from lcm.model import Model
from pipelines import storage
from pipelines.applying import apply_models
from pipelines.data.mapping import Batch
from pipelines.data.settings import DataSettings
from pipelines.retraining.decision import Decision, Regime
from pipelines.run_settings import Device
from pipelines.shards.listing import Shard, fingerprint, shards_of

OBJECTS = 10_000
"""Objects that are sampled from the new shards, and from the others. They give a score's mean to a tenth of the least
change that counts."""


@dataclass(frozen=True)
class Selection:
    regime: Regime
    shards: tuple[Shard, ...]
    notes: list[str] = field(default_factory=list)
    scenes: int = 0
    """Of a regime that begins now."""
    earlier_scenes: int = 0
    """Of the shards that it replaces."""


def everything(shards: Sequence[Shard]) -> Selection:
    return Selection(Regime(founding=[fingerprint([shard]) for shard in shards]), tuple(shards))


def select(
    current: Model, run: str, shards: Sequence[Shard], settings: DataSettings, device: Device = "auto"
) -> Selection:
    """Go on from the regime of `current`, which is stored at `run`.

    The shards that founded it are one batch. Each later one is a batch of its own, in the order in which jobs first saw
    them and then by name, so that a change too small to show in one job's shards is found when they add up.
    """
    digests = {shard: fingerprint([shard]) for shard in shards}
    regime = _remembered(run, digests)
    arrival = {digest: at for at, digest in enumerate([*regime.founding, *regime.later])}
    left_out, founders = set(regime.left_out), set(regime.founding)
    if not (usable := [shard for shard in shards if digests[shard] not in left_out]):
        return everything(shards)
    usable.sort(key=lambda shard: arrival.get(digests[shard], len(arrival)))
    new = [shard for shard in usable if digests[shard] not in arrival]
    founding = [shard for shard in usable if digests[shard] in founders]
    batches = [founding] * bool(founding) + [[shard] for shard in usable[len(founding) :]]

    kept, changed, notes, counts = usable, list[str](), [], Counter[str]()
    if new and len(batches) > 1 and not current.graph.withheld:
        try:
            samples, counts = _sample(current, [usable[: -len(new)], new], settings, device)
        except InputError as error:  # If the candidate cannot read them either, that stops the job.
            notes.append(f"not tested for a new regime: {error}")
        else:
            kept, changed = _last_regime(current, batches, samples)
    chosen = set(kept)
    dropped = [shard for shard in usable if shard not in chosen]
    if changed:
        regime = Regime(began=kept[0].url, founding=[digests[shard] for shard in kept], left_out=regime.left_out)
    else:
        notes += [f"left out, as its mechanisms differ from those before and after: {shard.url}" for shard in dropped]
    founders = set(regime.founding)
    later = [digests[shard] for shard in kept if digests[shard] not in founders]
    regime = regime.model_copy(
        update={"changed": changed, "later": later, "left_out": regime.left_out + [digests[each] for each in dropped]}
    )
    scenes, earlier = (sum(counts[shard.url] for shard in part) for part in (kept, dropped))
    return Selection(regime, tuple(shard for shard in shards if shard in chosen), notes, scenes, earlier)


def _remembered(run: str, digests: Mapping[Shard, str]) -> Regime:
    """A run that records no regime founds one, with the shards that it was trained on."""
    if stored := storage.read_optional(url := storage.join(run, "decision.json")):
        try:
            regime = Decision.model_validate_json(stored).regime
        except ValidationError as error:
            raise InputError(f"{url} cannot be read: {error.errors()[0]['msg']}") from None
        if regime is not None:
            return regime
    trained = {(shard.url, shard.size) for shard in shards_of(run) or ()}
    return Regime(founding=[digest for shard, digest in digests.items() if (shard.url, shard.size) in trained])


def _last_regime(
    model: Model, batches: list[list[Shard]], samples: Mapping[str, Scenes]
) -> tuple[list[Shard], list[str]]:
    """Shards with no scenes stay with the regime."""
    filled = [batch for batch in batches if any(shard.url in samples for shard in batch)]
    joined = [Scenes.concatenate([samples[shard.url] for shard in batch if shard.url in samples]) for batch in filled]
    found = last_regime(model, joined)
    empty = [shard for batch in batches if batch not in filled for shard in batch]
    return [shard for at in found.batches for shard in filled[at]] + empty, found.changed


def _sample(
    model: Model, sets: Sequence[Sequence[Shard]], settings: DataSettings, device: Device
) -> tuple[dict[str, Scenes], Counter[str]]:
    """By each shard's URL: objects of some of its scenes, in their order and without outliers; and its scenes."""
    quotas = {shard.url: OBJECTS // len(shards) + 1 for shards in sets for shard in shards}
    task = partial(_sample_piece, quotas, {shard.url for shard in sets[0]})
    pieces, counts = defaultdict[str, list[Scenes]](list), Counter[str]()
    every = [shard for shards in sets for shard in shards]
    for result in apply_models(task, [model], every, settings, device=device).results:
        if result is not None:
            url, scenes, objects = result
            pieces[url].append(objects)
            counts[url] += scenes
    samples = {}
    for url, parts in pieces.items():
        objects = _first(parts, quotas[url])
        objects = objects[torch.from_numpy(objects.places.position.argsort())]
        samples[url] = fit_fences(objects, model.found)(objects) if len(objects) >= FEWEST_SCENES else objects
    return samples, counts


@torch.no_grad()
def _sample_piece(
    quotas: Mapping[str, int], seen: set[str], models: list[Model], name: str, batches: Iterator[Batch]
) -> tuple[str, int, Scenes] | None:
    """Only scenes that enter the running sample are encoded. An encoder reads its own training images too well."""
    (model,), url, count = models, "", 0
    sample: list[Scenes] = []
    encoded = []
    for batch in batches:
        url, count, scenes = batch.shard, count + len(batch.scenes), batch.scenes
        if model.encoder.trainable and url in seen:
            scenes = scenes[torch.from_numpy(model.schema.split.parts(scenes.places) != PARTS.index("train"))]
        sample = [_first([*sample, scenes.objects], quotas[url])]
        if len(scenes := scenes[torch.isin(scenes.identity, sample[0].identity)]):
            encoded.append(model.encode(scenes.to(model.device)).observed.to("cpu"))
    return (url, count, _first(encoded, quotas[url])) if encoded else None


def _first(parts: Sequence[Scenes], objects: int) -> Scenes:
    return first_scenes(Scenes.concatenate(parts), SingleProcess(), objects)
