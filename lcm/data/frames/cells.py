"""Cells as numbers or as categories. What could be either, or two different numbers, is refused."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from lcm.data.frames.options import TableOptions
from lcm.data.frames.sheet import Column, Sheet, is_text
from lcm.data.frames.times import read_times
from lcm.errors import InputError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "-nan", "\\n")
_DASHES = ("-", "–", "—")
_MISSING_NUMBER = pa.array(["none", "None", "NONE", *_DASHES, "--", "?", ".", "NaT"])
_GROUPING = {".": ", '’", ",": ". '’"}
_NUMBER = {
    mark: rf"^[-+]?(([1-9]\d{{0,2}}([{groups}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, groups in _GROUPING.items()
}
_CURRENCY = r"(?:US|R|[ACS])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR"
_QUANTITY = (
    rf"^(?P<sign>[-+]?)(?P<currency>(?:{_CURRENCY})?) ?(?P<number>[-+]?[.,]?\d(?:[\d.,'’ ]*\d)?(?:[eE][-+]?\d+)?)"
    r" ?(?P<unit>(?:[\x22%‰°\p{Sc}]\pL?|\pL+[23]?(?:/\pL+[23]?)?)?)$"
)
_ORDINALS = ("st", "nd", "rd", "th")
_USUAL_UNITS = (
    "([kcdmμn]?[gml]|[mμn]?s|min|h|lbs?|oz|ft|in|mi|px|[km]?(v|w|wh|hz|pa|n|j|mol)|ma|[kmgt]b|k|deg|rad|bar|psi|mph|kph)"
    r"[23]?(/\pL+[23]?)?"
)
_DECORATED_NUMBER = (
    rf"(?i)^\([\d., ]+\)$|^[\d.,]+-$|^[-+(]?({_CURRENCY}) ?-?[\d., ]+\)?$|^-?\d+[.,]\d+ ?[\pL/]+[23]?$"
    rf"|^[-+]?[\d.,]+( ?[%°\p{{Sc}}]\pL?| \pL{{1,3}}| ?{_USUAL_UNITS})$"
)
"""Numbers that cannot be read as they stand, in contrast to categories such as `1st` or `2b`."""

_PEEKED_CELLS = 100
"""The first cells show of most columns what they are not, and spare a search of the rest."""
_CASED_LENGTH = 2
"""Codes up to this length, such as the genotypes `Aa` and `AA`, differ by their letter case."""


def tidy(column: Column, missing: Sequence[str]) -> Column:
    """Text without surrounding space, and null where a value is missing. `missing` adds to the usual markers."""
    for marker in missing:
        with suppress(ValueError):  # −999 also stands for −999.0.
            number = float(marker)
            if is_text(column):
                digits = f"{number:.15g}".replace(".", "[.,]").replace("+", r"\+")
                zeros = "([.,]0*)?" if number.is_integer() else "0*"
                column = pc.replace_substring_regex(column, rf"^\s*{digits}{zeros}\s*$", "")
            elif not pa.types.is_temporal(column.type):
                column = pc.if_else(pc.equal(column.cast(pa.float64(), safe=False), number), None, column)
    if not is_text(column):
        return column
    text = pc.utf8_trim(column, " \t\r\n\0\u00a0\u200b\u3000\ufeff")
    markers = pa.array([*_MISSING, *(marker.strip().lower() for marker in missing)])
    return pc.if_else(pc.is_in(pc.utf8_lower(text), markers), None, text)


def as_names(column: Column) -> Column:
    """Any column as text. Spreadsheets and pandas turn the name 12 into 12.0, which is undone."""
    if pa.types.is_floating(column.type):
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    column = column.cast(pa.string())
    if _all_match(column, r"^-?\d\.\d+e\+\d\d$"):  # NumPy's way to write any number.
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64()).cast(pa.int64()).cast(pa.string())
    if _all_match(column, r"^-?\d+([.,]0)?$|^-?\d+\.00$"):
        return pc.replace_substring_regex(column, r"[.,]0+$", "")
    return column


def plain_spelling(category: str) -> str:
    """What the spellings of one category have in common: they differ in letter case, a final stop or leading zeros."""
    if category.isascii() and category.isdigit():
        return category.lstrip("0") or "0"
    plain = unicodedata.normalize("NFKC", category).casefold().removesuffix(".")
    return plain if len(plain) > _CASED_LENGTH else unicodedata.normalize("NFC", category)


def as_categories(column: Column) -> Column:
    """Text with each category in its commonest spelling. Truth values are `true` and `false`, as in JSON."""
    if _all_match(column, "(?i)^(true|false)$"):
        return pc.utf8_lower(column)
    counted = [(entry["values"], entry["counts"]) for entry in pc.value_counts(column.drop_null()).to_pylist()]
    counted.sort(key=lambda entry: (-entry[1], not entry[0].islower(), len(entry[0]), entry[0]))
    commonest: dict[str, str] = {}
    spellings = [commonest.setdefault(plain_spelling(text), unicodedata.normalize("NFC", text)) for text, _ in counted]
    places = pc.index_in(column, pa.array([text for text, _ in counted], pa.string()))
    return pa.array(spellings, pa.string()).take(places)


def category_places(found: Iterable[str], categories: Sequence[str]) -> list[int | None]:
    """The index in `categories` of each of `found`, in whatever spelling."""
    places = {spell(category): at for spell in (plain_spelling, str) for at, category in enumerate(categories)}
    return [places.get(text, places.get(plain_spelling(text))) for text in found]


def read_values(
    sheet: Sheet, columns: Mapping[str, Column], options: TableOptions, numeric: Collection[str]
) -> tuple[dict[str, Column], dict[str, str]]:
    """Tidy `columns` as float64 where they hold numbers or times, and otherwise as text; and the units that were found.

    The columns in `numeric` must be numbers. A column takes its decimal mark from its own cells, or else from the
    other columns.
    """
    values, units, texts, marks = dict(columns), {}, {}, {}
    for name, column in columns.items():
        if (numbers := _plain_numbers(column, options.decimal)) is not None:
            values[name], marks[name] = numbers, "."
            continue
        text, unit = _without_unit(_number_text(column)) if is_text(column) else (column, "")
        if not unit and (times := read_times(sheet, name, text, options.dates)):
            values[name], units[name] = times
        elif not is_text(column):
            values[name] = column.cast(pa.float64(), safe=False)
            sheet.refuse(name, pc.is_inf(values[name]), "is infinite")
        elif found := _possible_marks(sheet, name, text, options.decimal, name in numeric):
            texts[name], marks[name] = text, found
            units |= {name: unit} if unit else {}
    _refuse_row_of_units(sheet, [texts.get(name, values[name]) for name in marks])
    certain = {found for found in marks.values() if len(found) == 1}
    for name, text in texts.items():
        mark = marks[name] if len(marks[name]) == 1 or len(certain) != 1 else min(certain)
        if len(mark) > 1:
            doubtful = pc.match_substring_regex(text, "[.,]" if sheet.separator == ";" else ",")
            sheet.refuse(name, doubtful, "could have a decimal or a thousands mark; give --decimal . or --decimal ,")
        plain = pc.replace_substring(pc.replace_substring_regex(text, f"[{_GROUPING[mark[0]]}]", ""), ",", ".")
        values[name] = plain.cast(pa.float64())
        sheet.refuse(name, pc.is_inf(values[name]), "is too large")
    return values, units


def _plain_numbers(column: Column, decimal: str | None) -> Column | None:
    """The quick way, for text that can only be finite numbers with a decimal point."""
    if is_text(column) and decimal != "," and not _all_match(column, _NUMBER[","]):
        with suppress(pa.ArrowInvalid):
            column[:_PEEKED_CELLS].cast(pa.float64())
            if pc.all(pc.is_finite(numbers := column.cast(pa.float64()))).as_py():
                return numbers
    return None


def _all_match(text: Column, pattern: str) -> bool:
    return not any(pc.match_substring_regex(cells, pattern).false_count for cells in (text[:_PEEKED_CELLS], text))


def _refuse_row_of_units(sheet: Sheet, numbers: list[Column]) -> None:
    """Units such as `kg` are refused as text among numbers. A row of dashes in their place must be, too."""
    dashes = any(str(column[0].as_py()).strip() in _DASHES for column in sheet.columns.values() if is_text(column))
    if dashes and len(numbers) > 1 and not any(column[0].is_valid for column in numbers):
        raise InputError(f"{sheet.place(0)} holds no number, so it looks like a row of units; delete it")


def _number_text(text: Column) -> Column:
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    if pc.not_equal(pc.utf8_ltrim(text, "=\"'“‘"), text).true_count:
        text = pc.replace_substring_regex(text, r"""^=?["'“‘] *(.*?) *["'”’]?$""", r"\1")
    return pc.if_else(pc.is_in(text, _MISSING_NUMBER), None, text)


def _without_unit(text: Column) -> tuple[Column, str]:
    """The bare numbers and their unit, if every cell has the same one."""
    for cells in (text.drop_null()[:_PEEKED_CELLS], text):
        parts = pc.extract_regex(cells, _QUANTITY)
        sign, currency, number, unit = parts.flatten()
        units = pc.unique(pc.binary_join_element_wise(currency, unit, "").drop_null()).to_pylist()
        if parts.null_count > cells.null_count or len(units) != 1 or units[0] in ("", *_ORDINALS):
            return text, ""
    return pc.binary_join_element_wise(sign, number, ""), units[0]


def _possible_marks(sheet: Sheet, name: str, text: Column, decimal: str | None, numeric: bool) -> str:
    """The decimal marks under which every cell is a number; none if most cells are not numbers."""
    fits = {mark: pc.match_substring_regex(text, pattern) for mark, pattern in _NUMBER.items()}
    present = len(text) - text.null_count
    best = decimal or max(fits, key=lambda mark: fits[mark].true_count)
    if fits[best].true_count < present or not present:
        decorated = pc.match_substring_regex(text, _DECORATED_NUMBER)
        if not numeric and 2 * pc.or_(pc.or_(*fits.values()), decorated).true_count < max(present, 1):
            return ""
        why = f"is not a plain number with the decimal mark {best!r}, as the column needs"
        why += "; see --missing, --categories and --drop"
        if 2 * decorated.true_count > present:
            sheet.refuse(name, pc.invert(pc.match_substring_regex(text, r"\d")), why)
            units = pc.replace_substring_regex(text, r"[-+\d., ]", "")
            sheet.refuse(name, pc.not_equal(units, units.drop_null()[0]), "has another unit than the cells above")
        sheet.refuse(name, pc.invert(fits[best]), why)
    return decimal or "".join(mark for mark in fits if fits[mark].true_count == present)
