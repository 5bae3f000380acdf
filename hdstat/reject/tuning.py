"""Choose the two-stage model's weight, p1 and p2 by adjusted NPV on held-out accounts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from hdstat.core.resampling import run_tasks
from hdstat.reject.bands import LOOSE, fit_slices, ridge_for
from hdstat.reject.batch import Batch
from hdstat.reject.book import AB, AG, Book
from hdstat.reject.calibration import Calibration
from hdstat.reject.evaluation import unit_values, units
from hdstat.reject.logistic import EVENTS_PER_PARAMETER
from hdstat.reject.rule import quota
from hdstat.solvers import newton

GRIDS = {
    "coarse": (2.0 ** np.arange(6), np.arange(11) / 10, np.array([0, 0.2, 0.4, 0.55, 0.7])),
    "fine": (np.arange(1.0, 42), np.arange(21) / 20, np.arange(15) / 20),
}

_PUBLISHED_START = (0.4, 0.55)
_BLOCK = 8192


@dataclass(frozen=True)
class _Side:
    """The training or the validation accounts, with the scored rows whitened."""

    Z: np.ndarray
    book: Book

    def cut(self, beta: np.ndarray, rate: float, p1: np.ndarray, p2: np.ndarray) -> _Ranked:
        """Sort the scored rows, and find where each p1 and p2 ends the band."""
        score = self.Z @ beta.astype(self.Z.dtype)
        order = np.argsort(score)
        score = score[order]
        marks = np.r_[-np.inf, score[self.book.first[order]], np.inf]
        scored, base = len(marks) - 2, int(self.book.first.sum())
        tops = [marks[max(scored + 1 - quota(share * rate, base), 0)] for share in p1]
        bottoms = [marks[quota(share, scored) + 1] if share else -np.inf for share in p2]
        return _Ranked(order, np.searchsorted(score, bottoms), np.searchsorted(score, tops))


@dataclass(frozen=True)
class _Ranked:
    order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@dataclass(frozen=True)
class Split:
    """Training and validation rows, and what a validation row's unit loses if it is rejected."""

    train: _Side
    valid: _Side
    rate: float
    value: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(
        cls, batch: Batch, held: np.ndarray, rate: float, margin: float, calibration: Calibration
    ) -> Split:
        """Hold out the marked rows of a batch."""
        X = batch.X
        moments = newton.gram(X, np.ones(len(X))) / len(X)
        scale = np.sqrt(moments.diagonal()) + (moments.diagonal() == 0)
        # Uncorrelated columns of unit size make single precision safe.
        root = linalg.cholesky(moments / np.outer(scale, scale) + 1e-12 * np.eye(len(scale)))
        whiten = linalg.solve_triangular(root, np.eye(len(scale))) / scale[:, None]
        sides = []
        for keep in (~held, held):
            Z, done = np.empty((keep[: len(X)].sum(), X.shape[1]), dtype=np.float32), 0
            for i in range(0, len(X), _BLOCK):
                block = X[i : i + _BLOCK][keep[: len(X)][i : i + _BLOCK]] @ whiten
                Z[done : done + len(block)] = block
                done += len(block)
            sides.append(_Side(Z, batch.book[keep]))
        book = sides[1].book
        return cls(sides[0], sides[1], rate, unit_values(book, margin, calibration), units(book)[0])

    @property
    def usable(self) -> bool:
        """Whether there is enough fraud to train on, and something to reject in validation."""
        good = self.train.book.good[: len(self.train.Z)]
        enough = min(good.sum(), (~good).sum()) >= EVENTS_PER_PARAMETER * self.train.Z.shape[1]
        return bool(enough and len(self.valid.Z) and quota(self.rate, self.valid.book.first.sum()))


class _Criterion:
    """Adjusted NPV as a function of the rejected validation rows, in sorted order."""

    def __init__(self, split: Split, order: np.ndarray) -> None:
        sizes = np.bincount(split.unit)
        shares = split.value / sizes[split.unit]
        self.everything = shares.sum()
        # Most units are one row. Only the others need counting; unit 0 stands for the rest.
        several = np.r_[False, sizes > 1]
        self.unit = np.where(sizes > 1, np.cumsum(several)[1:], 0)[split.unit[order]]
        self.single = np.where(self.unit == 0, shares[order], 0)
        self.sizes = np.r_[-1, sizes[sizes > 1]]
        self.values = np.r_[0, np.bincount(split.unit, shares)[sizes > 1]]

    def __call__(self, rejected: np.ndarray) -> float:
        whole = np.bincount(self.unit[rejected], minlength=len(self.sizes)) == self.sizes
        return self.everything - self.single[rejected].sum() - self.values[whole].sum()


def _second_stages(
    split: Split, ranked: _Ranked, wanted: np.ndarray, previous: np.ndarray
) -> np.ndarray:
    """Return the coefficients of each wanted (p1, p2) that has enough frauds, else NaN."""
    segment = split.train.book.segment[ranked.order]
    usable = (segment == AG) | (segment == AB)
    y, before = (segment[usable] == AB).astype(np.float32), np.r_[0, np.cumsum(usable)]
    start, stop = np.broadcast_arrays(before[ranked.starts], before[ranked.stops, None])
    frauds = np.r_[0, np.cumsum(y, dtype=float)]
    events = frauds[stop] - frauds[start]
    least = EVENTS_PER_PARAMETER * previous.shape[-1]
    cells = wanted & (np.minimum(events, stop - start - events) >= least)
    found = np.full_like(previous, np.nan)
    if cells.any():
        Z, spans = split.train.Z[ranked.order[usable]], np.column_stack([start[cells], stop[cells]])
        fewest = slice(*spans[events[cells].argmin()])
        guess, ridge = previous[cells], ridge_for(Z[fewest], y[fewest])
        known = ~np.isnan(guess[:, 0])
        if not known.any():
            rows = slice(spans.min(), spans.max())
            guess[:] = newton.fit_glm(Z[rows], y[rows], ridge=ridge, tol=LOOSE).beta
        elif not known.all():
            nearest = np.abs(spans[~known, None] - spans[known]).sum(axis=2).argmin(axis=1)
            guess[~known] = guess[known][nearest]
        found[cells] = fit_slices(Z, y, spans, guess, ridge)
    return found


def _validate(split: Split, ranked: _Ranked, second: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Return each cell's NPV when it rejects the same number of validation first attempts."""
    valid, criterion = split.valid, _Criterion(split, ranked.order)
    Z, first = valid.Z[ranked.order], valid.book.first[ranked.order]
    retrial = np.where(first, 0, -np.inf).astype(Z.dtype)
    ahead, everyone = np.r_[np.cumsum(first[::-1])[::-1], 0], np.arange(len(Z))
    count, npv = quota(split.rate, valid.book.first.sum()), np.full(second.shape[:2], np.nan)
    for i in np.flatnonzero(alone):
        npv[i] = criterion(everyone[ranked.stops[i] :])
    for j, start in enumerate(ranked.starts):
        cells = np.flatnonzero(~np.isnan(second[:, j, 0]))
        for i, scores in zip(cells, second[cells, j].astype(Z.dtype) @ Z[start:].T, strict=True):
            stop = ranked.stops[i]
            left = count - ahead[stop]
            if not 0 < left <= ahead[start] - ahead[stop]:
                continue
            rivals = scores[: stop - start] + retrial[start:stop]
            rivals.partition(-left)
            chosen = start + np.flatnonzero(scores[: stop - start] >= rivals[-left])
            npv[i, j] = criterion(np.concatenate([chosen, everyone[stop:]]))
    return npv


def _surfaces(weights: np.ndarray, split: Split, p1: np.ndarray, p2: np.ndarray) -> np.ndarray:
    """Return the NPV by weight, p1 and p2. Each weight starts from the fits of the last."""
    rows, Z = split.train.book[: len(split.train.Z)], split.train.Z
    y, beta = (~rows.good).astype(Z.dtype), None
    second = np.full((len(p1), len(p2), Z.shape[1]), np.nan)
    found, ridge = [], ridge_for(Z, y)
    for weight in weights:
        each = np.where(rows.segment == AB, weight, 1).astype(Z.dtype)
        beta = newton.fit_glm(Z, y, weights=each, ridge=ridge, start=beta, tol=LOOSE).beta
        ranked = split.train.cut(beta, split.rate, p1, p2)
        second = _second_stages(split, ranked, (p1 < 1)[:, None], second)
        found.append(_validate(split, split.valid.cut(beta, split.rate, p1, p2), second, p1 == 1))
    return np.array(found)


def search_grid(split: Split, axes: Sequence[np.ndarray], n_jobs: int = 1) -> np.ndarray:
    """Return the validation NPV of every cell; NaN where the second stage has too few frauds."""
    weights, p1, p2 = axes
    # The runs do not depend on n_jobs, so neither do the warm starts.
    runs = np.array_split(weights, min(len(weights), max(2, len(weights) // 10)))
    job = partial(_surfaces, split=split, p1=p1, p2=p2)
    return np.concatenate(run_tasks(job, runs, n_jobs=n_jobs, label="Tuning"))


def best_cell(npv: np.ndarray) -> tuple[int, int, int]:
    """Return the best cell. Ties go to the larger p1, then the smaller weight and p2."""
    values = np.where(np.isnan(npv), -np.inf, npv)
    top = float(values.max())
    cells = np.argwhere(values >= top - 1e-12 * abs(top)).tolist()
    i, j, k = min(cells, key=lambda cell: (-cell[1], cell[0], cell[2]))
    return i, j, k


def search_alternating(split: Split, axes: Sequence[np.ndarray], n_jobs: int = 1) -> np.ndarray:
    """Take turns at the best weight and the best (p1, p2). Cells not visited stay NaN."""
    weights, p1, p2 = axes
    npv = np.full([len(axis) for axis in axes], np.nan)
    j, k = (int(np.abs(a - b).argmin()) for a, b in zip((p1, p2), _PUBLISHED_START, strict=True))
    visited: set[int] = set()
    while True:
        line = search_grid(split, [weights, p1[[j]], p2[[k]]], n_jobs)[:, 0, 0]
        npv[:, j, k] = np.where(np.isnan(npv[:, j, k]), line, npv[:, j, k])
        i = best_cell(npv[:, [j]][:, :, [k]])[0]
        if i in visited:
            return npv
        visited.add(i)
        plane = search_grid(split, [weights[[i]], p1, p2])[0]
        npv[i] = np.where(np.isnan(npv[i]), plane, npv[i])
        _, j, k = best_cell(npv[[i]])


SEARCHES = {"grid": search_grid, "alternating": search_alternating}


@dataclass(frozen=True)
class Tuned:
    """The validation NPV over the `axes` weight, p1 and p2."""

    axes: Sequence[np.ndarray]
    npv: np.ndarray
    search: str

    @property
    def informative(self) -> bool:
        """Whether any cell had enough frauds to be judged."""
        return not np.isnan(self.npv).all()

    @property
    def best(self) -> tuple[float, ...]:
        """The best settings; with too few frauds, the least weight and no second stage."""
        if not self.informative:
            return float(self.axes[0][0]), 1.0, 0.0
        return tuple(float(axis[i]) for axis, i in zip(self.axes, best_cell(self.npv), strict=True))


def tune(split: Split, axes: Sequence[np.ndarray], search: str, n_jobs: int = 1) -> Tuned:
    """Judge the cells of a grid."""
    if not split.usable:
        return Tuned(axes, np.full([len(axis) for axis in axes], np.nan), search)
    return Tuned(axes, SEARCHES[search](split, axes, n_jobs), search)
