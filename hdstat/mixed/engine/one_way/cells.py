"""Reduce each group to a few rows, so that an evaluation's cost no longer depends on its size."""

from __future__ import annotations

import math

import numpy as np

from hdstat.mixed.engine.one_way import cell_kernels as kernels
from hdstat.mixed.engine.parameters import Space
from hdstat.mixed.engine.rows import Rows
from hdstat.mixed.engine.sparse_kernels import rotate

LARGEST = 1e6  # of G's eigenvalues; beyond it, forming I + R G R' loses too many digits
_WIDEST, _MOST_VARIABLES = 6, 32  # of Z and of W; beyond them, matrix products are faster
_LANES = 256  # groups that fit the cache together
_CHUNK = 100_000  # numbers that fit the cache together


def is_one_way(rows: Rows, space: Space) -> bool:
    """Tell whether there are random terms, all of one grouping, and not too many variables."""
    small = 0 < space.width <= _WIDEST and len(rows.W) <= _MOST_VARIABLES
    return small and all((codes == rows.groups[0]).all() for codes in rows.groups[1:])


class Cells:
    """The QR decomposition of each group's Z. R is the triangular factor, and T is Q'W.

    Parameters
    ----------
    rows : Rows
    responses : ndarray, shape (count, n)
        Each takes the place of the last variable of ``rows.W``.
    space : Space
    weights : ndarray
        As in `System`.

    Attributes
    ----------
    blocks : ndarray, shape (count, blocks, width, 2 width + p + 1, lanes)
        [I R T] for each group. Empty groups fill the last block, and change no sum.
    within : ndarray, shape (count, p + 1, p + 1)
        The upper triangle of the cross-products of W in the other rows, where Z is zero.
    """

    def __init__(
        self, rows: Rows, responses: np.ndarray, space: Space, weights: np.ndarray
    ) -> None:
        self.space, self.weights = space, weights
        q, p, count = space.width, len(rows.W) - 1, len(responses)
        blocks = -(-space.levels[0] // _LANES)
        lanes = 16 * -(-space.levels[0] // (16 * blocks))
        top = np.zeros((blocks * lanes * q, q + p + count))
        self.within = within = np.zeros((count, p + 1, p + 1))
        step = _CHUNK // top.shape[1] + 16
        for low in range(0, len(rows), step):
            chunk = slice(low, low + step)
            part = np.concatenate([rows.Z[:, chunk], rows.W[:p, chunk], responses[:, chunk]])
            part = np.ascontiguousarray(part)
            rotate(rows.groups[0, chunk], q, part, top)
            products = np.dot(part[q:], part[q : q + p].T)
            within[:, :p, :p] += products[:p]
            within[:, :p, p] += products[p:]
            within[:, p, p] += np.vecdot(part[q + p :], part[q + p :])
        lanewise = top.reshape(blocks, lanes, q, -1).transpose(3, 0, 2, 1)
        self.blocks = np.empty((count, blocks, q, 2 * q + p + 1, lanes))
        self.blocks[:, :, :, :q] = np.eye(q)[:, :, None]
        self.blocks[:, :, :, q:-1] = lanewise[: q + p].transpose(1, 2, 0, 3)
        self.blocks[:, :, :, -1] = lanewise[q + p :]


class Evaluations:
    """The deviance and its derivatives, in arrays with a row for each response of some `Cells`.

    Attributes
    ----------
    theta, values, vectors : ndarray
        The fields of each `Point`.
    deviance, mix, gradient : ndarray
        As in `Deviance`. The deviance is not finite where rounding has made V indefinite.
    moments : ndarray, shape (count, size, p + 1, p + 1)
        Minus the derivatives of W' inv(V) W in each parameter, where `mix` makes it the identity.
    curvatures : ndarray, shape (count, 3, size, size)
        The deviance's expected second derivatives, the observed ones, and `Deviance.information`.
    """

    def __init__(self, cells: Cells) -> None:
        self.cells, size, q = cells, cells.space.size, cells.space.width
        count, m, _ = cells.within.shape
        self.theta, self.gradient = np.empty((count, size)), np.empty((count, size))
        self.values, self.vectors = np.empty((count, q)), np.empty((count, q, q))
        self.deviance, self.mix = np.empty(count), np.empty((count, m, m))
        self.moments = np.empty((count, size, m, m))
        self.curvatures = np.empty((count, 3, size, size))

    def take(self, rows: np.ndarray, cells: Cells) -> Evaluations:
        """Return some `rows`, as the evaluations of `cells`."""
        other = Evaluations(cells)
        for name in vars(self).keys() - {"cells"}:
            getattr(other, name)[:] = getattr(self, name)[rows]
        return other

    def update(self, active: np.ndarray) -> None:
        """Evaluate the responses that are marked `active`, each at its `theta`."""
        cells, deviance, mix, moments = self.cells, self.deviance, self.mix, self.moments
        entries, weights, q = cells.space.positions, cells.weights, cells.space.width
        white, traces = np.empty(cells.blocks.shape), np.zeros(self.curvatures.shape)
        work = np.empty((q, 3 * q + len(weights), white.shape[-1]))
        kernels.whiten(active, self.theta, entries, cells.blocks, white, deviance)
        kernels.orthonormalise(active, white, cells.within, weights, mix, deviance)
        reml, dof = float(weights[0] == 1), float(weights[-1])
        np.add(deviance, dof * (1 + math.log(2 * math.pi / dof)), deviance, where=active)
        np.copyto(moments, 0.0, where=active[:, None, None, None])
        kernels.accumulate(active, white, mix, entries, reml, work, moments, traces)
        kernels.differentiate(
            active, entries, weights, moments, traces, self.gradient, self.curvatures
        )
