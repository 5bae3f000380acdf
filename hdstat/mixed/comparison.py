"""Compare mixed models by information criteria and likelihood ratios."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.errors import InputError
from hdstat.core.linalg import lies_within, triangle
from hdstat.mixed.record import GroupedRecord

_CONTINUOUS = ("gaussian", "gamma")


class Comparison:
    """Fits of the same data, with their fixed effects in one order of rows."""

    def __init__(self, records: Sequence[GroupedRecord], names: Sequence[str]) -> None:
        if len({record.family in _CONTINUOUS for record in records}) > 1:
            raise InputError(
                "The likelihood of a continuous response is a density and that of counts is a "
                "probability, so the two cannot be compared."
            )
        self.records = records
        aligned = (_aligned(records[0], r, name) for r, name in zip(records, names, strict=True))
        self.matrices, self.offsets = zip(*aligned, strict=True)

    def _nested(self, small: int, large: int) -> bool:
        shift = self.offsets[small] - self.offsets[large]
        return lies_within(np.column_stack([self.matrices[small], shift]), self.matrices[large])

    def comparable(self, reml: bool | None) -> list[GroupedRecord]:
        """Return the fits all by REML or all by ML. By default, REML fits stay so if comparable."""
        if reml or (reml is None and all(record.reml for record in self.records)):
            # Restricted likelihoods are of different data unless the fixed effects are the same.
            same = all(
                _same_volume(self.matrices[0], matrix) and self._nested(0, i)
                for i, matrix in enumerate(self.matrices)
            )
            if reml and not same:
                raise InputError(
                    "REML likelihoods can be compared only if the fixed effects are the same and "
                    "coded alike. Pass reml=False."
                )
            reml = same
        return [record.by_criterion(bool(reml)) for record in self.records]

    def tests(self, records: Sequence[GroupedRecord]) -> pd.DataFrame:
        """Test each of the `comparable` fits against the one before."""
        rows = [(np.nan, np.nan, np.nan, False)] * len(records)
        for i, pair in enumerate(pairwise(range(len(records))), 1):
            first, second = sorted(pair, key=lambda j: records[j].n_params)
            small, large = records[first], records[second]
            df, ratio = large.n_params - small.n_params, small.objective - large.objective
            dispersed = (small.family, large.family) == ("poisson", "negative_binomial")
            alike = small.link == large.link and (small.family == large.family or dispersed)
            if df and ratio > -1e-6 and alike and self._nested(first, second):
                ratio = max(ratio, 0.0)
                pvalue = special.chdtrc(df, ratio)
                boundary = df == (1 if dispersed else _one_more_effect(small, large))
                if boundary:  # Stram and Lee (1994): an even mixture with one df fewer
                    fewer = special.chdtrc(df - 1, ratio) if df > 1 else 0.0
                    pvalue = (pvalue + fewer) / 2 if ratio > 1e-8 else 1.0
                rows[i] = ratio, df, pvalue, boundary
        return pd.DataFrame(rows, columns=["lr", "df", "pvalue", "boundary"])


def _one_more_effect(small: GroupedRecord, large: GroupedRecord) -> int:
    """Count the parameters that come with one added random effect; 0 for any other change."""
    before, after = (
        Counter((term.grouping.name, frozenset(term.names)) for term in record.terms)
        for record in (small, large)
    )
    lost, gained = list((before - after).elements()), list((after - before).elements())
    if len(gained) != 1 or len(lost) > 1 or len(small.beta) != len(large.beta):
        return 0
    group, names = gained[0]
    old_group, old_names = lost[0] if lost else (group, frozenset())
    grown = group == old_group and old_names < names and len(names - old_names) == 1
    return len(names) if grown else 0


def _aligned(
    first: GroupedRecord, other: GroupedRecord, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return a fit's fixed effects and offset in the first fit's rows, if the data are the same."""
    a, b = first.design, other.design
    if len(a.y) != len(b.y):
        raise InputError(
            f"The fits use different rows: {name!r} has {len(b.y):,} and the first has "
            f"{len(a.y):,}. Drop the rows with a missing value in any of the models, then refit."
        )
    order = np.arange(len(a.y))
    if not np.array_equal(a.y, b.y) and b.index.is_unique:
        order = b.index.get_indexer(a.index)
    if (order < 0).any() or not np.allclose(a.y, b.y[order], rtol=1e-12, atol=0):
        raise InputError(
            f"The response of {name!r} differs from the first fit's, in its values, its scale or "
            "its rows. Likelihoods can be compared only on the same data."
        )
    return b.X[order][:, other.kept], np.zeros(len(order)) if b.offset is None else b.offset[order]


def _same_volume(a: np.ndarray, b: np.ndarray) -> bool:
    """Tell whether two designs with the same column space give the same REML likelihood."""
    volumes = [np.log(np.abs(triangle(X).diagonal())).sum() for X in (a, b)]
    return a.shape == b.shape and abs(volumes[0] - volumes[1]) < 1e-8
