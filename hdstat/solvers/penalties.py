"""Penalties on the size of a coefficient, each described by its piecewise linear slope."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hdstat.core.checks import check_number
from hdstat.core.errors import InputError


@dataclass(frozen=True)
class Penalty:
    """A penalty P on ``t = |b|``, with P(0) = 0, at any strength `alpha`.

    From ``t = alpha * knot`` up to the next knot, ``P'(t) = alpha * level + bend * t``. A ridge
    adds ``alpha * ridge * t`` everywhere. The solver reads nothing else.

    Parameters
    ----------
    name : str
    pieces : sequence of (knot, level, bend)
        Knots rise from 0. The first level is what sets coefficients to zero, and is positive
        unless there is a ridge. The slope may jump down but not up, and the last bend is 0.
    ridge : float

    Examples
    --------
    The capped lasso is constant beyond twice `alpha`:

    >>> capped = Penalty("capped lasso", [(0, 1, 0), (2, 0, 0)])
    >>> capped.value([0.5, 3.0], alpha=1.0).tolist()
    [0.5, 2.0]
    """

    name: str
    pieces: Sequence[tuple[float, float, float]]
    ridge: float = 0.0

    def __post_init__(self) -> None:
        table = np.array(self.pieces, dtype=float)
        pure_ridge = check_number("ridge", self.ridge, 0) > 0 and table.tolist() == [[0, 0, 0]]
        if not (pure_ridge or (table.ndim == 2 and table.shape[1] == 3 and _is_slope(*table.T))):
            raise InputError(
                "pieces must be rows of (knot, level, bend) whose knots rise from 0. The slope "
                "must start above 0, never jump up or turn negative, and end without a bend."
            )
        object.__setattr__(self, "pieces", tuple(map(tuple, table.tolist())))

    @property
    def selects(self) -> bool:
        """Whether the penalty sets coefficients to zero, as all but ridge regression's do."""
        return self.pieces[0][1] > 0

    @property
    def convex(self) -> bool:
        """Whether the slope never falls, so that every local minimum is global."""
        knots, levels, bends = np.array(self.pieces).T
        return bool((bends >= 0).all() and (_jumps(knots, levels, bends) > -1e-12).all())

    def slope(self, size: np.ndarray, alpha: float) -> np.ndarray:
        """Return P' at each `size`; at 0, the slope from the right."""
        size = np.asarray(size, dtype=float)
        knots, levels, bends = np.array(self.pieces).T
        piece = np.searchsorted(alpha * knots, size, side="right") - 1
        return alpha * levels[piece] + (bends[piece] + alpha * self.ridge) * size

    def value(self, size: np.ndarray, alpha: float) -> np.ndarray:
        """Return P at each `size`."""
        size = np.asarray(size, dtype=float)
        knots, levels, bends = np.array(self.pieces).T
        low = alpha * knots
        high = np.clip(size[..., None], low, np.append(low[1:], np.inf))
        areas = (high - low) * (alpha * levels + bends * (high + low) / 2)
        return areas.sum(axis=-1) + alpha * self.ridge * size**2 / 2


def _jumps(knots: np.ndarray, levels: np.ndarray, bends: np.ndarray) -> np.ndarray:
    return np.diff(levels) + np.diff(bends) * knots[1:]


def _is_slope(knots: np.ndarray, levels: np.ndarray, bends: np.ndarray) -> bool:
    return bool(
        np.isfinite([knots, levels, bends]).all()
        and knots[0] == 0 == bends[-1] < levels[0]
        and (np.diff(knots) > 0).all()
        and (levels + bends * knots > -1e-12).all()
        and (_jumps(knots, levels, bends) < 1e-9).all()
    )


def lasso() -> Penalty:
    """Return the lasso (Tibshirani 1996), ``alpha * t``."""
    return Penalty("lasso", ((0, 1, 0),))


def ridge() -> Penalty:
    """Return the penalty of ridge regression, ``alpha * t**2 / 2``."""
    return Penalty("ridge", ((0, 0, 0),), 1.0)


def elastic_net(l1_ratio: float = 0.5) -> Penalty:
    """Return the elastic net, ``alpha * (l1_ratio * t + (1 - l1_ratio) * t**2 / 2)``."""
    share = check_number("l1_ratio", l1_ratio, 0, 1)
    return Penalty(f"elastic net ({share:g})", ((0, share, 0),), 1 - share) if share else ridge()


def scad(gamma: float = 3.7) -> Penalty:
    """Return SCAD (Fan and Li 2001): a lasso up to `alpha`, and flat from ``gamma * alpha``."""
    a = check_number("gamma", gamma, 2, strict=True)
    return Penalty(f"SCAD ({a:g})", ((0, 1, 0), (1, a / (a - 1), -1 / (a - 1)), (a, 0, 0)))


def mcp(gamma: float = 3.0) -> Penalty:
    """Return MCP (Zhang 2010), whose slope falls evenly to zero at ``gamma * alpha``."""
    g = check_number("gamma", gamma, 1, strict=True)
    return Penalty(f"MCP ({g:g})", ((0, 1, -1 / g), (g, 0, 0)))
