"""Rendering a template into one offline HTML file. Every value is escaped."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from pipelines import storage
from pipelines.report.figures import PALETTE, SCOPE_COLOURS


def write_page(folder: str, template: str, /, **values: object) -> str:
    """Write `report.html` into the folder, and return its URL."""
    environment = Environment(
        loader=PackageLoader("pipelines.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    page = environment.get_template(template).render(palette=PALETTE, scope_colours=SCOPE_COLOURS, **values)
    url = storage.join(folder, "report.html")
    storage.write(url, page.encode(errors="backslashreplace"))
    return url


def number(value: object, digits: int = 3) -> str:
    """A value as a cell of a table."""
    if value is None:
        return "–"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if not math.isfinite(value):
        return "–"
    text = f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 10**digits else f"{value:.{digits}g}"
    return text.replace("-", "−")
