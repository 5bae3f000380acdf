"""The normal prior of a scorecard, which smooths numeric bins and shrinks factor levels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from hdstat.reject.cells import Cells

TREND, BEND, ODD, LEVEL, FIXED = range(5)

_STARTS = np.array([0.1, 0.05, 0.5, 0.1, 1.0])
# The prior standard deviation of the intercept, and of the slope of a standardised unbinned term.
_VAGUE = 10.0


@dataclass(frozen=True)
class Prior:
    """Coefficients are ``basis @ u``, for independent u that share a variance within a group.

    Attributes
    ----------
    group : ndarray
        Each u's group.
    kind, variance : ndarray
        The kind and the prior variance of each group.
    """

    basis: sparse.csr_array
    group: np.ndarray
    kind: np.ndarray
    variance: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        """One over the variance of each u."""
        return 1 / self.variance[self.group]

    def with_direction(self, beta: np.ndarray) -> Prior:
        """Add the direction `beta` to the basis, with a coefficient of prior variance 1."""
        return Prior(
            sparse.csr_array(sparse.hstack([self.basis, sparse.csr_array(beta[:, None])])),
            np.r_[self.group, len(self.kind)],
            np.r_[self.kind, FIXED],
            np.r_[self.variance, 1.0],
        )

    def updated(self, u: np.ndarray, posterior: np.ndarray) -> Prior:
        """Re-estimate each group's variance, shrunk towards that of all groups of its kind."""
        used, squares = (np.bincount(self.group, v) for v in (1 - posterior * self.precision, u**2))
        all_used, all_squares = (np.bincount(self.kind, v, len(_STARTS)) for v in (used, squares))
        usual = ((all_squares + _STARTS) / (all_used + 1))[self.kind]
        variance = (squares + 2 * usual) / (used + 2)
        return replace(self, variance=np.where(self.kind == FIXED, self.variance, variance))


def _curves(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a linear trend in the bins' normal scores, and a basis for departures from it."""
    share = (counts + 1e-3) / (counts + 1e-3).sum()
    t = special.ndtri(np.cumsum(share) - share / 2)
    t -= share @ t
    bends = np.abs(t[:, None] - t[1:-1]) / 2 * np.sqrt((t[2:] - t[:-2]) / 2)
    bends -= share @ bends + np.outer(t, (share * t) @ bends / (share @ t**2))
    return t[:, None], bends


def _groups(cells: Cells, counts: np.ndarray, given: bool) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the kind and the basis of each of one feature's groups."""
    indicators, seen = np.eye(cells.size), counts > 0
    if not cells.numeric or given:
        yield ODD if given else LEVEL, indicators[:, seen]
        return
    if cells.ordinary > 1:
        for kind, basis in zip((TREND, BEND), _curves(counts[: cells.ordinary]), strict=True):
            yield kind, indicators[:, : cells.ordinary] @ basis
    yield ODD, indicators[:, seen & (np.arange(cells.size) >= cells.ordinary)]


@dataclass(frozen=True)
class Layout:
    """The coefficients of a card: those of unbinned columns, then one for each cell.

    Attributes
    ----------
    cells : sequence of Cells
    counts : ndarray
        The rows in each cell, weighted.
    means, variances : ndarray
        The means and variances of the unbinned columns.
    monotone : mapping
        1 for a column whose risk may only rise, and -1 if it may only fall.
    given : collection of str
        The columns whose bins the user chose. They are neither smoothed nor merged.
    """

    cells: Sequence[Cells]
    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    monotone: Mapping[str, int] = field(default_factory=dict)
    given: Collection[str] = ()

    @property
    def intercept(self) -> int | None:
        """The position of the constant column."""
        return next(iter(np.flatnonzero((self.variances == 0) & (self.means != 0)).tolist()), None)

    @cached_property
    def features(self) -> list[tuple[Cells, slice, np.ndarray]]:
        """Each feature's cells, the place of their coefficients, and their counts."""
        p, ends = len(self.means), np.cumsum([0, *(cells.size for cells in self.cells)]).tolist()
        return [
            (cells, slice(p + start, p + stop), self.counts[start:stop])
            for cells, start, stop in zip(self.cells, ends, ends[1:], strict=False)
        ]

    @cached_property
    def prior(self) -> Prior:
        """The prior at its starting variances."""
        unit = np.sqrt(np.where(self.variances > 0, self.variances, self.means**2))
        dense = np.diag(_VAGUE / np.where(unit > 0, unit, 1))
        if (at := self.intercept) is not None:
            dense[at] -= (self.variances > 0) * self.means * dense.diagonal() / self.means[at]
        blocks, kinds, sizes = [dense], [FIXED], [len(dense)]
        for cells, _, counts in self.features:
            groups = list(_groups(cells, counts, cells.column in self.given))
            blocks.append(np.hstack([basis for _, basis in groups]))
            kinds += [kind for kind, basis in groups if basis.size]
            sizes += [basis.shape[1] for _, basis in groups if basis.size]
        basis = sparse.csr_array(sparse.block_diag([sparse.csr_array(block) for block in blocks]))
        group = np.repeat(np.arange(len(kinds)), sizes)
        return Prior(basis, group, np.array(kinds), _STARTS[kinds])
