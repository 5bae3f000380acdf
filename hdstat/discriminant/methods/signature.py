"""Sparse LDA's default: LDA on the first few columns of a forward selection, for K classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from hdstat.covariance.glasso.solver import solve
from hdstat.discriminant.methods.rules import (
    ClassMoments,
    DecisionRule,
    Method,
    by_class,
    row_weights,
)
from hdstat.discriminant.methods.signature_kernels import forward_order, row_lasso

SIZE_COST = 0.005
SHIFT_ALPHAS = [0.0, 0.1, 0.2, 0.35, 0.5]

_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 65, 80, 100, 125, 160, 200, 300, 400)
_MOST_FOR_GRAPH = 500
_HANDICAP = 0.5  # misclassified rows, added to the loss of every estimator but the first


class Estimator(NamedTuple):
    """How the moments are regularised: by `shrinkage`, or else by a graph and sparse means."""

    shrinkage: float = 0.0
    graph_alpha: float = 0.0
    shift_alpha: float = 0.0


def default_sizes(most: int) -> list[int]:
    """Return the numbers of columns worth trying, up to `most`."""
    return [size for size in _SIZES if size < most] + [most]


def default_shrinkages(n: int, width: int) -> list[float]:
    """Return the default grid of shrinkages, which includes smaller ones as n / width grows."""
    return [0.75] + [share for share in (0.3, 0.1, 0.02, 0.001) if share >= 0.05 * width / n]


def default_graph_alphas(n: int, width: int, p: int) -> list[float]:
    """Return the graph's penalties worth trying, when screening keeps `width` of `p` columns.

    The grid is empty if screening drops most columns, and with them a column's neighbours in the
    graph; if there are too few rows to estimate a graph; or if there are so many that none is
    needed.
    """
    if p > min(5 * width, 2 * n, _MOST_FOR_GRAPH) or n > 20 * width or width < 3:
        return []
    return [rho for rho in (0.2, 0.1, 0.05, 0.025) if rho >= min(0.2, 0.018 * width / n)]


def _shrunk(S: np.ndarray, share: float) -> np.ndarray:
    W = (1 - share) * S
    W.flat[:: len(S) + 1] += share * max(S.trace() / len(S), 1e-8)
    return W


def _sparse_means(moments: ClassMoments, C: np.ndarray, share: float) -> np.ndarray:
    """Project the means, in the metric C, on those that a group lasso leaves in few columns."""
    pulls = moments.means @ C
    slope = pulls * np.sqrt(moments.shares)[:, None]
    sparse, top = np.zeros_like(slope), float(np.linalg.norm(slope, axis=0).max())
    row_lasso(C, slope, sparse, share * top, 1e-5 * top / np.sqrt(C.diagonal().max()), 1000)
    return pulls @ sparse.T @ np.linalg.pinv(sparse @ C @ sparse.T, 1e-9, hermitian=True) @ sparse


def estimates(
    moments: ClassMoments, estimators: Sequence[Estimator]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each estimator's means, its covariance, and the covariance to select columns by."""
    S = moments.residuals.T @ moments.residuals
    for (shrinkage, rho), alike in groupby(estimators, lambda e: e[:2]):
        if not rho:
            # Selection uses less shrinkage, so that it avoids near copies of a chosen column.
            yield moments.means, _shrunk(S, shrinkage), _shrunk(S, shrinkage * 2 / 3)
            continue
        # A cold start makes the estimate the same whatever else the grid holds.
        C = solve(S, rho, True, None, 1e-4).precision
        W = np.ascontiguousarray(linalg.inv(C, check_finite=False))
        for *_, share in alike:
            yield _sparse_means(moments, C, share) if share else moments.means, W, W


@dataclass(frozen=True)
class SignatureMethod(Method):
    """LDA for each of the `estimators`, on each of the rising `n_features` of the axes."""

    estimators: Sequence[Estimator] = ()
    size_cost: float = SIZE_COST

    title = "Sparse linear discriminant analysis"
    criterion = "Brier score plus the cost of the columns"
    many_classes = True

    @property
    def by_rank(self) -> bool:
        """Whether screening ranks the columns separately for each class."""
        return True

    def point(self, at: int) -> dict[str, Any]:
        """Return the parameters at a position in the grid."""
        which, size = super().point(at).values()
        own = self.estimators[int(which)]._asdict()
        names = ("graph_alpha", "shift_alpha") if own["graph_alpha"] else ("shrinkage",)
        return {name: own[name] for name in names} | {"n_features": size}

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Select once for each estimator. One Cholesky factor then gives the rules of all sizes."""
        moments, ranked = _ranked_moments(Z, y)
        sizes, K, found = np.array(self.axes["n_features"], np.intp), len(self.priors), []
        # If selection stops early, larger sizes would repeat the same rule. Only the first of those
        # is usable in tuning.
        least = np.append(sizes[0], sizes[:-1] + 1)
        for means, W, selecting in estimates(moments, self.estimators):
            order = np.empty(min(sizes[-1], len(W)), np.intp)
            order = order[: forward_order(selecting, means.copy(), moments.shares, order)]
            if not len(order):
                found += [self.empty(len(W))] * len(sizes)
                continue
            L = linalg.cholesky(W[order][:, order], lower=True, check_finite=False)
            white = linalg.solve_triangular(L, means[:, order].T, lower=True, check_finite=False)
            parts = white[:, None] * (np.arange(len(order))[:, None] < sizes)[..., None]
            solved = linalg.blas.dtrsm(1.0, L, parts.reshape(len(L), -1), lower=True, trans_a=True)
            slopes = np.zeros((len(sizes), len(W), K))
            slopes[:, ranked[order]] = solved.reshape(parts.shape).swapaxes(0, 1)
            intercepts = np.log(self.priors) - (parts**2).sum(axis=0) / 2
            found += map(DecisionRule.of_classes, intercepts, slopes, least <= len(order))
        return found

    def moments(self, Z: np.ndarray, y: np.ndarray, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the class means and the precision of all columns, at a position in the grid."""
        moments, ranked = _ranked_moments(Z, y)
        means, W, _ = next(estimates(moments, [self.estimators[at // self.shape[1]]]))
        back, C = np.argsort(ranked), linalg.inv(W)
        C[np.abs(C) < 1e-11 * C.max()] = 0  # a graph's zeros come back as rounding errors
        return means[:, back], (C + C.T)[np.ix_(back, back)] / 2

    def losses(self, scores: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Return half the Brier score plus the cost of the columns, for each row on average.

        Each rule's scores are scaled by the best of 1/16, 1/8, ..., 1 (temperature scaling),
        because rules with many columns are overconfident.
        """
        log_priors = np.log(self.priors)[:, None, None]
        evidence = np.ascontiguousarray(np.moveaxis(by_class(scores, self.priors), 2, 0))
        evidence -= log_priors
        odds = np.exp((evidence - evidence.max(axis=0)) / 16)
        weights, least = row_weights(y, self.priors), np.full(scores.shape[1], np.inf)
        for _ in range(5):
            chances = odds * self.priors[:, None, None]
            chances /= chances.sum(axis=0)
            chances[y, np.arange(len(y))] -= 1
            least = np.minimum(least, weights @ np.einsum("kij,kij->ij", chances, chances) / 2)
            odds *= odds
        handicap = _HANDICAP * (np.arange(len(self.estimators)) > 0)
        costs = np.add.outer(handicap, self.size_cost * np.array(self.axes["n_features"]))
        return [least + costs.ravel() / len(y)]


def _ranked_moments(Z: np.ndarray, y: np.ndarray) -> tuple[ClassMoments, np.ndarray]:
    """Return the moments with the strongest columns first, and those columns' positions.

    The graphical lasso is solved to a loose tolerance, so without this sorting its result would
    depend on the order of the user's columns.
    """
    found = ClassMoments.of(Z, y)
    ranked = np.argsort(-(found.shares @ found.means**2).astype(np.float32), kind="stable")
    means = found.means.take(ranked, axis=1)
    return ClassMoments(means, found.residuals[:, ranked], found.shares), ranked
