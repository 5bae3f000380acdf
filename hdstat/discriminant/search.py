"""Cross-validation of a whole procedure: screening, scaling, fitting and tuning."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.core.resampling import run_tasks
from hdstat.core.tuning import choose_folds, content_order
from hdstat.covariance.matrices import deviations
from hdstat.discriminant.calibration import Calibration, calibrate_scores
from hdstat.discriminant.methods.rules import DecisionRule, Method, by_class
from hdstat.discriminant.methods.screening import ScreenedColumns, screen, screen_by_rank


def stratified_folds(
    design: Design, X: np.ndarray, n_folds: int, seed: int, groups: Any, folds: Any
) -> np.ndarray:
    """Assign folds that depend neither on the rows' order nor on the classes' names."""
    y = design.y.astype(np.intp)
    counts = np.bincount(y)
    spread: np.ndarray = np.zeros(len(counts))
    # Classes of equal size are ordered by their distance from the overall mean.
    if len(set(counts)) < len(counts):
        squares = deviations(X) ** 2
        spread = np.bincount(y, squares @ (1 / squares.sum(axis=0))).round(7)
    strata = np.argsort(np.lexsort((spread, counts)))[y]
    order = content_order(strata, X)
    folds = choose_folds(
        design, n_folds, seed, groups=groups, folds=folds, strata=strata, order=order
    )
    for code, label in enumerate(design.classes):
        if (count := len(np.unique(folds[design.y == code]))) < 3:
            raise InputError(
                f"Class {label!r} lies in only {count} of the folds. The held-out error leaves out "
                "two at a time, so each class needs at least 3 groups or folds."
            )
    return folds


@dataclass(frozen=True)
class Trial:
    """The grid fitted to some rows, and the `scores` that its rules give the other rows."""

    features: ScreenedColumns
    rules: list[DecisionRule]
    scores: np.ndarray


def _trial(method: Method, X: np.ndarray, y: np.ndarray, held: np.ndarray) -> Trial:
    if method.by_rank:
        features, Z = screen_by_rank(X, y, held, method.screen)
    else:
        # Taking from the transpose keeps each column's values together.
        train = X.T.compress(~held, axis=1).T
        features, Z = screen(train, y[~held] == 1, method.screen, method.by_spread)
    if len(features.columns):
        rules = method.rules(Z, y[~held] if method.many_classes else y[~held] == 1)
    else:
        rules = [method.empty(0)] * math.prod(method.shape)
    new = features(X, held)
    return Trial(features, rules, np.stack([rule(new) for rule in rules], axis=1))


class NestedSearch:
    """A method tuned on all rows, with the cross-validation of that tuning on demand.

    Parameters
    ----------
    method : Method
    X, y : ndarray
        y holds the codes of the classes.
    folds : ndarray
    by : {"cv", "ebic"}
    n_jobs : int

    Attributes
    ----------
    by : {"cv", "ebic", None}
        None if the grid has one point.
    whole : Trial
        The grid on all rows.
    chosen : int
    rule : DecisionRule
    """

    def __init__(
        self, method: Method, X: np.ndarray, y: np.ndarray, folds: np.ndarray, by: str, n_jobs: int
    ) -> None:
        self.method, self.X, self.y, self.folds, self.n_jobs = method, X, y, folds, n_jobs
        self.by = by if math.prod(method.shape) > 1 else None
        self.n_folds = int(folds.max()) + 1
        self._trials: dict[tuple[int, ...], Trial] = {}
        self._run([(), *self._leaving_out(1 if self.by == "cv" else 0)], "Tuning")
        self.whole = self._trials[()]
        self.chosen, self.rule = self._finish()

    def _finish(self) -> tuple[int, DecisionRule]:
        """Refit the best rule accurately, or the next best if that changes its scores much."""
        Z = self.whole.features(self.X)
        y = self.y if self.method.many_classes else self.y == 1
        drifted: list[tuple[int, DecisionRule]] = []
        for at in self._ranking(()).tolist():
            rough = self.whole.rules[at]
            rule = self.method.finish(Z, y, rough, at) if Z.size else rough
            if np.std(rule(Z) - rough(Z)) <= 0.25 * np.std(rough(Z)) and (
                rule.usable or not drifted
            ):
                return at, rule
            drifted.append((at, rule))
        return drifted[0]

    def _leaving_out(self, count: int) -> list[tuple[int, ...]]:
        return list(combinations(range(self.n_folds), count))

    def _run(self, left_out: list[tuple[int, ...]], label: str) -> None:
        """Fit the grid without each of these sets of folds, unless that is done."""
        missing = [key for key in dict.fromkeys(left_out) if key not in self._trials]
        if missing:
            task = partial(_trial, self.method, self.X, self.y)
            held = [np.isin(self.folds, key) for key in missing]
            found = run_tasks(task, held, n_jobs=self.n_jobs, label=label)
            self._trials.update(zip(missing, found, strict=True))

    def out_of_fold(self, without: tuple[int, ...] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores at every grid point, and the classes, of the rows of other folds.

        No score comes from a fit that saw its own fold or the folds `without`.
        """
        keys = {k: tuple(sorted((k, *without))) for k in range(self.n_folds) if k not in without}
        self._run(list(keys.values()), "Cross-validating")
        scores = np.empty((len(self.y), *self._trials[()].scores.shape[1:]))
        for fold, key in keys.items():
            own = self.folds[np.isin(self.folds, key)] == fold
            scores[self.folds == fold] = self._trials[key].scores[own]
        rows = ~np.isin(self.folds, without)
        return scores[rows], self.y[rows]

    def calibration(
        self, at: int, groups: np.ndarray, without: tuple[int, ...] = ()
    ) -> Calibration:
        """Fit the probabilities of a point of the grid, without some folds."""
        (scores, y), priors = self.out_of_fold(without), self.method.priors
        n_groups = len(np.unique(groups[~np.isin(self.folds, without)]))
        return calibrate_scores(by_class(scores[:, at], priors), y, priors, len(y) / n_groups)

    def _ranking(self, without: tuple[int, ...]) -> np.ndarray:
        """Order the grid from best to worst, as tuning would without those folds."""
        rules = self._trials[without].rules
        keys = [np.array([rule.ebic for rule in rules])]
        if self.by == "cv":
            keys = self.method.losses(*self.out_of_fold(without))[::-1]
        # In single precision, rules that differ only by rounding tie, and the first one wins.
        keys = [key.astype(np.float32) for key in keys]
        return np.lexsort([*keys, np.array([not rule.usable for rule in rules])])

    def held_out(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Score and classify each row by a rule that never saw its fold, not even to calibrate.

        The inner folds are the other outer folds, so each pair of folds is left out only once.
        """
        self._run(self._leaving_out(1) + self._leaving_out(2), "Estimating the error")
        scores = np.empty((len(self.y), *self.whole.scores.shape[2:]))
        called = np.empty_like(self.y)
        for fold in range(self.n_folds):
            best, rows = self._ranking((fold,))[0], self.folds == fold
            scores[rows] = self._trials[fold,].scores[:, best]
            curve = self.calibration(best, groups, (fold,))
            called[rows] = curve(by_class(scores[rows], self.method.priors)).argmax(axis=1)
        return scores, called
