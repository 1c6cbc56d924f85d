"""`lcm sample` and `lcm edit`. Each gives the lines to print, and needs no Ray."""

import json
import re
import sys
from collections.abc import Iterator, Sequence

import lcm
from lcm.composing.composition import Composition
from lcm.composing.editing import Add, Change, Remove, Reparent, Set
from lcm.errors import InputError
from lcm.inference import batch_size
from lcm.model import Model
from pipelines import storage
from pipelines.scene_files import read_scene, to_files, to_records

MOST_SCENES = 1_000_000
_FORMS = {
    "set": r"(?:(\d+)\.)?(.+?)=(.*)",
    "remove": r"(\d+)",
    "add": r"(.*)",
    "reparent": r"(\d+)(?:\s+(\S+)\s+(\d+))?",
}
_EXAMPLES = {"set": "0.size=0.1, or light=0.5 for the scene", "remove": "1", "reparent": "'1 on 0', or 1 to free it"}


def sample(
    run: str,
    scenes: int = 8,
    *,
    labels: str | None = None,
    order: str | None = None,
    seed: int = 0,
    out: str | None = None,
) -> Iterator[str]:
    """Draw scenes: into files under `out`, or else as a line of JSON each. `labels` are separated by commas."""
    if not 1 <= scenes <= MOST_SCENES:
        raise InputError(f"--scenes must be between 1 and {MOST_SCENES:,}, not {scenes}")
    model = _open(run, out)
    wanted, size = None if labels is None else [label.strip() for label in labels.split(",")], batch_size(model.schema)
    for first in range(0, scenes, size):
        count = min(size, scenes - first)
        drawn = model.sample(count, labels=wanted, order=order, seed=(seed + 1_000_003 * first) % 2**32)
        yield from _emit(model, drawn, [f"{first + index:06}" for index in range(count)], out)
    if out:
        yield f"Wrote {scenes:,} scenes to {storage.absolute(out)}"
    yield from _no_picture(model, out)


def edit(
    run: str, scene: str, changes: Sequence[tuple[str, str]], *, propagate: bool = True, out: str | None = None
) -> Iterator[str]:
    """Apply `changes`, each a flag's name and its text, to the scene in an image or a JSON file.

    Under `out` the scene is written as the model reads it (`before`) and as changed (`after`). Without `out`, the
    latter is a line of JSON. With no change, that shows how the objects are numbered.
    """
    parsed = [parse_change(*change) for change in changes]
    model = _open(run, out)
    given = read_scene(scene, model)
    yield from _emit(model, model.edit(given, *parsed, propagate=propagate), ["after"], out)
    if out:
        yield from _emit(model, model.edit(given), ["before"], out)
        yield f"Wrote the scene before and after the edit to {storage.absolute(out)}"
    yield from _no_picture(model, out)


def parse_change(flag: str, text: str) -> Change:
    if not (match := re.fullmatch(_FORMS[flag], text.strip(), re.DOTALL)):
        raise InputError(f"--{flag} {text}: write it like {_EXAMPLES[flag]}")
    if flag == "set":
        return Set(int(match[1]) if match[1] else None, match[2].strip(), match[3].strip())
    if flag == "reparent":
        return Reparent(int(match[1]), match[2], int(match[3]) if match[3] else None)
    return Remove(int(match[1])) if flag == "remove" else Add(match[1] or None)


def _open(run: str, out: str | None) -> Model:
    storage.probe(run)
    if out:
        storage.probe(out)
        if storage.stat(out) or storage.children(out):
            raise InputError(f"{out} is not an empty folder; choose another --out")
    return lcm.load(run)


def _no_picture(model: Model, out: str | None) -> Iterator[str]:
    """Without `out`, standard output holds JSON alone."""
    if model.schema.supervision == "regions":
        note = "There is no picture: a model of boxes or masks gives attributes and relations, and cannot draw."
        if out:
            yield note
        else:
            print(note, file=sys.stderr)


def _emit(model: Model, composition: Composition, keys: Sequence[str], out: str | None) -> Iterator[str]:
    for index, record in enumerate(to_records(model, composition.objects, composition.triples)):
        if out:
            for ending, data in to_files(record, composition, index):
                storage.write(storage.join(out, f"{keys[index]}.{ending}"), data)
        else:
            yield json.dumps(record)
