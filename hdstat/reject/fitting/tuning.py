"""Choose the two-stage model's weight, p1 and p2 by adjusted NPV on held-out accounts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.errors import InputError
from hdstat.core.resampling import run_tasks
from hdstat.core.tuning import Curve, Tuning
from hdstat.reject.fitting.batch import Batch, nested
from hdstat.reject.fitting.cards import condensed
from hdstat.reject.fitting.logistic import EVENTS_PER_PARAMETER, OneClassError
from hdstat.reject.fitting.methods import two_stage
from hdstat.reject.fitting.rule import quota
from hdstat.reject.fitting.slices import LOOSE, fit_slices, ridge_for, slice_ridges
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.ledger.entries import AB, AG, RG, draw
from hdstat.reject.ledger.evaluation import unit_values, units
from hdstat.solvers import newton

GRIDS = {
    "coarse": (2.0 ** np.arange(6), np.arange(11) / 10, np.array([0, 0.2, 0.4, 0.55, 0.7])),
    "fine": (np.arange(1.0, 42), np.arange(21) / 20, np.arange(15) / 20),
}

VALIDATION = 0.3

_PUBLISHED_START = (0.4, 0.55)
_BLOCK = 4096
_MOST_CELLS = 1_000_000


def grid_axes(given: Sequence[Any], grid: str, rate: float) -> list[np.ndarray]:
    """Return the weights, p1 and p2 to try: those `given`, or else the named grid's."""
    limits = {"weight": (1, 1e6), "p1": (0, 1), "p2": (0, 1 - rate + 1e-12)}
    defaults, axes = GRIDS[check_choice("grid", grid, GRIDS)], []
    for (name, ends), values, usual in zip(limits.items(), given, defaults, strict=True):
        values = usual[usual <= ends[1]] if values is None else values
        axes.append(np.unique([check_number(name, v, *ends) for v in np.ravel(values).tolist()]))
    if not 0 < np.prod([len(axis) for axis in axes], dtype=float) <= _MOST_CELLS:
        raise InputError(f"weight, p1 and p2 must make a grid of 1 to {_MOST_CELLS:,} cells.")
    if (axes[1] == 1).all():  # without a second stage p2 changes nothing
        axes[2] = axes[2][:1]
    return axes


@dataclass(frozen=True)
class _Side:
    """The training or the validation accounts: all their rows, and in `Z` the scored ones."""

    Z: np.ndarray
    first: np.ndarray
    segment: np.ndarray

    def cut(self, beta: np.ndarray, rate: float, p1: np.ndarray, p2: np.ndarray) -> _Ranked:
        """Sort the scored rows, and find where each p1 and p2 ends the band."""
        score = self.Z @ beta.astype(self.Z.dtype)
        order = np.argsort(score)
        score = score[order]
        marks = np.r_[-np.inf, score[self.first[order]], np.inf]
        scored, base = len(marks) - 2, int(self.first.sum())
        tops = [marks[max(scored + 1 - int(quota(share * rate, base)), 0)] for share in p1]
        bottoms = [marks[int(quota(share, scored)) + 1] if share else -np.inf for share in p2]
        return _Ranked(order, np.searchsorted(score, bottoms), np.searchsorted(score, tops))


@dataclass(frozen=True)
class _Ranked:
    order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def _side(batch: Batch, keep: np.ndarray, whiten: np.ndarray) -> _Side:
    X, scored = batch.X, keep[: len(batch.X)]
    Z, done = np.empty((scored.sum(), X.shape[1]), dtype=np.float32), 0
    for i in range(0, len(X), _BLOCK):
        block = X[i : i + _BLOCK].T.compress(scored[i : i + _BLOCK], axis=1).T @ whiten
        Z[done : done + len(block)] = block
        done += len(block)
    return _Side(Z, batch.entries.first[keep], batch.entries.segment[keep])


@dataclass(frozen=True)
class HeldOut:
    """A split into training and validation rows.

    `unit` is each validation row's unit of counting (see `units`), and `value` is the profit that
    is forgone if all rows of that unit are rejected.
    """

    train: _Side
    valid: Callable[[], _Side]  # built at each use, so that it adds nothing to the peak of memory
    rate: float
    value: np.ndarray
    unit: np.ndarray
    usable: bool  # there is enough fraud to train on, and something to reject in validation

    @classmethod
    def of(cls, training: TrainingSet, batch: Batch, held: np.ndarray) -> HeldOut:
        """Hold out the marked rows of a batch."""
        batch = training.evidence.without(batch, held)[0]
        # For speed, the bins' effects are fitted once on the training rows, and the search fits
        # only one multiplier for each feature.
        if training.layout:
            with suppress(OneClassError):
                card = two_stage(training.task_of(batch.take(~held)), 1, 1, 0).stages[0]
                batch = condensed(batch, card.beta)[0]
        batch, kept = batch.unweighted()
        held = held[kept]
        X, rate = batch.X, training.reject_rate
        moments = newton.gram(X, np.ones(len(X))) / len(X)
        scale = np.sqrt(moments.diagonal()) + (moments.diagonal() == 0)
        # Uncorrelated columns of unit size make single precision safe.
        root = linalg.cholesky(moments / np.outer(scale, scale) + 1e-12 * np.eye(len(scale)))
        whiten = linalg.solve_triangular(root, np.eye(len(scale))) / scale[:, None]
        entries, valid = batch.entries[held], partial(_side, batch, held, whiten)
        worth = unit_values(entries, training.prices, training.calibration), units(entries)[0]
        good = batch.scored.good[~held[: len(X)]]
        enough = min(good.sum(), (~good).sum()) >= EVENTS_PER_PARAMETER * X.shape[1]
        usable = bool(enough and held[: len(X)].any() and quota(rate, int(entries.first.sum())))
        return cls(_side(batch, ~held, whiten), valid, rate, *worth, usable)


class _Criterion:
    """Adjusted NPV as a function of the rejected validation rows, in sorted order."""

    def __init__(self, split: HeldOut, order: np.ndarray) -> None:
        sizes = np.bincount(split.unit)
        shares = split.value / sizes[split.unit]
        self.everything = shares.sum()
        # Most units have one row and share the code 0. Only the others need their rejected rows
        # counted.
        several = np.r_[False, sizes > 1]
        self.unit = np.where(sizes > 1, np.cumsum(several)[1:], 0)[split.unit[order]]
        self.single = np.where(self.unit == 0, shares[order], 0)
        self.sizes = np.r_[-1, sizes[sizes > 1]]
        self.values = np.r_[0, np.bincount(split.unit, shares)[sizes > 1]]

    def __call__(self, rejected: np.ndarray) -> float:
        whole = np.bincount(self.unit[rejected], minlength=len(self.sizes)) == self.sizes
        return self.everything - self.single[rejected].sum() - self.values[whole].sum()


def _second_stages(
    split: HeldOut, ranked: _Ranked, wanted: np.ndarray, previous: np.ndarray
) -> np.ndarray:
    """Return the coefficients of each wanted (p1, p2) that has enough frauds, else NaN."""
    segment = split.train.segment[ranked.order]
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
        guess, ridge = previous[cells], slice_ridges(Z, y, spans)
        observed = ~np.isnan(guess[:, 0])
        if not observed.any():
            rows = slice(spans.min(), spans.max())
            guess[:] = newton.fit_glm(Z[rows], y[rows], ridge=ridge.max(), tol=LOOSE).beta
        elif not observed.all():
            nearest = np.abs(spans[~observed, None] - spans[observed]).sum(axis=2).argmin(axis=1)
            guess[~observed] = guess[observed][nearest]
        found[cells] = fit_slices(Z, y, spans, guess, ridge)
    return found


def _validate(
    split: HeldOut, beta: np.ndarray, second: np.ndarray, p1: np.ndarray, p2: np.ndarray
) -> np.ndarray:
    """Return each cell's NPV when it rejects the same number of validation first attempts."""
    valid = split.valid()
    ranked, base = valid.cut(beta, split.rate, p1, p2), valid.first.sum()
    Z, first = valid.Z[ranked.order], valid.first[ranked.order]
    del valid
    criterion = _Criterion(split, ranked.order)
    retrial = np.where(first, 0, -np.inf).astype(Z.dtype)
    ahead, everyone = np.r_[np.cumsum(first[::-1])[::-1], 0], np.arange(len(Z))
    count, npv = int(quota(split.rate, base)), np.full(second.shape[:2], np.nan)
    for i in np.flatnonzero(p1 == 1):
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


def _surfaces(weights: np.ndarray, split: HeldOut, p1: np.ndarray, p2: np.ndarray) -> np.ndarray:
    """Return the NPV by weight, p1 and p2. Each weight's fits start from the previous weight's."""
    segment, Z = split.train.segment[: len(split.train.Z)], split.train.Z
    y, beta = ((segment != AG) & (segment != RG)).astype(Z.dtype), None
    second = np.full((len(p1), len(p2), Z.shape[1]), np.nan)
    found, ridge = [], ridge_for(Z[y > 0])
    for weight in weights:
        each = np.where(segment == AB, weight, 1).astype(Z.dtype)
        beta = newton.fit_glm(Z, y, weights=each, ridge=ridge, start=beta, tol=LOOSE).beta
        ranked = split.train.cut(beta, split.rate, p1, p2)
        second = _second_stages(split, ranked, (p1 < 1)[:, None], second)
        found.append(_validate(split, beta, second, p1, p2))
    return np.array(found)


def search_grid(
    splits: Sequence[HeldOut], axes: Sequence[np.ndarray], n_jobs: int = 1
) -> np.ndarray:
    """Return the validation NPV of every cell; NaN where the second stage has too few frauds."""
    weights, p1, p2 = axes
    # The weights are split in the same way for any n_jobs, so the starting values are the same.
    runs = np.array_split(weights, min(len(weights), max(2, len(weights) // 10)))
    jobs = (partial(_surfaces, split=split, p1=p1, p2=p2) for split in splits)
    found = [np.concatenate(run_tasks(job, runs, n_jobs=n_jobs, label="Tuning")) for job in jobs]
    return np.sum(found, axis=0)


def best_cell(npv: np.ndarray) -> tuple[int, int, int]:
    """Return the best cell. Ties go to the larger p1, then the smaller weight and p2."""
    values = np.where(np.isnan(npv), -np.inf, npv)
    top = float(values.max())
    cells = np.argwhere(values >= top - 1e-12 * abs(top)).tolist()
    i, j, k = min(cells, key=lambda cell: (-cell[1], cell[0], cell[2]))
    return i, j, k


def search_alternating(
    splits: Sequence[HeldOut], axes: Sequence[np.ndarray], n_jobs: int = 1
) -> np.ndarray:
    """Optimise the weight and (p1, p2) alternately. Grid points that are not visited stay NaN."""
    weights, p1, p2 = axes
    npv = np.full([len(axis) for axis in axes], np.nan)
    j, k = (int(np.abs(a - b).argmin()) for a, b in zip((p1, p2), _PUBLISHED_START, strict=True))
    visited: set[int] = set()
    while True:
        line = search_grid(splits, [weights, p1[[j]], p2[[k]]], n_jobs)[:, 0, 0]
        npv[:, j, k] = np.where(np.isnan(npv[:, j, k]), line, npv[:, j, k])
        i = best_cell(npv[:, [j]][:, :, [k]])[0]
        if i in visited:
            return npv
        visited.add(i)
        plane = search_grid(splits, [weights[[i]], p1, p2])[0]
        npv[i] = np.where(np.isnan(npv[i]), plane, npv[i])
        _, j, k = best_cell(npv[[i]])


SEARCHES = {"grid": search_grid, "alternating": search_alternating}


@dataclass(frozen=True)
class Tuned:
    """The validation NPV over the `axes` weight, p1 and p2."""

    axes: Sequence[np.ndarray]
    npv: np.ndarray

    @property
    def informative(self) -> bool:
        """Whether any grid point had enough frauds to be evaluated."""
        return not np.isnan(self.npv).all()

    @property
    def best(self) -> tuple[float, ...]:
        """The best settings; with too few frauds, the least weight and no second stage."""
        if not self.informative:
            return float(self.axes[0][0]), 1.0, 0.0
        return tuple(float(axis[i]) for axis, i in zip(self.axes, best_cell(self.npv), strict=True))

    def as_tuning(self, order: Sequence[int] = (0, 1, 2)) -> Tuning:
        """Return a `Tuning` with axes in this `order`, whose score is the gap to the best NPV."""
        axes = {("weight", "p1", "p2")[i]: self.axes[i] for i in order}
        npv, cell = self.npv.transpose(order), np.take(best_cell(self.npv), order)
        chosen = int(np.ravel_multi_index(tuple(cell), npv.shape))
        shortfall = Curve(npv.flat[chosen] - npv.ravel())
        return Tuning(axes, shortfall, chosen, "Validation NPV short of the best")


def held_out_rows(
    sample: Batch, share: float, seed: int, folds: np.ndarray | None
) -> list[np.ndarray]:
    """Return the validation masks: one random `share` of accounts, or one mask for each fold."""
    if folds is None:
        return [draw(sample.key, "validation", seed) < share]
    folds = folds[sample.entries.row]
    if not nested(sample.entries.key, folds):
        raise InputError("folds puts rows of one group in different folds. Give only groups.")
    distinct = np.unique(folds)
    check_count("The number of folds", len(distinct), 2, 100)
    return [folds == fold for fold in distinct]


def tune(
    splits: Sequence[HeldOut], axes: Sequence[np.ndarray], search: str, n_jobs: int = 1
) -> Tuned:
    """Evaluate each grid point by its total NPV over the `splits`."""
    if not all(split.usable for split in splits):
        return Tuned(axes, np.full([len(axis) for axis in axes], np.nan))
    return Tuned(axes, SEARCHES[search](splits, axes, n_jobs))
