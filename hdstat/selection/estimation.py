"""The likelihoods of Heckman's selection models, and the two-step estimator.

Parameters run: selection coefficients, outcome coefficients, then log sigma (for a continuous
outcome) and atanh rho.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from hdstat.core.linalg import triangle
from hdstat.solvers import newton
from hdstat.solvers.families import PROBIT, mills_ratio
from hdstat.solvers.newton import Optimum, Sums

EDGE = 0.9999

_LOG_ROOT_TAU = math.log(2 * math.pi) / 2
_OWEN_FLOOR = 1e-7
_NODES, _WEIGHTS = special.roots_laguerre(40)
_MOST_ATANH = 12.0
_SAME_PEAK = 0.1  # two maxima this close in atanh rho count as the same

# Log-likelihoods by row, their derivatives in each index, and the upper triangle of the second.
_Rows = tuple[np.ndarray, list[np.ndarray], dict[tuple[int, int], np.ndarray]]


@dataclass(frozen=True)
class SelectionSample:
    """The selected rows' `y` and outcome columns `X`, and all rows' selection `columns`.

    The selected rows come first, as they do in the `weights`, which average 1, and in the codes
    of the `groups`.
    """

    y: np.ndarray
    X: np.ndarray
    columns: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        X: np.ndarray,
        W: np.ndarray,
        chosen: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> SelectionSample:
        """Put the `chosen` rows of `W`, `weights` and `groups` first."""
        order = np.r_[np.flatnonzero(chosen), np.flatnonzero(~chosen)]
        weights = None if weights is None else weights[order] / weights.mean()
        return cls(
            y, X, W.T.take(order, axis=1).T, weights, None if groups is None else groups[order]
        )

    @property
    def split_weights(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The weights of the selected rows, and those of the others."""
        w, n = self.weights, len(self.y)
        return (None, None) if w is None else (w[:n], w[n:])

    @property
    def W(self) -> np.ndarray:
        """The selected rows' selection columns."""
        return self.columns[: len(self.y)]

    @property
    def unselected(self) -> np.ndarray:
        """The other rows' selection columns."""
        return self.columns[len(self.y) :]

    @property
    def chosen(self) -> np.ndarray:
        """The selection equation's response."""
        return (np.arange(len(self.columns)) < len(self.y)).astype(float)


def log_bivariate_normal(h: np.ndarray, k: np.ndarray, r: np.ndarray) -> np.ndarray:
    """Return log P(U < h, V < k) for standard normal U and V with correlation r."""
    h, k = (np.where(np.abs(v) < 1e-100, 1e-100, v) for v in (h, k))
    c = np.sqrt((1 - r) * (1 + r))
    chance = (special.ndtr(h) + special.ndtr(k) - ((h < 0) != (k < 0))) / 2
    chance -= special.owens_t(h, (k - r * h) / (h * c)) + special.owens_t(k, (h - r * k) / (k * c))
    logs = np.log(np.maximum(chance, _OWEN_FLOOR))
    if (tail := chance < _OWEN_FLOOR).any():  # the formula above loses precision in the tail
        logs[tail] = _log_tail(np.minimum(h, k)[tail], np.maximum(h, k)[tail], r[tail], c[tail])
    return logs


def _log_tail(h: np.ndarray, k: np.ndarray, r: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Integrate the density of U times P(V < k | U) down from h, by Gauss-Laguerre."""
    edge = (k - r * h) / c
    ratio = mills_ratio(edge)
    bend = 1 + (r < 0) * (r / c) ** 2 * np.clip(ratio * (ratio + edge), 0, 1)
    rate = np.maximum(-h - r / c * ratio, 0) + 3 * np.sqrt(bend)
    u = h - _NODES[:, None] / rate
    terms = special.log_ndtr((k - r * u) / c) - u**2 / 2 + (_NODES + np.log(_WEIGHTS))[:, None]
    return special.logsumexp(terms, axis=0) - np.log(rate) - _LOG_ROOT_TAU


def _gaussian_rows(y: np.ndarray, s: np.ndarray, m: np.ndarray, rest: np.ndarray) -> _Rows:
    sigma, cosh, sinh = np.exp(rest[0]), np.cosh(rest[1]), np.sinh(rest[1])
    e = (y - m) / sigma
    u, turn = s * cosh + e * sinh, s * sinh + e * cosh  # the second is du / d atanh rho
    loss, slope, bend = PROBIT.derivatives(u, np.ones(1))
    # The derivatives in e, through which both the mean and sigma act.
    de, dee = -e - slope * sinh, -1 - bend * sinh**2
    des, det = bend * (-sinh * cosh), -(slope * cosh + bend * sinh * turn)
    scaled = de + e * dee
    second = {
        (0, 0): bend * -(cosh**2),
        (0, 1): des / -sigma,
        (0, 2): -e * des,
        (0, 3): -(slope * sinh + bend * cosh * turn),
        (1, 1): dee / sigma**2,
        (1, 2): scaled / sigma,
        (1, 3): det / -sigma,
        (2, 2): e * scaled,
        (2, 3): -e * det,
        (3, 3): -(slope * u + bend * turn**2),
    }
    first = [slope * -cosh, de / -sigma, -1 - e * de, -slope * turn]
    return -(rest[0] + _LOG_ROOT_TAU) - loss - e**2 / 2, first, second


def _probit_rows(y: np.ndarray, h: np.ndarray, m: np.ndarray, rest: np.ndarray) -> _Rows:
    sign = 2 * y - 1
    k, r, c2 = sign * m, sign * np.tanh(rest[0]), 1 / np.cosh(rest[0]) ** 2
    logs, c = log_bivariate_normal(h, k, r), math.sqrt(c2)
    gh, gk = (
        np.exp(special.log_ndtr((b - r * a) / c) - a**2 / 2 - _LOG_ROOT_TAU - logs)
        for a, b in ((h, k), (k, h))
    )
    form = (h - r * k) ** 2 / c2 + k**2
    f = np.exp(-form / 2 - 2 * _LOG_ROOT_TAU - logs) / c
    second = {
        (0, 0): -h * gh - r * f - gh**2,
        (0, 1): sign * (f - gh * gk),
        (1, 1): -k * gk - r * f - gk**2,
        (0, 2): -sign * f * (h - r * k + c2 * gh),
        (1, 2): -f * (k - r * h + c2 * gk),
        (2, 2): f * c2 * (h * k - r - r * form - f * c2),
    }
    return logs, [gh, sign * gk, sign * f * c2], second


_ROWS: dict[str, Callable[..., _Rows]] = {"gaussian": _gaussian_rows, "probit": _probit_rows}


def _selected(data: SelectionSample, family: str, theta: np.ndarray) -> _Rows:
    """Return the selected rows' weighted terms."""
    q, k = data.W.shape[1], data.W.shape[1] + data.X.shape[1]
    with np.errstate(all="ignore"):  # the line search halves a step that overflows
        rows = _ROWS[family](data.y, data.W @ theta[:q], data.X @ theta[q:k], theta[k:])
        if (w := data.split_weights[0]) is not None:
            rows = w * rows[0], [w * d for d in rows[1]], {at: w * d for at, d in rows[2].items()}
    return rows


def likelihood(data: SelectionSample, family: str, theta: np.ndarray, hessian: bool = True) -> Sums:
    """Return the negative log-likelihood and its derivatives."""
    if abs(theta[-1]) > _MOST_ATANH:
        return Sums(math.inf, np.zeros(len(theta)), None)
    logs, first, second = _selected(data, family, theta)
    W, X, out = data.W, data.X, data.unselected
    a, b = slice(W.shape[1]), slice(W.shape[1], W.shape[1] + X.shape[1])
    w, none = data.split_weights[1], np.zeros(len(out))
    rest = newton.glm_sums(out, none, theta[a], PROBIT, weights=w, hessian=hessian)

    def totals(terms: list[np.ndarray]) -> np.ndarray:
        return -np.concatenate([terms[0] @ W, terms[1] @ X, [d.sum() for d in terms[2:]]])

    with np.errstate(all="ignore"):
        gradient = totals(first)
        gradient[a] += rest.gradient
        if not hessian:
            return Sums(rest.value - logs.sum(), gradient, None)
        matrix = np.empty((len(theta), len(theta)))
        # The likelihood is concave in each of the two linear indices.
        matrix[a, a] = newton.gram(W, np.maximum(-second[0, 0], 0)) + rest.hessian
        matrix[b, b] = newton.gram(X, np.maximum(-second[1, 1], 0))
        matrix[a, b] = -_cross(W, second[0, 1], X)
        matrix[b, a] = matrix[a, b].T
        for j, at in enumerate(range(b.stop, len(theta)), 2):
            terms = [second[min(i, j), max(i, j)] for i in range(len(first))]
            matrix[at] = matrix[:, at] = totals(terms)
    return Sums(rest.value - logs.sum(), gradient, matrix)


def _cross(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> np.ndarray:
    spans = [slice(i, i + 4096) for i in range(0, len(left), 4096)]
    return sum(left[s].T @ (right[s] * weights[s, None]) for s in spans)  # type: ignore[return-value]


def _probit_scores(data: SelectionSample, a: np.ndarray) -> np.ndarray:
    sign = 2 * data.chosen - 1
    slope = sign * mills_ratio(sign * (data.columns @ a))
    return data.columns * (slope if data.weights is None else slope * data.weights)[:, None]


def scores(data: SelectionSample, family: str, theta: np.ndarray) -> np.ndarray:
    """Return each row's weighted derivatives of the log-likelihood."""
    first = _selected(data, family, theta)[1]
    found, q = np.zeros((len(data.columns), len(theta))), data.W.shape[1]
    found[:, :q] = _probit_scores(data, theta[:q])
    found[: len(data.y)] = np.column_stack(
        [data.W * first[0][:, None], data.X * first[1][:, None], *first[2:]]
    )
    return found


def sandwich(data: SelectionSample, influence: np.ndarray) -> np.ndarray:
    """Return the covariance of a sum of the rows' `influence`, with groups as the units."""
    if data.groups is None:
        return influence.T @ influence
    totals = np.array([np.bincount(data.groups, column) for column in influence.T])
    return totals @ totals.T * totals.shape[1] / (totals.shape[1] - 1)


def selection_probit(data: SelectionSample, max_iter: int = 100) -> Optimum:
    """Fit the selection equation by itself."""
    return newton.fit_glm(
        data.columns, data.chosen, PROBIT, weights=data.weights, max_iter=max_iter
    )


@dataclass(frozen=True)
class TwoStep:
    """Selection coefficients, outcome coefficients and that of the inverse Mills ratio."""

    theta: np.ndarray
    sigma: float
    rho: float
    root: np.ndarray


def two_step(data: SelectionSample, a: np.ndarray) -> TwoStep:
    """Regress the outcome on its columns and the inverse Mills ratio.

    The result's `root` is the R factor of the QR decomposition of those columns and the outcome.
    """
    index = data.W @ a
    ratio = mills_ratio(index)
    columns, w = np.column_stack([data.X, ratio, data.y]), data.split_weights[0]
    root = triangle(columns if w is None else columns * np.sqrt(w)[:, None])
    unit = np.linalg.norm(root[:, :-1], axis=0)
    unit[unit == 0] = 1
    b = linalg.lstsq(root[:-1, :-1] / unit, root[:-1, -1], cond=1e-9)[0] / unit
    size = len(ratio) if w is None else w.sum()
    shrink = np.average(ratio * (ratio + index), weights=w)
    sigma = math.sqrt(root[-1, -1] ** 2 / size + shrink * b[-1] ** 2)
    return TwoStep(np.r_[a, b], sigma, b[-1] / sigma if sigma else 0.0, root)


def _two_step_parts(data: SelectionSample, found: TwoStep) -> tuple[np.ndarray, ...]:
    """Return the pieces of the two-step covariance.

    They are the probit's inverse information, the inverse cross-product of the second step's
    design, that design, and minus the derivative of the inverse Mills ratio.
    """
    a = found.theta[: data.W.shape[1]]
    sums: Any = newton.glm_sums(data.columns, data.chosen, a, PROBIT, weights=data.weights)
    index = data.W @ a
    ratio = mills_ratio(index)
    half = linalg.solve_triangular(found.root[:-1, :-1], np.eye(len(found.root) - 1))
    X = np.column_stack([data.X, ratio])
    return newton.invert(sums.hessian)[0], half @ half.T, X, ratio * (ratio + index)


def two_step_influence(data: SelectionSample, found: TwoStep) -> np.ndarray:
    """Return each row's influence function, from the stacked equations of both steps."""
    first, inverse, X, shrink = _two_step_parts(data, found)
    a, b = np.split(found.theta, [data.W.shape[1]])
    w = 1.0 if data.weights is None else data.weights[: len(X)]
    residual = w * (data.y - X @ b)
    slope = b[-1] * _cross(X, w * shrink, data.W)
    slope[-1] -= (residual * shrink) @ data.W
    selection = _probit_scores(data, a) @ first
    outcome = selection @ slope.T
    outcome[: len(X)] += X * residual[:, None]
    return np.hstack([selection, outcome @ inverse])


def two_step_cov(data: SelectionSample, found: TwoStep) -> np.ndarray:
    """Return Heckman's covariance, which allows for unequal variances and the estimated ratio."""
    first, inverse, X, shrink = _two_step_parts(data, found)
    drift = found.theta[-1] * inverse @ _cross(X, shrink, data.W)
    own = found.sigma**2 * (inverse - found.rho**2 * inverse @ newton.gram(X, shrink) @ inverse)
    return np.block([[first, first @ drift.T], [drift @ first, own + drift @ first @ drift.T]])


def maximum_likelihood(
    data: SelectionSample, family: str, start: np.ndarray, max_iter: int
) -> Optimum:
    """Maximise the joint likelihood."""
    return newton.minimize(lambda t, h: likelihood(data, family, t, h), start, max_iter=max_iter)


class _KnownPeakError(Exception):
    """The optimiser is approaching a local maximum that has already been found."""


def highest_peak(data: SelectionSample, family: str, start: np.ndarray, max_iter: int) -> Optimum:
    """Return the best interior maximum from three starts: `start`, and rho at -0.9 and 0.9."""
    best = maximum_likelihood(data, family, start, max_iter)

    def evaluate(theta: np.ndarray, hessian: bool) -> Sums:
        # Local maxima differ in rho, so a run that nears the best rho so far can stop.
        if is_peak(best) and abs(theta[-1] - best.beta[-1]) < _SAME_PEAK:
            raise _KnownPeakError
        return likelihood(data, family, theta, hessian)

    for rho in (-0.9, 0.9):
        with suppress(_KnownPeakError):
            found = newton.minimize(evaluate, np.r_[start[:-1], math.atanh(rho)], max_iter=max_iter)
            if is_peak(found) and (not is_peak(best) or found.value < best.value - 1e-6):
                best = found
    return best


def is_peak(found: Optimum) -> bool:
    """Tell whether the optimiser converged with rho away from -1 and 1."""
    return found.converged and abs(math.tanh(found.beta[-1])) <= EDGE


def starting_point(
    data: SelectionSample, a: np.ndarray, steps: TwoStep | None
) -> tuple[np.ndarray, bool]:
    """Start from the two-step estimate, or for two classes from separate probits.

    The flag tells whether the outcome's probit is separated.
    """
    if steps is None:
        own = newton.fit_glm(data.X, data.y, PROBIT, weights=data.split_weights[0])
        return np.r_[a, own.beta, 0.0], own.separated
    rho = np.clip(steps.rho, -0.9, 0.9)  # it can lie outside -1 to 1
    return np.r_[steps.theta[:-1], math.log(steps.sigma), np.arctanh(rho)], False
