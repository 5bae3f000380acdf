"""The record of a fitted classifier, which its results, reports and plots only read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.formula.design import Design
from hdstat.core.results import FitRecord
from hdstat.core.tuning import Curve, Tuning
from hdstat.discriminant.calibration import Calibration
from hdstat.discriminant.methods.rules import DecisionRule
from hdstat.discriminant.methods.screening import ScreenedColumns
from hdstat.discriminant.performance import Performance
from hdstat.discriminant.search import NestedSearch


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClassifierRecord(FitRecord):
    """A rule, with all that is needed to cross-validate the procedure that found it.

    `priors` has an entry for each of the design's classes, and `groups` a code for each row.
    The search sees the design's `columns`: those that are neither `constant` nor `aliased`.
    """

    design: Design
    priors: np.ndarray
    groups: np.ndarray
    constant: list[str]
    aliased: list[str]
    columns: np.ndarray
    search: NestedSearch

    @property
    def rule(self) -> DecisionRule:
        """The rule, on the standardised `features`."""
        return self.search.rule

    @property
    def chosen(self) -> dict[str, Any]:
        """The values of the tuning parameters that gave `rule`."""
        return self.search.method.point(self.search.chosen)

    @cached_property
    def features(self) -> ScreenedColumns:
        """The columns of the design that passed screening, with their centres and scales."""
        features = self.search.whole.features
        return replace(features, columns=self.columns[features.columns])

    @cached_property
    def screened(self) -> np.ndarray:
        """The names of `features`."""
        return np.array(self.design.names, dtype=object)[self.features.columns]

    @cached_property
    def tuning(self) -> Tuning | None:
        """The criterion over the grid, if there was a choice."""
        search, axes = self.search, self.search.method.axes
        if search.by == "cv":
            curve = Curve(search.method.losses(*search.out_of_fold())[0])
            return Tuning(axes, curve, search.chosen, search.method.criterion, search.n_folds)
        curve = Curve(np.array([rule.ebic for rule in search.whole.rules]))
        return Tuning(axes, curve, search.chosen, "EBIC") if search.by else None

    @cached_property
    def used(self) -> np.ndarray:
        """The positions among `screened` that the rule uses, largest coefficients first."""
        rule = self.rule
        weight = np.abs(rule.linear) if rule.linear.ndim == 1 else np.ptp(rule.linear, axis=1)
        np.add.at(weight, rule.pairs.ravel(), np.tile(np.abs(rule.products), 2))
        return np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)]

    @cached_property
    def terms(self) -> pd.DataFrame:
        """The terms' coefficients in the data's units, and on standardised columns.

        With more than two classes, each of those two has a column for each class.
        """
        rule, center, scale = self.rule, self.features.center, self.features.scale
        (i, j), used = rule.pairs, np.sort(self.used)
        if rule.linear.ndim > 1:
            linear, index = rule.linear / scale[:, None], ["Intercept", *self.screened[used]]
            parts = {
                "estimate": np.vstack([rule.intercept - center @ linear, linear[used]]),
                "standardized": np.vstack([rule.intercept, rule.linear[used]]),
            }
            frames = {key: pd.DataFrame(v, index, self.design.classes) for key, v in parts.items()}
            return pd.concat(frames, axis=1)
        products, linear = rule.products / (scale[i] * scale[j]), rule.linear / scale
        intercept = rule.intercept - linear @ center + products @ (center[i] * center[j])
        np.subtract.at(linear, np.r_[i, j], np.r_[products * center[j], products * center[i]])
        pairs = zip(self.screened[i], self.screened[j], strict=True)
        names = [
            "Intercept",
            *self.screened[used],
            *(f"{a}^2" if a == b else f"{a}:{b}" for a, b in pairs),
        ]
        columns = {
            "estimate": np.r_[intercept, linear[used], products],
            "standardized": np.r_[rule.intercept, rule.linear[used], rule.products],
        }
        return pd.DataFrame(columns, names)

    @property
    def standardized(self) -> Any:
        """The non-zero coefficients on standardised columns, the largest first."""
        values = self.terms["standardized"].iloc[1:]
        if values.ndim > 1:
            return values.loc[self.screened[self.used]]
        values = values.rename(None)
        return values[values != 0].sort_values(key=np.abs, ascending=False, kind="stable")

    @cached_property
    def performance(self) -> Performance:
        """The scores from a cross-validation of the whole procedure."""
        scores, called = self.search.held_out(self.groups)
        return Performance(scores, called, self.search.y, self.priors, self.groups)

    @cached_property
    def calibration(self) -> Calibration:
        """The curve from scores to probabilities, fitted out of fold."""
        if not self.rule.n_terms:
            return Calibration(np.log(self.priors))
        return self.search.calibration(self.search.chosen, self.groups)

    def on_folds(self, folds: np.ndarray) -> ClassifierRecord:
        """Return the record of the same procedure on these folds."""
        s = self.search
        if np.array_equal(folds, s.folds):
            return self
        return replace(self, search=NestedSearch(s.method, s.X, s.y, folds, s.by or "cv", s.n_jobs))
