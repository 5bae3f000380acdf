"""A logistic fit over a ledger's batches, with a ridge fallback and a clustered covariance."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.errors import InputError
from hdstat.core.results import FitRecord
from hdstat.reject.card.smoothing import Smooth
from hdstat.reject.fitting.batch import Batch, moments
from hdstat.reject.ledger.entries import stable_order
from hdstat.reject.ledger.evidence import Target
from hdstat.reject.partitions.parts import Parts
from hdstat.solvers import newton
from hdstat.solvers.families import BINOMIAL

EVENTS_PER_PARAMETER = 2

_PILOT_ROWS = 100_000
_THIN = 4
_CHUNK = 2048

_Problem = tuple[np.ndarray, np.ndarray, np.ndarray]


class OneClassError(InputError):
    """The rows of a fit are all good or all bad."""


@dataclass(frozen=True)
class Stage:
    """A fitted logistic model. If `fallback` gives a reason, it was fitted with the `ridge`.

    With binned features, `beta` is the merged form of the `smooth` fit.
    """

    beta: np.ndarray
    target: Target
    record: FitRecord
    nobs: int
    events: float
    ridge: np.ndarray
    fallback: str = ""
    smooth: Smooth | None = None

    @property
    def unmerged(self) -> np.ndarray:
        """The coefficients before any merging of cells."""
        return self.smooth.beta if self.smooth else self.beta

    @property
    def llf(self) -> float:
        """The weighted log-likelihood."""
        return float(self.ridge @ self.beta**2 / 2 - self.record.objective)


def _problem(batch: Batch, target: Target) -> _Problem:
    y, weights = target(batch)
    return batch.X, y.astype(float, copy=False), weights.astype(float, copy=False)


def _size(problem: _Problem) -> np.ndarray:
    _, y, weights = problem
    return np.array([np.count_nonzero(weights), y @ (weights > 0)])


def _checked(n: float, events: float) -> tuple[int, float]:
    if min(events, n - events) < 0.5:
        raise OneClassError(f"{n:,.0f} rows, of which {events:,.0f} count as fraud")
    return int(n), float(events)


def count_classes(batches: Parts[Batch], target: Target) -> tuple[int, float]:
    """Return the rows of a fit and how many count as fraud, or refuse rows of one class."""
    return _checked(*batches.map(_problem, target).total(_size))


def _thinned(problem: _Problem, stride: int) -> _Problem:
    X, y, weights = problem
    rows = np.flatnonzero(weights)[::stride]
    return X.T.take(rows, axis=1), y[rows], weights[rows]


def _sums(problem: _Problem, beta: np.ndarray, hessian: bool) -> newton.Sums:
    return newton.glm_sums(*problem[:2], beta, weights=problem[2], hessian=hessian)


def _pilot(
    problems: Parts[_Problem], n: int, events: float, p: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return starting values and an approximate Hessian from a systematic subsample.

    The subsample aims to keep about five events for each parameter.
    """
    stride = max(int(min(newton.PILOT_STRIDE, events / (5 * p))), n // _PILOT_ROWS, 1)
    pieces = zip(*problems.gather(_thinned, stride), strict=True)
    columns, y, weights = (np.concatenate(piece, axis=-1) for piece in pieces)
    start = newton.pilot_fit(columns.T, y, weights=weights)
    if stride < _THIN:
        return start, None
    hessian = _sums((columns.T, y, weights), start, True).hessian
    # The ridge limits the step for a level that has few rows in the subsample.
    return start, stride * (hessian + np.diag(np.ptp(columns, axis=1) ** 2 * weights.mean() / 4))


def fit_stage(batches: Parts[Batch], target: Target, p: int, max_iter: int = 100) -> Stage:
    """Maximise the weighted likelihood; with few frauds or no maximum, add a ridge."""
    problems = batches.map(_problem, target)
    n, events = _checked(*problems.total(_size))
    rarer = min(events, n - events)
    start, rough = _pilot(problems, n, rarer, p)

    def evaluate(beta: np.ndarray, hessian: bool) -> newton.Sums:
        if rough is not None and np.array_equal(beta, start):  # good enough for the first step
            return replace(problems.total(_sums, beta, False), hessian=rough)
        return problems.total(_sums, beta, hessian)

    solve = partial(newton.minimize, evaluate, start, max_iter=max_iter)
    ridge, reason = np.zeros(p), ""
    if rarer < EVENTS_PER_PARAMETER * p:
        kind = "frauds" if rarer == events else "good rows"
        reason = f"it has only {rarer:,.0f} {kind} for {p} coefficients"
    elif (found := solve()).separated:
        reason = "some features separate its classes, as a level without any fraud does"
    elif found.singular:
        reason = "some features are collinear in its rows"
    if reason:
        ridge = moments(batches)[1][:-1]  # a unit ridge on standardised slopes
        found = solve(ridge=ridge)
    message = "Raise max_iter, or simplify the formula."
    record = FitRecord(found.converged, found.iterations, found.value, message=message)
    return Stage(found.beta, target, record, n, events, ridge, reason)


def account_totals(batch: Batch, *multipliers: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Yield, for a few thousand accounts at a time, their totals of `X` times each multiplier.

    A last column holds the totals of the multiplier itself.
    """
    rows, account = np.flatnonzero(np.any(multipliers, axis=0)), batch.scored.account
    rows = rows[stable_order(account[rows])]
    starts = np.flatnonzero(np.diff(account[rows], prepend=-1, append=-1))
    for i in range(0, len(starts) - 1, _CHUNK):
        ends = starts[i : i + _CHUNK + 1]
        own = rows[ends[0] : ends[-1]]
        X = np.ones((len(own), batch.X.shape[1] + 1))
        X[:, :-1] = batch.X[own]
        layout = np.arange(len(own)), ends - ends[0]
        yield [sparse.csr_array((values[own], *layout)) @ X for values in multipliers]


def cluster_meat(scores: Iterable[np.ndarray], p: int) -> np.ndarray:
    """Sum the outer products of the accounts' scores, which come in blocks."""
    return sum((block.T @ block for block in scores), np.zeros((p, p)))


def residuals(batch: Batch, stage: Stage) -> np.ndarray:
    """Return the weighted residuals, which times the rows of `X` give the likelihood's scores."""
    _, y, weights = _problem(batch, stage.target)
    return weights * (y - BINOMIAL.mean(batch.score(stage.beta)))


def _meat(batch: Batch, stage: Stage) -> np.ndarray:
    totals = account_totals(batch, residuals(batch, stage))
    return cluster_meat((own[:, :-1] for (own,) in totals), len(stage.beta))


def _curvature(batch: Batch, stage: Stage) -> tuple[Any, int]:
    problem = _problem(batch, stage.target)
    accounts = int(np.count_nonzero(np.bincount(batch.scored.account[problem[2] > 0])))
    return _sums(problem, stage.beta, True).hessian, accounts


def bread(batches: Parts[Batch], stage: Stage) -> tuple[np.ndarray, int]:
    """Return the inverse Hessian and the number of accounts."""
    hessians, accounts = zip(*batches.gather(_curvature, stage), strict=True)
    return newton.invert(sum(hessians) + np.diag(stage.ridge))[0], sum(accounts)


def clustered_cov(
    batches: Parts[Batch], stage: Stage, meat: np.ndarray | None = None
) -> np.ndarray:
    """Return the sandwich covariance over G accounts, times G / (G - 1)."""
    inverse, accounts = bread(batches, stage)
    meat = batches.total(_meat, stage) if meat is None else meat
    return inverse @ meat @ inverse * (accounts / max(accounts - 1, 1))
