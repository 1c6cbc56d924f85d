"""How to read a table: the flags of `lcm import table`, which are also the keywords of `lcm.fit`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError

from lcm.errors import InputError
from lcm.section import Section


def _texts(value: Any) -> tuple[str, ...]:
    return () if value is None else tuple(map(str, [value] if isinstance(value, str | int | float) else value))


def _names(value: Any) -> tuple[str, ...]:
    return (
        tuple(name.strip() for name in value.split(",")) if isinstance(value, str) and value else _texts(value or None)
    )


Name = Annotated[str | None, Field(coerce_numbers_to_str=True)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class TableOptions(Section):
    label: Name = None
    """The field that holds each object's class."""
    scene: Name = None
    """In a table, the column that groups rows into scenes."""
    group: Name = None
    """The column that names the clip, subject or the like whose scenes depend on each other."""
    time: Name = None
    """The column that orders a group's scenes. The rows of one group and time are a scene."""
    regime: Name = None
    """The column that names the condition, site or period of each scene. Mechanisms may differ between regimes."""
    intervened: Name = None
    """The column that names each row's attributes whose mechanism was changed from outside, as A;B."""
    drop: Names = ()
    """Columns to leave out, as A,B."""
    keep: Names = ()
    """Columns that are attributes although they look like ids, groups or remarks, as A,B."""
    categories: Names = ()
    """Columns that hold categories although their cells look like numbers or times, as A,B."""
    columns: Names = ()
    """The names of all columns, as A,B,C, for a file without a header."""
    missing: Annotated[tuple[str, ...], BeforeValidator(_texts)] = ()
    """A text or number that stands for a missing value, besides the usual ones. May be repeated."""
    decimal: Literal[".", ","] | None = None
    """A table's decimal mark, if it is ambiguous."""
    dates: Literal["dmy", "mdy"] | None = None
    """The order of day and month in dates such as 01/02/2024, if it is ambiguous."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, such as cp1252 or utf-16."""
    sheet: str | None = None
    """The sheet to read, in a workbook with several."""

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        """From flags or keywords, of which None leaves the default."""
        try:
            return cls.model_validate({name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "extra_forbidden":
                raise InputError(f"{first['loc'][0]} is not one of {', '.join(cls.model_fields)}") from None
            raise InputError(f"--{first['loc'][0]}: {first['msg']}" if first["loc"] else first["msg"]) from None
