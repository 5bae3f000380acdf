"""The deviance with the random effects integrated out, and its exact gradient.

docs/glmm-method.md derives the formulas, for Laplace's approximation and for quadrature.
"""

from __future__ import annotations

import math
from functools import cache, cached_property
from itertools import pairwise, product

import numpy as np
from scipy import special

from hdstat.mixed.engine import sparse_kernels as kernels
from hdstat.mixed.engine.parameters import Point
from hdstat.mixed.glm.modes import Counts, Mode

EXACT = 1e-18  # a tolerance on the modes that is tight enough for finite differences of gradients

_BLOCK = 2**15  # rows times nodes, so that the temporary arrays stay in the cache


class Laplace:
    """The model at one parameter value, by Laplace's approximation.

    Parameters
    ----------
    data : Counts
    point : Point
    near : Mode or None
        The mode at nearby parameters, to start from.
    tolerance : float
        As in `Mode`.
    n_nodes : int
        For each effect of a group.

    Attributes
    ----------
    deviance : float
        Minus twice the log-likelihood.
    gradient : ndarray
    """

    def __init__(
        self, data: Counts, point: Point, near: Mode | None, tolerance: float, n_nodes: int = 1
    ) -> None:
        self.data, self.point, self.n_nodes = data, point, n_nodes
        root = self._root()
        u = near.guess(point.theta, root) if near else np.zeros(data.size)
        self.mode = mode = Mode(data, point.theta, root, u, tolerance)
        self.gradient, self.deviance = np.empty(data.space.size), 2 * data.constant
        if data.size:
            self.deviance += float(np.log(mode.factor.pivots).sum())
        if data.density.bounds:
            values, position = data.distinct
            constant, slope = data.density.constant(values, mode.phi)
            self.deviance += 2 * float(data.weigh(constant[position]).sum())
            self._constant_slope = data.weigh(slope[position])
        self._integrate()

    def _root(self) -> np.ndarray:
        # As in the linear model, the floor keeps the gradient in G exact on the boundary.
        self._sd = np.sqrt(np.maximum(self.point.values, 1e-40))
        return self.point.vectors * self._sd

    def _integrate(self) -> None:
        data, mode, space = self.data, self.mode, self.data.space
        leverage = mode.leverage()
        in_phi = mode.in_phi[0].sum() if data.density.bounds else 0.0
        s, v = self._follow_mode(leverage, 0.0, mode.slope, in_phi)
        # The last two terms correct for the Newton step that still separates u from the mode.
        self.deviance += 2 * mode.value - mode.decrement + float(np.dot(v, mode.pull))
        if not data.size:
            return
        back = self.point.vectors / self._sd
        slope = np.dot(np.dot(back, np.dot(mode.z * mode.w, leverage.T)), back.T)
        other = data.totals(data.system.rows.Z, s[None])[0] - mode.scores
        for span, place, q in data.blocks:
            slope[span, span] += np.dot(
                other[place].reshape(-1, q).T, mode.scores[place].reshape(-1, q)
            )
        self.gradient[: space.n_random] = space.gradient(slope + slope.T) / 2

    def _follow_mode(
        self, leverage: np.ndarray, drift: np.ndarray | float, slope: np.ndarray, in_phi: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill in the gradient in the coefficients and the dispersion, on which u and A depend too.

        Returns the vectors s and v of docs/glmm-method.md.
        """
        data, mode = self.data, self.mode
        h = np.einsum("ai,ai->i", leverage, mode.z)
        t = h * data.weigh(data.density.third(mode.eta, data.y, mode.phi, mode.found))
        v = mode.solve(data.totals(mode.z, t[None]) + drift)
        moved = data.less(np.zeros((1, len(t))), mode.z, v)[0]
        s = t + mode.w * moved
        self.gradient[data.coefficients] = np.dot(data.system.rows.W, s + 2 * slope)
        if data.density.bounds:
            direct = 2 * (in_phi + self._constant_slope.sum())
            through = np.dot(h, mode.in_phi[2]) + np.dot(moved, mode.in_phi[1])
            self.gradient[data.space.n_random] = direct + through
        return s, v[0]

    @cached_property
    def information(self) -> np.ndarray:
        """Rough second derivatives: the average information of the working linear model."""
        data, mode, space = self.data, self.mode, self.data.space
        rows, k, beta = data.system.rows, space.n_random, data.coefficients
        matrix = np.zeros((space.size, space.size))
        variates = np.empty((k, len(data.y)))
        if k:
            kernels.pair(data.system.cols, rows.Z, mode.scores, space.row, space.column, variates)
        for part, v, factor in ((slice(k), variates, 1), (beta, rows.W, 2)):
            effects, rest = mode.absorb(v)
            matrix[part, part] = factor * (np.dot(rest * mode.w, rest.T) + effects @ effects.T)
        if data.density.bounds:
            scores = mode.in_phi[0] + self._constant_slope
            squares = scores**2 if data.weights is None else scores**2 / data.weights
            matrix[k, k] = 2 * squares.sum()
        return matrix


@cache
def _rule(n_nodes: int, q: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a row of ones above the product rule's nodes, and the logs of its weights."""
    nodes, weights = special.roots_hermitenorm(n_nodes)
    logs = np.log(weights / math.sqrt(2 * math.pi)) + nodes**2 / 2
    index = np.array(list(product(range(n_nodes), repeat=q))).T
    return np.vstack([np.ones(index.shape[1]), nodes[index]]), logs[index].sum(axis=0)


class Quadrature(Laplace):
    """The model by adaptive Gauss-Hermite quadrature, for one grouping of one or two effects.

    A group's nodes are u + C z, where C is the upper-triangular root of the inverse of its A.
    """

    def _root(self) -> np.ndarray:
        # Unlike eigenvectors, Cholesky's factor turns the grid of nodes smoothly as G changes.
        G, floor = self.data.space.matrix(self.point.theta), 1e-12
        root = np.zeros_like(G)
        root[:, 0] = G[:, 0] / math.sqrt(G[0, 0] + floor)
        root[0, 0] = math.sqrt(G[0, 0] + floor)
        if len(G) == 2:
            root[1, 1] = math.sqrt(max(G[1, 1] - root[1, 0] ** 2, 0) + floor)
        return root

    def _integrate(self) -> None:
        data, mode, space = self.data, self.mode, self.data.space
        rows, z, q = data.system.rows, mode.z, space.width
        group, starts = rows.groups[0], data.starts
        cols = data.system.cols[:, starts].T
        u = mode.u[cols]
        A = np.add.reduceat(z[:, None] * (z * mode.w), starts, axis=2).T + np.eye(q)
        C = _inverse_root(A)
        centre = np.concatenate([u[:, :, None], C], axis=2)  # takes (1, z) to a node
        line = np.column_stack([mode.eta, np.einsum("ai,iab->ib", z, C.take(group, axis=0))])
        slopes, moments, in_phi = self._sum_nodes(line, centre)
        del line  # lowers the peak of memory

        # The posterior means of the integrand's gradient in u, alone and times each z.
        pulls = np.stack([np.add.reduceat(v[:, None] * slopes, starts) for v in z], axis=1)
        pulls += centre @ moments
        inner = C.transpose(0, 2, 1) @ pulls[:, :, 1:]
        inner[:, -1, 0] = inner[:, 0, -1]
        B = C @ (np.eye(q) - inner) @ C.transpose(0, 2, 1)
        leverage = np.einsum("ai,iab->bi", z, B.take(group, axis=0))
        drift = np.empty(data.size)
        drift[cols] = 2 * pulls[:, :, 0]
        s, v = self._follow_mode(leverage, drift, slopes[:, 0], in_phi)
        self.deviance += float(np.dot(v, mode.pull))

        in_root = np.empty((q, q))
        for a, own in enumerate(data.system.cols):
            each = np.einsum("ib,ib->i", centre[:, a].take(group, axis=0), slopes)
            each += mode.w * leverage[a]
            in_root[:, a] = np.dot(rows.Z, 2 * each + s * mode.u[own] - mode.slope * v[own])
        # From the derivative in Cholesky's factor to that in G.
        lower = np.tril(mode.root.T @ np.tril(in_root))
        back = np.linalg.inv(mode.root)
        slope = back.T @ (lower + np.tril(lower, -1).T) @ back
        self.gradient[: space.n_random] = space.gradient(slope) / 2

    def _sum_nodes(
        self, line: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Add the integrals to the deviance, and return posterior means.

        They are of each row's slope times (1, z), of each group's products of (1, z), and of the
        losses' total derivative in the dispersion. `line` takes (1, z) to a row's predictor.
        """
        data, phi, (count, q, _) = self.data, self.mode.phi, centre.shape
        nodes, logs = _rule(self.n_nodes, q)
        pairs = (nodes[:, None] * nodes).reshape(-1, len(logs))
        prior = (centre.transpose(0, 2, 1) @ centre).reshape(count, -1) / 2
        slopes, moments, in_phi = np.empty_like(line), np.empty_like(prior), 0.0
        edges = np.append(data.starts, len(line))
        cuts = np.flatnonzero(np.diff(data.starts // max(_BLOCK // len(logs), 1), prepend=-1))
        for first, last in pairwise([*cuts.tolist(), count]):
            own, groups = slice(edges[first], edges[last]), slice(first, last)
            eta, y = line[own] @ nodes, data.y[own, None]
            if data.density.link == "log":
                np.minimum(eta, data.ceiling, out=eta)
            weights = None if data.weights is None else data.weights[own, None]
            loss, slope = data.density.at_nodes(eta, y, phi)
            loss = loss if weights is None else loss * weights
            height = logs - np.dot(prior[groups], pairs)
            height -= np.add.reduceat(loss, edges[groups] - edges[first])
            top = height.max(axis=1, keepdims=True)
            mass = np.exp(height - top)
            total = mass.sum(axis=1, keepdims=True)
            self.deviance -= 2 * float((top + np.log(total)).sum())
            mass /= total
            moments[groups] = np.dot(mass, pairs.T)
            mass = mass.repeat(edges[first + 1 : last + 1] - edges[groups], axis=0)
            if weights is not None:
                mass *= weights
            if data.density.bounds:
                in_phi += float(np.vdot(mass, data.density.in_phi(eta, y, phi)[0]))
            slopes[own] = np.dot(mass * slope, nodes.T)
        return slopes, moments.reshape(count, q + 1, q + 1), in_phi


def _inverse_root(A: np.ndarray) -> np.ndarray:
    """Return upper-triangular C with C C' = inv(A), for a stack of matrices of order 1 or 2."""
    C = np.zeros(A.shape)
    C[:, 0, 0] = 1 / np.sqrt(A[:, 0, 0])
    if A.shape[1] == 2:
        ratio = A[:, 0, 1] / A[:, 0, 0]
        C[:, 1, 1] = 1 / np.sqrt(A[:, 1, 1] - ratio * A[:, 0, 1])
        C[:, 0, 1] = -ratio * C[:, 1, 1]
    return C


def integrate(
    data: Counts, x: np.ndarray, n_nodes: int, near: Mode | None, tolerance: float = EXACT
) -> Laplace | None:
    """Evaluate the model at the feasible point nearest to `x`; None if that overflows."""
    kind = Laplace if n_nodes == 1 else Quadrature
    try:
        with np.errstate(all="ignore"):
            at = kind(data, data.space.point(x), near, tolerance, n_nodes)
    except np.linalg.LinAlgError:
        return None
    return at if math.isfinite(at.deviance + at.gradient.sum()) else None
