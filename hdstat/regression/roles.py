"""Sort a design's columns into the intercept, forced terms, candidates and redundant ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.design import Design
from hdstat.core.linalg import ALIAS_TOLERANCE, Aliasing


@dataclass(frozen=True)
class ColumnRoles:
    """Positions in a design matrix.

    Attributes
    ----------
    intercept : int or None
        The first constant column that is not zero.
    forced : ndarray
        Columns that every fit holds, besides the intercept.
    candidates : ndarray
        Columns that a fit may select.
    constant, aliased : ndarray
        Columns that are left out: the other constants, and those that repeat an earlier column
        up to units or that other forced columns explain.
    """

    intercept: int | None
    forced: np.ndarray
    candidates: np.ndarray
    constant: np.ndarray
    aliased: np.ndarray

    @property
    def centred(self) -> bool:
        """Whether there is an intercept."""
        return self.intercept is not None

    @property
    def usable(self) -> np.ndarray:
        """The forced columns, then the candidates."""
        return np.append(self.forced, self.candidates)


def dense(X: Any) -> np.ndarray:
    """Return a few rows or columns of a design as an array."""
    return X.toarray(order="F") if sparse.issparse(X) else X


def find_intercept(X: Any) -> int | None:
    """Return the first constant column that is not zero."""
    found = np.flatnonzero(_constant(X) & (dense(X[:1])[0] != 0))
    return int(found[0]) if len(found) else None


def assign_roles(X: Any, forced: np.ndarray, keep_copies: bool = False) -> ColumnRoles:
    """Give each column of `X` its role. `forced` marks those that the user wants in."""
    constant = _constant(X)
    intercept = find_intercept(X)
    centred = intercept is not None
    aliased = np.zeros_like(constant)
    held = np.flatnonzero(forced & ~constant)
    if len(held):
        aliased[held] = ~Aliasing.of(standardize(dense(X[:, held]), centred)[0]).kept
    if not keep_copies:
        ranked = np.append(held[~aliased[held]], np.flatnonzero(~forced & ~constant))
        aliased[_copies(X, ranked, centred)] = True
    usable = ~constant & ~aliased
    if centred:
        constant[intercept] = False
    return ColumnRoles(
        intercept, *map(np.flatnonzero, (usable & forced, usable & ~forced, constant, aliased))
    )


def standardize(
    X: np.ndarray, centred: bool = True, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return columns of mean square 1, `centred` or not, with the centres and scales used.

    A column of zeros, or a constant one if `centred`, is returned as zeros.
    """
    center = X.mean(axis=0) if centred else np.zeros(X.shape[1])
    Z = np.subtract(X, center, out=out, order="F")
    scale = np.sqrt(np.einsum("ij,ij->j", Z, Z) / len(Z))
    scale[scale <= 1e-14 * np.abs(center)] = np.inf
    Z *= 1 / scale
    return Z, center, scale


def _constant(X: Any) -> np.ndarray:
    """Mark the columns that are constant up to rounding. Comparing two rows rules out most."""
    if sparse.issparse(X):
        counts = np.diff(X.indptr)
        constant, full = counts == 0, np.flatnonzero(counts == X.shape[0])
        constant[full] = _constant(dense(X[:, full]))
        return constant
    slack = 1e-13 * np.abs(X[0])
    constant = np.abs(X[-1] - X[0]) <= slack
    constant[constant] = np.ptp(X[:, constant], axis=0) <= slack[constant]
    return constant


def _fingerprints(X: Any, centred: bool) -> np.ndarray:
    """Return a number for each column, which its copies share and few others do.

    Copies share the ratio of their products with two fixed vectors, so one sort finds them.
    """
    probes = np.sin(np.arange(1.0, 2 * X.shape[0] + 1) ** 2).reshape(2, -1)
    if sparse.issparse(X):
        products = (probes - centred * probes.mean(axis=1, keepdims=True)) @ X
    else:
        products = probes @ (X - X[0] if centred else X)
    key = np.arctan2(*np.abs(products))
    order, runs = np.argsort(key), np.empty(len(key), dtype=int)
    runs[order] = np.cumsum(np.diff(key[order], prepend=-1.0) > 1e-8)
    return runs


def _shared(runs: np.ndarray) -> np.ndarray:
    return np.bincount(runs)[runs] > 1


def _alike(X: Any, leader: np.ndarray, centred: bool) -> np.ndarray:
    """Mark the columns that equal their `leader`, up to scale and any centring."""
    if sparse.issparse(X):
        mean = centred * X.mean(axis=0)
        variance = X.multiply(X).mean(axis=0) - mean**2
        covariance = X.multiply(X[:, leader]).mean(axis=0) - mean * mean[leader]
        return covariance**2 >= (1 - 1e-12) * variance * variance[leader]
    Z = standardize(X, centred)[0]
    gap = Z - Z[:, leader] * np.sign(np.einsum("ij,ij->j", Z, Z[:, leader]))
    return np.einsum("ij,ij->j", gap, gap) <= len(X) * ALIAS_TOLERANCE**2


def _copies(X: Any, ranked: np.ndarray, centred: bool) -> np.ndarray:
    """Return the `ranked` columns that equal an earlier one, up to scale and any centring."""
    suspects = ranked
    if not sparse.issparse(X):  # The first 16 rows show that most columns are no copies.
        suspects = ranked[_shared(_fingerprints(X[:16], centred)[ranked])]
    found = [ranked[:0]]
    runs = _fingerprints(X[:, suspects], centred) if len(suspects) else suspects
    while (shared := _shared(runs)).any():
        order = np.argsort(runs[shared], kind="stable")
        suspects, runs = suspects[shared][order], runs[shared][order]
        leader = np.searchsorted(runs, runs)
        own = leader == np.arange(len(runs))
        same = own | _alike(X[:, suspects], leader, centred)
        found.append(suspects[same & ~own])
        suspects, runs = suspects[~same], runs[~same]
    return np.concatenate(found)


def term_spans(design: Design, names: Iterable[Any], argument: str) -> Iterator[range]:
    """Yield the columns of each term, named as in the formula or as in `params`."""
    spans = {name: range(j, j + 1) for j, name in enumerate(design.names)}
    spans |= design.encoder.term_columns
    for name in names:
        if str(name) not in spans:
            raise InputError(
                f"{argument} names {name!r}, which is no term here. {suggestion(str(name), spans)}"
            )
        yield spans[str(name)]
