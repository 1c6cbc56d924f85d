"""`lcm import`: a data set in one of the formats that users bring, as shards."""

from lcm.errors import InputError
from pipelines import storage
from pipelines.importers import clevr, coco, folder, table, tfrecord
from pipelines.importers.options import Options
from pipelines.shards.listing import fingerprint
from pipelines.shards.publish import Progress, Written, publish

_FORMATS = {
    "clevr": (clevr.convert, ("label", "images")),
    "coco": (coco.convert, ("label", "images")),
    "tfrecord": (tfrecord.convert, ("label",)),
    "table": (table.convert, ("label", "scene", "decimal")),
    "folder": (folder.convert, ()),
}


def import_data(
    format: str,
    source: str,
    out: str,
    *,
    label: str | None = None,
    annotate: float = 1.0,
    scene: str | None = None,
    images: str | None = None,
    decimal: str | None = None,
    progress: Progress | None = None,
) -> Written:
    """The same input gives the same bytes."""
    if format not in _FORMATS:
        raise InputError(f"{format!r} is not one of the formats {', '.join(_FORMATS)}")
    convert, understood = _FORMATS[format]
    options = Options.model_validate({"label": label, "scene": scene, "images": images, "decimal": decimal})
    for name, value in options.model_dump().items():
        if value is not None and name not in understood:
            raise InputError(f"--{name} has no meaning for the format {format}")
    storage.probe(out)
    conversion = convert(storage.absolute(source), options)
    recipe = {"import": format, "source": fingerprint(conversion.files), "label": label, "scene": scene}
    return publish(
        conversion.jobs,
        out,
        prefix=format,
        recipe=recipe | {"decimal": decimal},
        annotate=annotate,
        total=conversion.scenes,
        progress=progress,
    )
