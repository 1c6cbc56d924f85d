"""Which columns name or number things instead of measuring them: ids, counters, groups and free text."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lcm.data.frames.sheet import Column, is_text
from lcm.data.schema import FEWEST_SCENES

Owners = NDArray[np.int64]
"""[N] The scene, or the group, of each row."""

_SUBJECTS = "subject|subj|participant|patient"
_RECORDINGS = "clip|video|movie|recording|sequence|seq|episode|trajectory|traj|rollout|burst"
_SESSIONS = "session|trial|user|household"
_OBJECTS = "object|obj|instance|track|particle|agent|person|pedestrian|individual|animal"
_ROWS = "row|line|record|sample|case|item|entry|observation|obs|serial|sn|counter|run|batch|group|file|"
_SUFFIX = "(id|uid|uuid|no|nr|num|number|idx|index|key|code|name)"
_GROUP_NAMES = (f"({_SUBJECTS}|{_RECORDINGS}|{_SESSIONS}){_SUFFIX}?", f"({_OBJECTS}|run|batch|group|sample){_SUFFIX}")
_KINDS = "class|category|label|type|kind|colou?r|shape|material|species|condition|treatment"
_FRAMES = f"frame{_SUFFIX}?"
_REMARKS = {"note", "notes", "comment", "comments", "remark", "remarks", "description", "memo", "caption"}
_TIMES = {"t", "time", "timestamp", "date", "year", "month", "week", "day", "hour", "minute", "second", "age"}
_TIMES |= {f"{unit}s" for unit in _TIMES} | {"sec", "ms"}

_FEWEST_GROUPS = 10
"""Fewer cannot be shared out among parts and folds. Such a column stays an attribute, which adjusts for it."""
_EXPECTED_REPEATS = 14
"""A measurement that chance would repeat this often shows no repeat once in e^14, or a million, times."""
_SLIPS = 0.1
"""The share of values that may break an id's pattern, as when rows were entered twice or deleted."""
_UNIQUE_SHARE = 0.8
"""Text is an id if this share of its cells occur once: the Good–Turing chance that the next is of a new category."""
_SENTENCE_WORDS = 4
"""Names of categories, such as `light sky blue`, have fewer words."""


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def codes_of(column: Column) -> NDArray[np.int64]:
    """[N] Equal cells get equal codes, counted from 0 in the order of first appearance; missing cells get −1."""
    return column.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)


def pair_codes(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """[N] The codes of the pairs of two columns of codes."""
    return codes_of(pa.array(first * (second.max() + 2) + second))


def is_constant_within(column: Column, owners: Owners) -> bool:
    return bool(pair_codes(owners, codes_of(column)).max() == owners.max())


def is_recording(name: str) -> bool:
    """Whether the name is that of a clip or the like, within which scenes may be numbered afresh."""
    return bool(re.fullmatch(f"({_RECORDINGS}){_SUFFIX}?", plain_name(name)))


def is_code(name: str, column: Column) -> bool:
    """Whether a column is named as an id, like `material_id` or `subject`, and holds text or whole numbers."""
    words = _words(name)
    named = {"id", "uid", "uuid", "guid"} & {*words[:1], *words[-1:]}
    return bool(named or re.fullmatch("|".join(_GROUP_NAMES), plain_name(name))) and not _has_fractions(column)


def find_group(columns: Mapping[str, Column], scenes: Owners) -> str | None:
    """The column that is named as an id and whose values each span several whole scenes.

    Subjects come before their clips and sessions, those before objects, and those before any other id.
    """
    for pattern in (*(f"({names}){_SUFFIX}?" for names in (_SUBJECTS, _RECORDINGS)), *_GROUP_NAMES, ".*"):
        for name, column in columns.items():
            plain = plain_name(name)
            if re.fullmatch(pattern, plain) and not re.search(f"{_KINDS}|frame", plain) and is_code(name, column):
                count = pc.count_distinct(column).as_py()
                spanned = len(np.unique(scenes[np.asarray(column.is_valid())]))
                if _FEWEST_GROUPS <= count < (1 - _SLIPS) * spanned and is_constant_within(column, scenes):
                    return name
    return None


def named_reason(name: str, column: Column, scenes: Owners, grouped: bool) -> str | None:
    """Why a column is no attribute, by its name and the repeats among its cells, which need not have been parsed."""
    plain, count = plain_name(name), pc.count_distinct(column).as_py()
    if _REMARKS & set(_words(name)) and is_text(column) and not _mostly(column, r"^[-+\d.,e]+$"):
        return "remarks"
    if re.fullmatch(_FRAMES, plain) and _mostly(column, r"^\d+(\.0+)?$"):
        return "frame numbers (--time makes scenes of them)"
    coded = is_code(name, column)
    numbered = re.fullmatch(f"({_ROWS}|{_OBJECTS}){_SUFFIX}?", plain) and name.strip() not in ("NO", "Nr")
    if re.search(_KINDS, plain) or not (coded or (numbered and _mostly(column, r"\d") and not _has_fractions(column))):
        return None
    codes = codes_of(column)
    present = int((codes >= 0).sum())
    shared_scene = len(np.unique(scenes[codes >= 0])) < present
    unique_in_scenes = shared_scene and len(np.unique(pair_codes(scenes, codes)[codes >= 0])) >= (1 - _SLIPS) * present
    nested = grouped and re.fullmatch("|".join(_GROUP_NAMES), plain)
    if (coded and (count >= _FEWEST_GROUPS or nested)) or count >= (1 - _SLIPS) * present or unique_in_scenes:
        return "ids"
    return None


def patterned_reason(name: str, column: Column, within: list[Owners]) -> str | None:
    """Why a parsed column is no attribute, by its cells alone. `within` holds the partitions in which ids may count.

    A table too short to train on keeps every column, since only a trained model will read it.
    """
    if len(column) < FEWEST_SCENES or _TIMES & set(_words(name)):
        return None
    if is_text(column):
        values, counts = pc.value_counts(column.drop_null()).flatten()
        once = pc.equal(counts, 1).true_count
        if 2 * once > len(values) > _EXPECTED_REPEATS and _mostly(values, rf"(\S+\s+){{{_SENTENCE_WORDS - 1}}}\S"):
            return "free text"
        if once >= max(_UNIQUE_SHARE * (len(column) - column.null_count), _EXPECTED_REPEATS):
            return "ids or free text"
        parts = pc.extract_regex(column, r"^(?P<stem>\D+)(?P<number>\d{1,15})$")
        if parts.null_count > column.null_count or pc.count_distinct(parts.flatten()[0]).as_py() != 1:
            return None
        column = parts.flatten()[1].cast(pa.float64())
    numbers = column.to_numpy(zero_copy_only=False)
    present = ~np.isnan(numbers)
    whole = numbers[present]
    if len(whole) < 2 or (whole % 1).any() or np.abs(whole).max() > 2**53:
        return None
    whole = whole.astype(np.int64)
    if _is_serial(whole) or any(_counts_within(whole, owners[present]) for owners in within):
        return "serial numbers"
    return None


def _is_serial(numbers: NDArray[np.int64]) -> bool:
    """The birthday test: whether whole numbers lie too densely to be so free of repeats, had they been measured.

    Among n independent draws with a median gap g between neighbours, about n·ln 2 / 2g repeat an earlier one.
    Multiples of a common step are the settings of a sweep or the ticks of a clock, and pass.
    """
    gaps = np.diff(np.unique(numbers))
    if np.gcd.reduce(gaps) != 1:
        return False
    expected = len(numbers) * np.log(2) / (2 * np.median(gaps))
    return bool(expected >= _EXPECTED_REPEATS and len(numbers) - 1 - len(gaps) <= _SLIPS * expected)


def _counts_within(numbers: NDArray[np.int64], owners: Owners) -> bool:
    """Whether the numbers run 0, 1, 2 … or 1, 2, 3 … within each owner, in any order, with at most a few gaps."""
    order = np.lexsort((numbers, owners))
    steps = np.diff(numbers[order])[np.diff(owners[order]) == 0]
    if numbers.min() not in (0, 1) or len(steps) < FEWEST_SCENES:
        return False
    return bool((steps == 0).mean() <= _SLIPS**2 and (steps == 1).mean() >= 1 - 2 * _SLIPS)


def _words(name: str) -> list[str]:
    """`trackID` and `Track id` are both `track`, `id`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _mostly(column: Column, pattern: str) -> bool:
    return 2 * pc.match_substring_regex(column.cast(pa.string()), pattern).true_count > len(column) - column.null_count


def _has_fractions(column: Column) -> bool:
    if pa.types.is_floating(column.type):
        return pc.not_equal(column, pc.floor(column)).true_count > 0
    return is_text(column) and _mostly(column, r"^[-+]?\d*[.,]\d*[1-9]\d*$|^[-+]?[\d.,]+[eE]-\d+$")
