"""A logistic stage with binned features: merging its cells, and its standard errors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.results import FitRecord
from hdstat.reject.card.merging import coarsened, merger
from hdstat.reject.card.prior import Layout
from hdstat.reject.card.smoothing import Smooth
from hdstat.reject.cells import Cells
from hdstat.reject.fitting.batch import Batch
from hdstat.reject.fitting.logistic import Stage, residuals
from hdstat.reject.ledger.evidence import Target
from hdstat.reject.partitions.parts import Parts
from hdstat.solvers.families import BINOMIAL

_CLUSTERS = 4096


def _loss(batch: Batch, target: Target, beta: np.ndarray) -> float:
    y, weights = target(batch)
    return float(weights @ BINOMIAL.derivatives(batch.score(beta), y.astype(float))[0])


def card_stage(
    batches: Parts[Batch], target: Target, layout: Layout, fit: Smooth, counts: tuple[int, float]
) -> Stage:
    """Merge a smooth fit's cells. `counts` are those of `count_classes`."""
    n, events = counts
    beta = merger(layout, fit.beta, fit.information) @ fit.beta
    loss, message = batches.total(_loss, target, beta), "Raise max_iter."
    record = FitRecord(fit.converged, fit.iterations, loss, message=message)
    return Stage(beta, target, record, n, events, np.zeros(len(beta)), smooth=fit)


def merged_features(layout: Layout, beta: np.ndarray) -> list[tuple[Cells, np.ndarray, np.ndarray]]:
    """Return each feature's merged cells, their rows of `beta`, and each fine cell's merged one."""
    found = []
    for cells, span, _ in layout.features:
        merged, place = coarsened(cells, beta[span].reshape(cells.size, -1))
        found.append((merged, span.start + np.unique(place, return_index=True)[1], place))
    return found


def reported(layout: Layout, beta: np.ndarray) -> tuple[list[int], list[str]]:
    """Return the positions and names of the merged cells that hold any rows."""
    at, names = [], []
    pairs = zip(merged_features(layout, beta), layout.features, strict=True)
    for (cells, rows, place), (_, _, counts) in pairs:
        seen = np.flatnonzero(np.bincount(place, counts))
        if len(seen) > 1:
            at += rows[seen].tolist()
            names += [f"{cells.column}[{cells.labels[i]}]" for i in seen]
    return at, names


def _meat(batch: Batch, stage: Stage) -> np.ndarray:
    return batch.cells.gram(batch.X, residuals(batch, stage) ** 2)


def _cluster_scores(batch: Batch, stage: Stage) -> np.ndarray:
    values, cluster = residuals(batch, stage), (batch.scored.key % _CLUSTERS).astype(np.intp)
    found = [np.bincount(cluster, values * x, _CLUSTERS)[:, None] for x in batch.X.T]
    for codes, size in zip(batch.cells.codes, np.diff(batch.cells.starts), strict=True):
        totals = np.bincount(cluster * size + codes, values, _CLUSTERS * size)
        found.append(totals.reshape(_CLUSTERS, size))
    return np.hstack(found)


def card_cov(
    batches: Parts[Batch], layout: Layout, stage: Stage, observed: Stage, accounts: bool
) -> np.ndarray:
    """Return the covariance of a stage's merged coefficients, given its prior and its bins.

    It is the posterior covariance, with the likelihood's information replaced by a sandwich
    estimate. Imputed labels add no information, so the scores and the Hessian come from the stage
    that was fitted to the `observed` outcomes.
    """
    own: Any = stage.smooth
    fit: Any = observed.smooth
    basis, unmerged = fit.prior.basis, replace(observed, beta=observed.unmerged)
    if accounts:
        scores = batches.total(_cluster_scores, unmerged)
        meat = scores.T @ scores
    else:
        meat = batches.total(_meat, unmerged)
    meat = basis.T @ (basis.T @ meat).T + np.diag(fit.prior.precision)
    influence = fit.solve((merger(layout, own.beta, own.information) @ basis).toarray().T)
    return influence.T @ meat @ influence


def condensed(batch: Batch, beta: np.ndarray) -> tuple[Batch, np.ndarray]:
    """Replace each binned feature by one numeric column that holds its fitted effect.

    This serves methods that need a plain design matrix. The matrix that is also returned maps
    coefficients of the new columns back to coefficients of the cells.
    """
    p, starts = batch.X.shape[1], batch.X.shape[1] + batch.cells.starts
    effects = batch.effects(beta)
    varied = np.flatnonzero(np.ptp(effects, axis=0) > 1e-9)
    back = np.eye(len(beta), p + len(varied)) * (np.arange(p + len(varied)) < p)
    for column, j in enumerate(varied, p):
        back[starts[j] : starts[j + 1], column] = beta[starts[j] : starts[j + 1]]
    X = np.vstack([batch.X.T, effects.T[varied]]).T
    return Batch(batch.entries, X, batch.codes, batch.content), back
