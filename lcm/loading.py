"""Finding and reading a stored model, with no Ray."""

import json
from contextlib import suppress

import fsspec

from lcm.checksums import reading
from lcm.errors import InputError
from lcm.model import Model
from lcm.runs import HISTORY, MODEL


def resolve_run(url: str) -> str:
    """The run that a URL means: itself, a sweep's best run, or a registry's latest version."""
    url = url.rstrip("/") or url
    filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    if filesystem.exists(f"{path}/latest.json"):
        return f"{url}/versions/{json.loads(filesystem.cat_file(f'{path}/latest.json'))['version']}"
    for folder in ("", "/best"):
        if filesystem.exists(f"{path}{folder}/{MODEL}"):
            return url + folder
    raise InputError(f"{url}: no finished run, sweep or registry is there")


def load_model(url: str) -> Model:
    run = resolve_run(url)
    filesystem, path = fsspec.url_to_fs(run, use_listings_cache=False)
    with reading(f"{run}/{MODEL}"):
        if not filesystem.isfile(f"{path}/{MODEL}"):
            raise InputError("no such file")
        model = Model.from_bytes(filesystem.cat_file(f"{path}/{MODEL}")).eval()
    for name in HISTORY:
        with suppress(FileNotFoundError):
            model.history[name] = filesystem.cat_file(f"{path}/{name}")
    return model
