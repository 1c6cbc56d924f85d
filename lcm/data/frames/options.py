"""How to read a table: the flags of `lcm import table`, which are also the keywords of `lcm.fit`."""

from typing import Literal

from lcm.section import Section


class TableOptions(Section):
    label: str | None = None
    """The field that holds each object's class."""
    scene: str | None = None
    """In a table, the column that groups rows into scenes."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark, if it is ambiguous."""
