"""`lcm import`: a data set in one of the formats that users bring, as shards."""

from typing import Any

from lcm.data.frames.options import TableOptions
from lcm.errors import InputError
from pipelines import storage
from pipelines.importers import clevr, coco, folder, table, tfrecord, voc, yolo
from pipelines.importers.options import Options
from pipelines.shards.listing import fingerprint
from pipelines.shards.manifest import EDITION
from pipelines.shards.publish import Progress, Written, publish

_REGIONS = ("split", "frame")
_FORMATS = {
    "clevr": (clevr.convert, ("label", "images")),
    "coco": (coco.convert, (*_REGIONS, "label", "images", "masks", "crowds")),
    "tfrecord": (tfrecord.convert, ("label",)),
    "table": (table.convert, tuple(TableOptions.model_fields)),
    "folder": (
        folder.convert,
        (*_REGIONS, "label", "masks", "boxes", "drop", "missing", "decimal", "dates", "encoding"),
    ),
    "voc": (voc.convert, (*_REGIONS, "label", "images")),
    "yolo": (yolo.convert, (*_REGIONS, "images")),
}
_EDITION = 2
"""Rises whenever some source gives other shards than it did."""


def import_data(
    format: str, source: str, out: str, *, annotate: float = 1.0, progress: Progress | None = None, **flags: Any
) -> Written:
    """Write the source's scenes to `out`. `flags` are the fields of `Options`. The same input gives the same bytes."""
    if format not in _FORMATS:
        raise InputError(f"{format!r} is not one of the formats {', '.join(_FORMATS)}")
    convert, understood = _FORMATS[format]
    options = Options.of(flags)
    given = options.model_dump(mode="json", exclude_defaults=True)
    if unheeded := given.keys() - understood:
        raise InputError(f"--{min(unheeded)} has no meaning for the format {format}")
    storage.probe(out)
    conversion = convert(storage.absolute(source), options)
    for place in ("images", "masks"):  # Where the files lie does not matter, and their contents are in the fingerprint.
        given.pop(place, None)
    recipe = {"import": format, "source": fingerprint(conversion.files), EDITION: _EDITION}
    recipe |= {name: repr(value) if isinstance(value, list | dict) else value for name, value in given.items()}
    written = publish(
        conversion.jobs,
        out,
        prefix=format,
        recipe=recipe,
        annotate=annotate,
        total=conversion.scenes,
        progress=progress,
    )
    return written._replace(left_out={what: count for what, count in conversion.left_out.items() if count})
