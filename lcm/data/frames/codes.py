"""Columns as integer codes, with which rows are compared and grouped."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lcm.data.frames.sheet import Column

Codes = NDArray[np.int64]


def codes_of(column: Column) -> Codes:
    """[N] Equal cells get equal codes, counted from 0 in the order of first appearance; missing cells get −1."""
    return column.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)


def joint_codes(columns: Iterable[Codes]) -> Codes:
    """[N] Rows that agree in all of one or more columns get equal codes. Reading stops once all rows differ."""
    joint = np.zeros(1, np.int64)
    for codes in columns:
        joint = codes_of(pa.array(joint * (codes.max() + 2) + codes))
        if joint[-1] + 1 == len(joint):
            break
    return joint


def first_rows(codes: Codes) -> Codes:
    """The row at which each code first appears."""
    return np.unique(codes, return_index=True)[1]


def is_constant_within(column: Column, owners: Codes) -> bool:
    return bool(joint_codes([owners, codes_of(column)]).max() == owners.max())


def agreement_by_chance(codes: Codes) -> float:
    """Σ p² over the shares p of the codes: the chance that two independent cells are equal."""
    return float(((np.bincount(codes) / max(len(codes), 1)) ** 2).sum())


def equal_pairs(codes: Codes) -> int:
    """How many pairs of rows have equal codes."""
    counts = np.bincount(codes)
    return int((counts * (counts - 1)).sum()) // 2
