"""The numerics of the simpler comparators: GLDA, FAIR, LPD and the lasso logit."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from hdstat.covariance.constrained_l1 import least_l1_path
from hdstat.discriminant.methods.rules import (
    ClassMoments,
    DecisionRule,
    Method,
    Pooled,
    row_weights,
)
from hdstat.discriminant.methods.screening import welch_t
from hdstat.solvers.families import BINOMIAL
from hdstat.solvers.multinomial import MULTINOMIAL
from hdstat.solvers.path import solve_path
from hdstat.solvers.path.columns import column_moments
from hdstat.solvers.penalties import lasso

_FLOOR = 1e-8  # of a within-class variance, on the scale where the overall variance is 1


class GLDAMethod(Method):
    """LDA with the pseudo-inverse of the pooled covariance."""

    title = "Generalised LDA"
    many_classes = True

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Fit the one rule, from the smaller of the residuals' two Gram matrices."""
        moments = ClassMoments.of(Z, y)
        R, M = moments.residuals, moments.means
        wide = R.shape[1] > len(R)
        values, axes = linalg.eigh(R @ R.T if wide else R.T @ R)
        keep = values > 1e-13 * max(values[-1], 1)
        values, axes = values[keep], axes[:, keep]
        slopes = (M @ R.T @ axes / values**2) @ axes.T @ R if wide else (M @ axes / values) @ axes.T
        intercepts = np.log(self.priors) - (slopes * M).sum(axis=1) / 2
        return [DecisionRule.of_classes(intercepts, slopes.T)]


class FAIRMethod(Method):
    """The independence rule on the columns with the largest t statistics."""

    title = "FAIR: features annealed independence rule"

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Fit the one rule, whose size minimises Fan and Fan's bound on the error."""
        pooled, n, n1 = Pooled.of(Z, y), len(y), np.count_nonzero(y)
        variances = np.maximum((pooled.residuals**2).sum(axis=0), _FLOOR)
        order = np.argsort(-welch_t(Z[y], Z[~y]).astype(np.float32), kind="stable")
        signal = np.cumsum((4 * pooled.half**2 / variances)[order])
        noise = np.arange(1, len(order) + 1) / (n1 * (n - n1))
        merit = (signal + noise * abs(2 * n1 - n)) ** 2 / (n * noise + signal)
        beta = 2 * pooled.half / variances
        beta[order[merit.argmax() + 1 :]] = 0
        return [pooled.rule(beta, self.prior)]


class LPDMethod(Method):
    """The linear programming discriminant, on a grid of falling shares of the largest bound."""

    title = "LPD: linear programming discriminant"

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Follow the path until no direction is feasible."""
        pooled, shares = Pooled.of(Z, y), np.array(self.axes["alpha"])
        S, gap = pooled.covariance(), 2 * pooled.half
        np.fill_diagonal(S, np.maximum(S.diagonal(), _FLOOR))
        path = []
        for beta in least_l1_path(S, gap, np.abs(gap).max() * shares):
            # The constraint shrinks beta, which would give the priors too much weight, so rescale
            # it.
            factor = gap @ beta / (beta @ S @ beta) if beta.any() else 0.0
            path.append(replace(pooled.rule(factor * beta, self.prior), usable=bool(factor)))
        return self.padded(path, len(gap))


@dataclass(frozen=True)
class LogisticMethod(Method):
    """The binomial or multinomial lasso, on a grid of falling shares of the largest penalty."""

    products: bool = False

    title = "Sparse logistic regression"
    many_classes = True

    @property
    def by_spread(self) -> bool:
        """Whether screening looks at variances as well as means."""
        return self.products

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Follow the path, on the columns and perhaps all their squares and products."""
        d, weights, shares = Z.shape[1], row_weights(y, self.priors), np.array(self.axes["alpha"])
        pairs = np.array(np.triu_indices(d if self.products else 0))
        columns = np.vstack([Z.T, Z.T[pairs[0]] * Z.T[pairs[1]]]).T if self.products else Z
        mean, sd = column_moments(columns, weights)
        marks, two = np.eye(len(self.priors))[y], len(self.priors) == 2
        pulls = np.abs(weights * (marks - self.priors).T @ columns).max(axis=0)
        top = (pulls / np.where(sd > 1e-14 * np.abs(mean), sd, np.inf)).max() or 1.0
        # The lasso is convex and needs no intermediate penalties, which a tiny min_ratio turns off.
        found = solve_path(
            columns,
            marks[:, 1] if two else marks,
            lasso(),
            top * shares,
            family=BINOMIAL if two else MULTINOMIAL,
            weights=weights,
            min_ratio=1e-12,
        )
        path, plain = [], found.columns < d
        for intercept, beta, ok in zip(found.intercepts, found.coef, found.converged, strict=True):
            linear, used = np.zeros((d, *beta.shape[1:])), np.flatnonzero(~plain)
            linear[found.columns[plain]] = beta[plain]
            used = used[beta[used] != 0] if self.products else used
            terms = linear, pairs[:, found.columns[used] - d], beta[used].ravel()
            path.append(
                DecisionRule(intercept, *terms, usable=bool(beta.any()), converged=bool(ok))
            )
        return self.padded(path, d)
