"""Which columns name or number things instead of measuring them: ids, counters, groups and free text."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcm.data.frames.codes import Codes, agreement_by_chance, codes_of, equal_pairs, is_constant_within, joint_codes
from lcm.data.frames.sheet import Column, is_text
from lcm.data.schema import FEWEST_SCENES

_SUFFIX = "(id|uid|uuid|no|nr|num|number|idx|index|key|code|name)"
_SUBJECTS = f"(subject|subj|participant|patient){_SUFFIX}?"
_RECORDINGS = f"(clip|video|vid|movie|recording|sequence|seq|episode|trajectory|traj|rollout|burst){_SUFFIX}?"
_SESSIONS = f"(session|trial|user|household){_SUFFIX}?"
_THINGS = "object|obj|instance|track|particle|agent|person|pedestrian|individual|animal|row|record|sample|observation|"
_PROPER_IDS = f"({_THINGS})(id|uid|uuid|guid)|id({_THINGS})"
_BATCHES = f"(run|batch|group|take|shot|block|cluster|series|file|source|track|sample){_SUFFIX}?"
_NUMBERINGS = f"({_THINGS}|line|case|item|entry|obs|serial|sn|counter|slot){_SUFFIX}?|{_BATCHES}|level0"
_KINDS = "class|category|label|type|kind|colou?r|shape|material|species|condition|treatment"
_REMARKS = {"note", "notes", "comment", "comments", "remark", "remarks", "description", "memo", "caption"}
_QUANTITIES = (
    "[txyz]|ms|(time|timestamp|date|year|month|week|day|hour|minute|second|sec|age|rank|level|floor|layer|count"
    "|dose|score|size|height|width|depth|length|weight|mass|price|temperature)s?"
)
"""Words that name a measurement, even if it happens to run 1, 2, 3."""

_FEWEST_GROUPS = 10
"""Fewer cannot be shared out among parts and folds. Such a column stays an attribute, which adjusts for it."""
_FEWEST_ROWS_OF_CATEGORY = 5
"""The values of a column such as `store_id` are categories if they have this many rows on average."""
_EXPECTED_REPEATS = 14
"""A measurement that chance would repeat this often shows no repeat once in e^14, or a million, times."""
_SLIPS = 0.1
"""The share of values that may break an id's pattern, as when rows were entered twice or deleted."""
_UNIQUE_SHARE = 0.8
"""Text is an id if this share of its cells occur once: the Good–Turing chance that the next is of a new category."""
_SENTENCE_WORDS = 4
"""Names of categories, such as `light sky blue`, have fewer words."""
_TREND_ERRORS = 5
"""A rank correlation of this many standard errors arises by chance less than once in a million times."""


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def is_code(name: str, column: Column) -> bool:
    """Whether a column is named as an id, like `material_id` or `subject`, and holds text or whole numbers."""
    words = _words(name)
    named = {"id", "uid", "uuid", "guid"} & {*words[:1], *words[-1:]}
    return bool(named or _is_named(name, _SUBJECTS, _RECORDINGS, _SESSIONS, _PROPER_IDS)) and not _has_fractions(column)


def find_recording(columns: Mapping[str, Column], scenes: Codes) -> str | None:
    """The column of clips or the like, if the scenes are numbered afresh in each. `scenes` [N] are their names' codes.

    Either a clip's rows come in one run, or they share scenes. A sequence number within the scene does neither.
    """
    for name, column in columns.items():
        if _is_named(name, _RECORDINGS) and not _has_fractions(column) and not is_constant_within(column, scenes):
            codes = codes_of(column)
            if _comes_in_runs(codes, np.arange(len(codes))) or _repeats_within(codes, scenes) > len(codes) / 3:
                return name
    return None


def find_group(columns: Mapping[str, Column], scenes: Codes) -> str | None:
    """The column of subjects, clips or the like, whose values each span several whole scenes. `scenes` is [N].

    Subjects come before their clips, and those before sessions and objects. A column whose name says less must come in
    runs, and not look like an attribute by which the file was sorted.
    """

    def spans_scenes(column: Column) -> bool:
        codes = codes_of(column)
        spanned = len(np.unique(scenes[codes >= 0]))
        enough = _FEWEST_GROUPS <= codes.max() + 1 < (1 - _SLIPS) * spanned
        return bool(enough) and not _has_fractions(column) and is_constant_within(column, scenes)

    columns = {name: column for name, column in columns.items() if not re.search(f"{_KINDS}|frame", plain_name(name))}
    for pattern in (_SUBJECTS, _RECORDINGS, _SESSIONS, _PROPER_IDS):
        for name, column in columns.items():
            if _is_named(name, pattern) and spans_scenes(column):
                return name
    for name, column in columns.items():
        named = is_code(name, column) or _is_named(name, _BATCHES)
        candidate = (named or _holds_names(column)) and spans_scenes(column)
        if candidate and _comes_in_runs(codes_of(column), scenes) and (named or _names_clips(column)):
            return name
    return None


def named_reason(name: str, column: Column) -> str | None:
    """Why a column is no attribute, if its name leaves no doubt."""
    if _REMARKS & set(_words(name)) and is_text(column) and not _mostly(column, r"^[-+\d.,e]+$"):
        return "remarks"
    if _is_named(name, _PROPER_IDS) and is_code(name, column) and pc.count_distinct(column).as_py() >= _FEWEST_GROUPS:
        return "ids"
    return None


def patterned_reason(
    name: str, column: Column, scenes: Codes, groups: Codes | None, others: Iterable[Column]
) -> str | None:
    """Why a column [N] of parsed cells, with none missing, is no attribute. `others` [N] are the other numbers.

    Numbers that look like a counter stay if they are out of the rows' order and rise or fall with another column.
    """
    coded = is_code(name, column)
    if re.search(_KINDS, plain_name(name)) and 2 * pc.count_distinct(column).as_py() < len(column):
        return None
    if is_text(column):
        if reason := _text_reason(name, column, scenes, groups is not None):
            return reason
        stems, numbers = pc.extract_regex(column, r"^(?P<stem>\D*)(?P<number>\d{1,15})$").flatten()
        if numbers.null_count or pc.count_distinct(stems).as_py() != 1:
            return None
        column, others = numbers.cast(pa.float64()), ()
    values = column.to_numpy()
    if (values % 1).any() or np.abs(values).max() > 2**53:
        return None
    whole, hinted = values.astype(np.int64), _is_named(name, _NUMBERINGS)
    if not hinted and not coded and any(re.fullmatch(_QUANTITIES, word) for word in _words(name)):
        return None
    if _is_named(name, f"frame{_SUFFIX}?") and len(np.unique(whole)) >= _FEWEST_GROUPS:
        return "frame numbers, of which --time makes scenes"
    if len(whole) < FEWEST_SCENES:
        return None
    counted = [owners for owners in (scenes, groups) if owners is not None and _counts_within(whole, owners)]
    if _is_serial(whole, scenes) or (hinted and _is_unique(codes_of(column), scenes)):
        counted.append(np.zeros_like(scenes))
    ordered = any(_is_ordered(whole, owners) for owners in counted)
    return "serial numbers" if ordered or (counted and not _has_trend(column, others)) else None


def _text_reason(name: str, column: Column, scenes: Codes, grouped: bool) -> str | None:
    codes = codes_of(column)
    counts = np.bincount(codes)
    if is_code(name, column):
        many = len(counts) >= _FEWEST_GROUPS
        sparse = len(counts) == len(codes) or (many and len(codes) < _FEWEST_ROWS_OF_CATEGORY * len(counts))
        nested = grouped and _is_named(name, _SUBJECTS, _RECORDINGS, _SESSIONS)
        tells_apart = _is_named(name, _PROPER_IDS) and _repeats_within(codes, scenes) < _SLIPS * equal_pairs(scenes)
        if sparse or nested or tells_apart or _is_unique(codes, scenes) or (many and _comes_in_runs(codes, scenes)):
            return "ids"
    if len(codes) < FEWEST_SCENES and not _is_named(name, _NUMBERINGS):
        return None
    once = int((counts == 1).sum())
    if 2 * once > len(counts) > _EXPECTED_REPEATS and _mostly(column.unique(), rf"(\S+\s+){{{_SENTENCE_WORDS - 1}}}\S"):
        return "free text"
    return "ids or free text" if once >= max(_UNIQUE_SHARE * len(codes), _EXPECTED_REPEATS) else None


def _is_serial(numbers: Codes, scenes: Codes) -> bool:
    """The birthday test: whether whole numbers lie too densely to be so free of repeats, had they been measured.

    Among n independent draws with a median gap g between neighbours, about n·ln 2 / 2g repeat an earlier one. In
    scenes of one object, multiples of a common step are the settings of a sweep or the ticks of a clock, and pass.
    """
    gaps = np.diff(np.unique(numbers))
    if not (step := np.gcd.reduce(gaps)) or (step > 1 and not equal_pairs(scenes)):
        return False
    expected = len(numbers) * np.log(2) * step / (2 * np.median(gaps))
    return bool(expected >= _EXPECTED_REPEATS and len(numbers) - 1 - len(gaps) <= _SLIPS * expected)


def _is_unique(codes: Codes, scenes: Codes) -> bool:
    """Whether hardly any code repeats, either in the table or, against the odds, within a scene."""
    expected = equal_pairs(scenes) * agreement_by_chance(codes)
    if expected >= _EXPECTED_REPEATS and _repeats_within(codes, scenes) <= _SLIPS * expected:
        return True
    return bool(codes.max() + 1 >= max((1 - _SLIPS) * len(codes), _EXPECTED_REPEATS))


def _counts_within(numbers: Codes, owners: Codes) -> bool:
    """Whether the numbers run 0, 1, 2 … or 1, 2, 3 … within each owner, in any order, with at most a few gaps."""
    if numbers.min() not in (0, 1):
        return False
    steps = _steps(numbers, owners, np.lexsort((numbers, owners)))
    return bool(
        len(steps) >= FEWEST_SCENES and (steps == 0).mean() <= _SLIPS**2 and (steps == 1).mean() >= 1 - 2 * _SLIPS
    )


def _is_ordered(numbers: Codes, owners: Codes) -> bool:
    """Whether the numbers rise, or fall, from row to row within each owner."""
    return bool(abs(np.sign(_steps(numbers, owners, np.argsort(owners, kind="stable"))).mean()) >= 1 - _SLIPS)


def _has_trend(column: Column, others: Iterable[Column]) -> bool:
    """Spearman's test against each of `others`, whose standard error is 1 / √(n − 1)."""
    for other in others:
        pair = [each.filter(other.is_valid()) for each in (column, other)]
        if min(pc.count_distinct(each).as_py() for each in pair) > 1 and not _is_serial_column(pair[1]):
            correlation = np.corrcoef([pc.rank_quantile(each).to_numpy() for each in pair])[0, 1]
            if abs(correlation) * np.sqrt(len(pair[0]) - 1) > _TREND_ERRORS:
                return True
    return False


def _is_serial_column(column: Column) -> bool:
    """Two counters rise together, and neither vouches for the other."""
    return not _has_fractions(column) and _is_serial(column.cast(pa.int64(), safe=False).to_numpy(), np.zeros(2, int))


def _comes_in_runs(codes: Codes, scenes: Codes) -> bool:
    """Whether the scenes that hold one value follow each other."""
    codes, scenes = codes[codes >= 0], scenes[codes >= 0]
    steps = _steps(scenes, codes, np.lexsort((scenes, codes)))
    return bool((steps > 1).sum() < _SLIPS * min(codes.max(initial=0) + 1, (steps == 1).sum()))


def _holds_names(column: Column) -> bool:
    """Whether the cells are text such as `c07` or `9f3a.mp4`, and not numbers, quantities or times."""
    return is_text(column) and _mostly(column[:FEWEST_SCENES], r"^\pL\S*\d|^[\da-f]{8}(-|[\da-f]*[a-f])|\.\pL\w\w$")


def _names_clips(column: Column) -> bool:
    """Whether names that come in runs say so, like `clip_07`, or are in an order that no sorting gives."""
    names: list[str] = column.drop_null().unique().to_pylist()
    if all(_is_named(re.split(r"\d", name)[0], _SUBJECTS, _RECORDINGS, _SESSIONS, "take|shot") for name in names):
        return True
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name).casefold() for name in names]
    return not any(sorted(order) in (order, order[::-1]) for order in (names, padded))


def _steps(numbers: Codes, owners: Codes, order: Codes) -> Codes:
    """The differences between neighbours in `order` that have one owner."""
    return np.diff(numbers[order])[np.diff(owners[order]) == 0]


def _repeats_within(codes: Codes, scenes: Codes) -> int:
    return equal_pairs(joint_codes([scenes, codes]))


def _is_named(name: str, *patterns: str) -> bool:
    return bool(re.fullmatch("|".join(patterns), plain_name(name)))


def _words(name: str) -> list[str]:
    """`trackID` and `Track id` are both `track`, `id`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _mostly(column: Column, pattern: str) -> bool:
    return 2 * pc.match_substring_regex(column.cast(pa.string()), pattern).true_count > len(column) - column.null_count


def _has_fractions(column: Column) -> bool:
    if pa.types.is_floating(column.type):
        return pc.not_equal(column, pc.floor(column)).true_count > 0
    return is_text(column) and _mostly(column, r"^[-+]?\d*[.,]\d*[1-9]\d*$|^[-+]?[\d.,]+[eE]-\d+$")
