"""Empirical (sandwich) covariances of the coefficients, with Bell and McCaffrey's df.

Everything is in the basis in which the model's own covariance of the coefficients is I.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from hdstat.core.data.labels import Grouping
from hdstat.core.errors import InputError, listing
from hdstat.mixed.engine.likelihood import Deviance
from hdstat.mixed.engine.rows import equal_runs, is_nested, stable_order
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.inference.small_sample import pooled_df

#: For each estimator, the power of 1 - leverage that a cluster's residuals are divided by.
POWERS = {"cr0": 0.0, "cr2": 0.5, "cr3": 1.0}


def clusters(layout: Layout) -> Grouping | None:
    """Return the outermost groups, which the model takes as independent; None for single rows."""
    groupings = [term.grouping for term in layout.terms]
    if layout.structure:
        if not layout.series_grouping or layout.series_grouping.size < 2:
            raise InputError(
                "Empirical errors need independent subjects, but all rows form one series. "
                "Give the correlation a group=, or leave out cov_type."
            )
        groupings.append(layout.series_grouping)
    outer = min(groupings, key=lambda grouping: grouping.size, default=None)
    if outer and not all(is_nested(grouping.codes, outer.codes) for grouping in groupings):
        names = listing(list(dict.fromkeys(grouping.name for grouping in groupings)))
        raise InputError(
            f"Empirical errors need independent subjects, but the groupings {names} are "
            "crossed. Leave out cov_type."
        )
    return outer


class Sandwich:
    """The estimator `kind` for a fit that has been evaluated on the data's own rows.

    Attributes
    ----------
    inflation : ndarray
        The empirical covariance.
    blind : ndarray
        As rows, the directions that one cluster alone determines. `inflation` lacks their variance.
    """

    def __init__(self, layout: Layout, at: Deviance, kind: str) -> None:
        grouping = clusters(layout)
        codes = layout.sort(grouping.codes) if grouping else np.arange(len(at.system.rows))
        # Whitened residuals and spherical effects together have the inner products of inv(V).
        white = at.residual.whiten(at.normal.rest)
        if layout.terms:
            owner = np.zeros(at.normal.effects.shape[1], dtype=np.intp)
            owner[at.system.cols] = codes
            white, codes = np.hstack([white, at.normal.effects]), np.concatenate([codes, owner])
        order = stable_order(codes)
        p, parts = len(white) - 1, []
        for index in equal_runs(np.diff(codes[order], prepend=-1) > 0):
            block = white.T[order[index]]
            # Rotate each cluster's rows so that its block of the hat matrix is diagonal.
            left, size, right = np.linalg.svd(block[..., :p], full_matrices=False)
            resid = (left * block[..., p:]).sum(axis=1)
            own = np.repeat(codes[order[index[:, 0]]], size.shape[1])
            parts.append(((size[..., None] * right).reshape(-1, p), resid.ravel(), own))
        self._rows, resid, own = (np.concatenate(field) for field in zip(*parts, strict=True))
        free = 1 - (self._rows**2).sum(axis=1)
        # With a leverage of 1, the residual is zero and cannot be rescaled.
        self._gain = np.where(free > 1e-10, np.maximum(free, 1e-10) ** -POWERS[kind], 0.0)
        self.blind = self._rows[self._gain == 0]
        self._total = sparse.csr_array((np.ones(len(own)), (own, np.arange(len(own)))))
        scores = self._total @ (self._rows * (self._gain * resid)[:, None])
        self.inflation = at.system.dof * scores.T @ scores

    def df(self, rows: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each row."""
        distinct, where = np.unique(rows, axis=0, return_inverse=True)
        return np.array([self._df(row) for row in distinct])[where.ravel()]

    def _df(self, row: np.ndarray) -> float:
        # The variance is a quadratic form in the errors, whose eigenvalues are those of
        # diag(own) - shared shared'. Only that matrix's trace and norm are needed.
        loads = self._gain * (self._rows @ row)
        own, shared = self._total @ loads**2, self._total @ (self._rows * loads[:, None])
        squares = (shared**2).sum(axis=1)
        spread = own @ (own - 2 * squares) + ((shared.T @ shared) ** 2).sum()
        trace = own.sum() - squares.sum()
        return float(trace**2 / spread) if trace > 1e-10 * (row @ row) else np.nan

    def joint(self, rows: np.ndarray) -> tuple[float, float]:
        """Return the denominator degrees of freedom of a joint test, and a factor for its F."""
        span = np.linalg.qr(rows.T)[0]
        sizes = np.linalg.eigvalsh(span.T @ self.inflation @ span)
        if sizes[0] <= 1e-10 * sizes[-1]:  # more hypotheses than the clusters can inform
            return np.nan, np.nan
        directions = np.linalg.eigh(rows @ self.inflation @ rows.T)[1]
        return pooled_df(self.df(directions.T @ rows)), 1.0
