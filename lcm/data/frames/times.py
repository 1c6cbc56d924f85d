"""Dates, times of day and durations as numbers of seconds."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.data.frames.sheet import Column, Sheet, is_text

_SINCE_EPOCH, _SECONDS = "seconds since 1970-01-01 UTC", "seconds"
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-(?:0\d|1[012])|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ]?(?:\d\d){{1,2}}|{_MONTH}(?: \d\d?,?)? \d{{4}}"
)
_CLOCK = r"(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-6]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?"
_INSTANT = rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})(?:(?:t|,? +){_CLOCK} ?{_ZONE})?$"
_ELAPSED = rf"^(?:(?P<d>-?\d+) days?,? \+?)?(?P<sign>-)?{_CLOCK}$"
_LAP = r"^(?P<sign>-)?(?P<m>\d+):(?P<s>[0-5]\d[.,]\d+)$"
_OTHER_INSTANT = rf"(?:{_DATE}|{_MONTH} +\d\d?)(?:t|,? +)\d+:\d\d"
_SPELLED_UNITS = {
    "d": "d|days?", "h": "h|hrs?|hours?", "m": "m|mins?|minutes?", "s": "s|secs?|seconds?", "ms": "ms",
}  # fmt: skip
_SPELLED = "^(?P<sign>-)?p?{}$".format(
    "".join(rf"(?:t?(?P<{unit}>\d+(?:\.\d+)?) ?(?:{names}),? ?)?" for unit, names in _SPELLED_UNITS.items())
)
"""`1h 30min`, or ISO 8601's `PT1H30M`."""

_ORDERS = {"dmy": "%d{0}%m{0}{1}", "mdy": "%m{0}%d{0}{1}"}
_UNAMBIGUOUS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%d.%m.%Y", "%d.%m.%y"),
    *(f"%d{gap}{month}{gap}{year}" for gap in ("-", " ", "") for month in ("%b", "%B") for year in ("%Y", "%y")),
    *(f"{month}{day} %Y" for month in ("%b", "%B") for day in (" %d,", " %d", "")),
)
_SAMPLED_CELLS = 200


def read_times(sheet: Sheet, name: str, column: Column, order: str | None) -> tuple[Column, str] | None:
    """Seconds [N] and their unit, or None unless the column has a temporal type or most of its text is times.

    A time with no zone is taken as UTC, and `12:30` as hours and minutes.
    """
    if pa.types.is_temporal(column.type):
        return _from_type(column)
    if not is_text(column):
        return None
    present = column.drop_null()
    sample = pc.utf8_lower(present.take(np.arange(0, len(present), len(present) // _SAMPLED_CELLS + 1)))
    for pattern in (_INSTANT, _ELAPSED, _LAP, _SPELLED):
        if 2 * pc.match_substring_regex(sample, pattern).true_count > len(sample):
            break
    else:
        if 2 * pc.match_substring_regex(sample, rf"^(\pL{{3}},? )?{_OTHER_INSTANT}[^_/]*$").true_count > len(sample):
            sheet.refuse(name, column.is_valid(), "is a time in an unknown form; write it as 2024-01-31T12:00+01:00")
        return None
    if pattern == _SPELLED and 2 * pc.match_substring_regex(sample, r"^p?$|^[\d.]+ ?m$").true_count > len(sample):
        return None  # Metres, or millions.
    found = pc.extract_regex(pc.utf8_lower(column), pattern)
    sheet.refuse(name, pc.and_(column.is_valid(), found.is_null()), "is not a time like the others; see --categories")
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def number(part: str) -> NDArray[np.float64]:
        digits = pc.replace_substring(parts[part], ",", ".") if part in parts else pa.repeat("", len(column))
        return pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.float64()).to_numpy(zero_copy_only=False)

    def equals(part: str, text: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(parts[part], text).fill_null(False)) if part in parts else np.zeros(1, bool)

    if pattern == _ELAPSED and not (short := equals("s", ""))[np.asarray(column.is_valid())].all():
        sheet.refuse(name, short, "could be hours and minutes, or minutes and seconds; write all as 0:12:30")
    hours = np.where(equals("half", "am") | equals("half", "pm"), number("h") % 12, number("h"))
    seconds = 3600 * (hours + 12 * equals("half", "pm")) + 60 * number("m") + number("s") + number("ms") / 1e3
    sign = np.where(equals("sign", "-"), -1, 1)
    if pattern == _INSTANT:
        seconds += _midnights(sheet, name, parts["date"], order) - sign * 60 * (
            60 * number("zone_h") + number("zone_m")
        )
        return pa.array(seconds, from_pandas=True), _SINCE_EPOCH
    return pa.array(sign * (seconds + 86400 * number("d")), from_pandas=True), _SECONDS


def _from_type(column: Column) -> tuple[Column, str]:
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.view(pa.int32() if pa.types.is_time32(column.type) else pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(ticks, _TICKS[column.type.unit]), _SINCE_EPOCH if pa.types.is_timestamp(column.type) else _SECONDS


def _midnights(sheet: Sheet, name: str, dates: Column, order: str | None) -> NDArray[np.float64]:
    """Seconds [N] from the epoch to each date. Day and month come in the one order that fits every cell."""
    coded = dates.dictionary_encode()
    readings = []
    for each in [order] if order else _ORDERS:
        formats = [*_UNAMBIGUOUS, *(_ORDERS[each].format(gap, year) for gap in "/-" for year in ("%Y", "%y"))]
        days = pa.array([_midnight(date, formats) for date in coded.dictionary.to_pylist()], pa.float64())
        readings.append(days.take(coded.indices))
    best, *others = sorted(readings, key=lambda reading: reading.null_count)
    sheet.refuse(name, pc.and_(dates.is_valid(), best.is_null()), "is no date in the column's order of day and month")
    if others and others[0].null_count == best.null_count:
        why = "could have the day or the month first; give --dates dmy or --dates mdy"
        sheet.refuse(name, pc.not_equal(best, others[0]), why)
    return best.to_numpy(zero_copy_only=False)


def _midnight(date: str, formats: list[str]) -> float | None:
    """The format that fits moves to the front, where the next date tries it first."""
    for at, format in enumerate(formats):
        with suppress(ValueError):
            day = datetime.strptime(date, format).replace(tzinfo=UTC)
            formats.insert(0, formats.pop(at))
            return day.timestamp()
    return None
