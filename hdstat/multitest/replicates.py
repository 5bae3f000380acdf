"""Test features when a subject, named by ``(1 | subject)``, has several samples."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.core.linalg import Aliasing
from hdstat.multitest.factors.realized import leverages
from hdstat.multitest.factors.regression import FeatureMatrix, column_blocks
from hdstat.multitest.linear_models import ManyResponses, can_estimate
from hdstat.multitest.options import PFAOptions
from hdstat.multitest.outcome import Outcome


class ReplicatedResponses(ManyResponses):
    """Features of subjects that were sampled more than once.

    A contrast within subjects is tested with a fixed effect for each, and one between them on
    their means. Neither needs the correlation of replicates, which differs between features.
    """

    def __init__(
        self,
        design: Design,
        X: np.ndarray,
        columns: list[str],
        features: FeatureMatrix,
        names: pd.Index,
    ) -> None:
        if len(design.random) > 1 or design.random[0].names != ["Intercept"]:
            raise InputError(
                "PFA takes one random term, an intercept such as (1 | patient). Name the largest "
                "unit that was sampled independently, and make any other grouping a fixed term."
            )
        super().__init__(design, X, columns, features, names)
        self.subjects = design.random[0].grouping

    @cached_property
    def _cells(self) -> np.ndarray:
        """A code for each sample, shared by those with the same subject and row of the design."""
        keys = np.column_stack([self.subjects.codes, self.design.X])
        return np.unique(keys, axis=0, return_inverse=True)[1].ravel()

    def _varies_within(self, weights: np.ndarray) -> bool:
        """Tell whether differences within subjects can estimate a contrast."""
        X, codes = self.design.X, self.subjects.codes
        first = np.unique(codes, return_index=True)[1]
        return can_estimate(Aliasing.of(X - X[first[codes]]), weights)

    def _averaged(
        self, units: np.ndarray, weights: np.ndarray, within: bool
    ) -> tuple[ManyResponses, np.ndarray]:
        """Build the model of each unit's weighted mean; also return each unit's first sample."""
        kept = np.flatnonzero(weights > 1e-8 * weights.max())
        _, first, codes = np.unique(units[kept], return_index=True, return_inverse=True)
        shares = weights[kept] / np.bincount(codes, weights[kept])[codes]
        mean = sparse.csr_array((shares, (codes, kept)), shape=(len(first), len(units)))
        first, source = kept[first], self.features.values
        # A unit's mean may omit a missing sample only if its samples all have the same design row.
        mixed = np.bincount(codes, self._cells[kept] != self._cells[first][codes]) > 0
        values = np.empty((len(first), source.shape[1]), order="F")
        for where in column_blocks(*source.shape):
            gaps = np.isnan(source[:, where])
            seen = mean @ (1.0 - gaps)
            seen[(seen == 0) | (mixed[:, None] & (seen < 1 - 1e-8))] = np.nan
            values[:, where] = mean @ np.where(gaps, 0.0, source[:, where]) / seen
        features = replace(self.features, values=values, n_missing=np.isnan(values).sum(axis=0))
        X, columns = mean @ self.design.X, self.design.names
        if within:
            X = np.column_stack([X, np.eye(self.subjects.size)[self.subjects.codes[first]]])
            columns = columns + [self.subjects.name] * self.subjects.size
        if Aliasing.of(X).kept.sum() >= len(X):
            raise InputError(
                f"There are too few levels of {self.subjects.name!r}, {self.subjects.size:,}, for "
                "this design. Replicates of one subject cannot show how subjects vary."
            )
        return ManyResponses(self.design, X, columns, features, self.names), first

    @cached_property
    def _within(self) -> tuple[ManyResponses, np.ndarray]:
        return self._averaged(self._cells, np.ones(len(self.X)), within=True)

    @cached_property
    def _between(self) -> tuple[ManyResponses, np.ndarray]:
        return self._averaged(self.subjects.codes, np.ones(len(self.X)), within=False)

    def fit(self, options: PFAOptions, earlier: Outcome | None = None) -> Outcome:
        """Test a contrast within the subjects if it can be, and otherwise between them."""
        (contrast, groups), subjects = self._hypothesis(options), self.subjects
        weights = self._estimable(contrast)
        if self._varies_within(contrast.weights):
            source, first = self._within
            padded = np.pad(contrast.weights, ((0, 0), (0, subjects.size)))
            contrast, labels = replace(contrast, weights=padded), self.design.index[first]
            note = f"The contrast is tested within each of the {subjects.size:,} levels of "
        else:
            source, first = self._between
            if not can_estimate(source.aliasing, contrast.weights):
                # For example, groups compared at one of several times: average only the samples
                # that enter the contrast.
                rows = self.regression.basis @ self.regression.axes(weights)[0]
                source, first = self._averaged(subjects.codes, np.sqrt(leverages(rows)), False)
            if not can_estimate(source.aliasing, contrast.weights):
                raise InputError(
                    f"The contrast {contrast.label!r} lies partly within {subjects.name!r} and "
                    "partly between its levels. Test those parts separately."
                )
            labels = subjects.labels[subjects.codes[first]]
            note = f"The contrast is tested on the means of the {len(first):,} levels of "
        if groups is not None:
            groups = np.unique(groups[first], return_inverse=True)[1]
        if earlier and earlier.plain and earlier.plain.regression is not source.regression:
            earlier = None
        outcome = source.test(contrast, groups, options, earlier)
        return replace(outcome, samples=labels, replicates=f"{note}{subjects.name!r}.")
