"""Writes the tables of docs/settings.md from the settings themselves: `python -m cluster.settings_page`."""

import json
from itertools import groupby
from pathlib import Path

from lcm.overrides import dotted
from pipelines.settings import FIELDS, Settings

MARK = "<!-- What follows is written by `python -m cluster.settings_page`. -->\n"


def refreshed(page: str) -> str:
    defaults = dotted(Settings())
    lines = []
    for section, names in groupby(FIELDS, lambda name: name.rpartition(".")[0]):
        lines += ["", f"## `{section}`" if section else "## General", ""]
        lines += ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
        for name in names:
            meaning = " ".join((FIELDS[name].description or "").split()).replace("|", r"\|")
            lines.append(f"| `{name}` | `{json.dumps(defaults[name])}` | {meaning} |")
    return page[: page.index(MARK)] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    path = Path("docs/settings.md")
    path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
