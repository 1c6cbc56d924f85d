"""Columns of text as numbers or as words. What could be either, or two different numbers, is refused."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.importers.delimited import Sheet
from pipelines.shards.problems import Damage

_MISSING = pa.array(["", "na", "n/a", "#n/a", "nan", "null"])
_MISSING_NUMBER = pa.array(["none", "-", "–", "—", "?", "."])
_GROUPING = {".": ", '’", ",": ". '’"}
_NUMBER = {
    mark: rf"^[-+]?(([1-9]\d{{0,2}}([{groups}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?$"
    for mark, groups in _GROUPING.items()
}
_DRESSED_NUMBER = (
    r"^\([\d., ]+\)$|^[\d.,]+-$|^[-+(]?[$€£¥] ?[\d., ]+\)?$|^[-+]?[\d.,]+( ?[%°$€£¥]\pL?| \pL{1,3})$|^\d+[.,]\d+ ?\pL+$"
)


def tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without surrounding space, and null where a value is missing."""
    text = pc.utf8_trim(column, " \t\r\n\0\u00a0\u200b\u3000\ufeff")
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING), None, text)


def as_words(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spellings that differ only in letter case or a final stop become the commonest of them. Short codes such as
    `Aa` and `AA` stay apart."""
    column = tidy(column)
    counted = [(entry["values"], entry["counts"]) for entry in pc.value_counts(column.drop_null()).to_pylist()]
    counted.sort(key=lambda entry: (-entry[1], not entry[0].islower(), len(entry[0]), entry[0]))
    commonest: dict[str, str] = {}
    spellings = []
    for word, _ in counted:
        plain = unicodedata.normalize("NFKC", word).casefold().removesuffix(".")
        spellings.append(commonest.setdefault(plain if len(plain) > 2 else word, unicodedata.normalize("NFC", word)))
    places = pc.index_in(column, pa.array([word for word, _ in counted], pa.string()))
    return pa.chunked_array([pa.array(spellings, pa.string())]).take(places)


def read_values(sheet: Sheet, names: list[str], decimal: str | None) -> dict[str, pa.ChunkedArray]:
    """A column takes its decimal mark from its own cells, or else from the other columns."""
    texts = {name: _number_text(sheet.columns[name]) for name in names}
    marks = {name: _possible_marks(sheet, name, text, decimal) for name, text in texts.items()}
    certain = {found for found in marks.values() if len(found) == 1}
    _refuse_units(sheet, [name for name in names if marks[name]], texts)
    columns = {}
    for name, text in texts.items():
        if not marks[name]:
            columns[name] = as_words(sheet.columns[name])
            continue
        mark = marks[name] if len(marks[name]) == 1 or len(certain) != 1 else min(certain)
        if len(mark) > 1:
            doubtful = pc.match_substring_regex(text, "[.,]" if sheet.separator == ";" else ",")
            _refuse(sheet, name, doubtful, "could have a decimal or a thousands mark; give --decimal . or --decimal ,")
        plain = pc.replace_substring(pc.replace_substring_regex(text, f"[{_GROUPING[mark[0]]}]", ""), ",", ".")
        columns[name] = pc.cast(plain, pa.float64())
        _refuse(sheet, name, pc.is_inf(columns[name]), "is too large")
    return columns


def _refuse_units(sheet: Sheet, numeric: list[str], texts: dict[str, pa.ChunkedArray]) -> None:
    """Units such as `kg` are refused as words among numbers. A row of dashes in their place must be, too."""
    dashes = [name for name in sheet.columns if sheet.columns[name][0].as_py().strip() in ("-", "–", "—")]
    if dashes and numeric and not any(texts[name][0].is_valid for name in numeric):
        raise Damage(f"line {sheet.lines[0]} holds no number, so it looks like a row of units; delete it")


def _number_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    text = tidy(column)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    text = pc.utf8_lower(text)
    return pc.if_else(pc.is_in(text, _MISSING_NUMBER), None, text)


def _possible_marks(sheet: Sheet, name: str, text: pa.ChunkedArray, decimal: str | None) -> str:
    """The decimal marks under which every cell is a number; none for a column of words."""
    fits = {mark: pc.match_substring_regex(text, pattern) for mark, pattern in _NUMBER.items()}
    counts = {mark: pc.sum(fit).as_py() or 0 for mark, fit in fits.items()}
    present = len(text) - text.null_count
    dressed = pc.sum(pc.match_substring_regex(text, _DRESSED_NUMBER)).as_py() or 0
    if not present or 2 * ((pc.sum(pc.or_(*fits.values())).as_py() or 0) + dressed) < present:
        return ""
    best = decimal or max(counts, key=lambda mark: counts[mark])
    _refuse(sheet, name, pc.invert(fits[best]), f"is not a plain number with the decimal mark {best!r}, as others are")
    return decimal or "".join(mark for mark in counts if counts[mark] == present)


def _refuse(sheet: Sheet, name: str, wrong: pa.ChunkedArray, why: str) -> None:
    if (row := pc.index(wrong, True).as_py()) >= 0:
        raise Damage(f"line {sheet.lines[row]}, column {name!r}: {sheet.columns[name][row].as_py()!r:.60} {why}")
