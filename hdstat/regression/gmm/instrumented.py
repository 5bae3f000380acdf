"""Stepwise two-stage least squares, for columns that have external instruments."""

from __future__ import annotations

import numpy as np

from hdstat.core.progress import progress
from hdstat.regression.gmm.moments import NEGLIGIBLE, basis
from hdstat.regression.gmm.search import ColumnSelection, entry_price, size_limit
from hdstat.regression.refit import PERFECT
from hdstat.regression.roles import standardize


def first_stage(Z: np.ndarray, F: np.ndarray, H: np.ndarray) -> np.ndarray:
    """Fit each column of `Z` on a constant and its own two standardised instruments."""

    def along(unit: np.ndarray, values: np.ndarray) -> np.ndarray:
        return unit * (np.einsum("ij,ij->j", unit, values) / len(unit))

    return Z.mean(axis=0) + along(F, Z) + along(standardize(H - along(F, H))[0], Z)


def search_instrumented(
    Z: np.ndarray, y: np.ndarray, F: np.ndarray, H: np.ndarray, n_forced: int, max_iter: int
) -> ColumnSelection:
    """Add columns by their score statistic and drop them by their Wald statistic.

    `F` and `H` hold each column's instruments. The rest is as in `search.search`.
    """
    n, p = Z.shape
    price, limit = entry_price(n, p - n_forced), n_forced + size_limit(n, n_forced)
    fits = first_stage(Z, F, H)
    support, seen = list(range(n_forced)), set()
    for step in progress(range(max_iter), "Searching"):
        if frozenset(support) in seen:
            return ColumnSelection(
                np.array(sorted(support), dtype=int), step, True, limit <= len(support) < p
            )
        seen.add(frozenset(support))
        Q = basis(np.column_stack([np.ones(n), F[:, support], H[:, support]]))
        A, R = np.linalg.qr(Q @ (Q.T @ Z[:, support]))
        inverse = np.linalg.inv(R)
        beta = inverse @ (A.T @ y)
        e = y - Z[:, support] @ beta
        variance = max(e @ e / n, PERFECT)
        V = fits - A @ (inverse.T @ (Z[:, support].T @ fits))
        length = np.einsum("ij,ij->j", V, V)
        # A column whose instruments are all in use already may not be identified.
        usable = (length > NEGLIGIBLE * n) & (_new_part(fits, A) > NEGLIGIBLE * n)
        usable[support] = False
        score = (e @ V) ** 2 / np.where(usable, length * variance, np.inf)
        wald = (beta**2 / (variance * (inverse**2).sum(axis=1)))[n_forced:]
        if len(support) < limit and score.max() > price:
            support.append(int(score.argmax()))
        elif len(wald) and wald.min() < price:
            del support[n_forced + int(wald.argmin())]
    return ColumnSelection(np.array(sorted(support), dtype=int), max_iter, False)


def _new_part(fits: np.ndarray, A: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", fits, fits) - ((A.T @ fits) ** 2).sum(axis=0)
