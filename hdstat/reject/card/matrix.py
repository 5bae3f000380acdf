"""A design of ordinary columns followed by the indicators of binned features' cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hdstat.core.data.columns import as_numbers, read_column
from hdstat.core.data.table import Table
from hdstat.reject.cells import Cells
from hdstat.solvers import newton


@dataclass(frozen=True)
class CellCodes:
    """Each binned feature's cell in each row. The indicators themselves are never formed.

    Attributes
    ----------
    codes : ndarray of uint8
        A row for each feature.
    starts : ndarray
        The position of each feature's first cell, followed by the total number of cells.
    """

    codes: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.uint8))
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.intp))

    @classmethod
    def read(cls, table: Table, features: Sequence[Cells], rows: np.ndarray) -> CellCodes:
        """Find the cells of some `rows` of a table."""
        codes = np.empty((len(features), len(rows)), np.uint8)
        for own, cells in zip(codes, features, strict=True):
            values = table.array(cells.column)
            if cells.numeric:  # `table.column` would cache a copy
                values = as_numbers(read_column(values, cells.column), cells.column)
            own[:] = cells.codes(values)[rows]
        return cls(codes, np.cumsum([0, *(cells.size for cells in features)], dtype=np.intp))

    @classmethod
    def join(cls, pieces: Sequence[CellCodes]) -> CellCodes:
        """Put the rows of several pieces end to end."""
        return cls(np.concatenate([piece.codes for piece in pieces], axis=1), pieces[0].starts)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, feature: int) -> np.ndarray:
        return self.codes[feature]

    def take(self, rows: np.ndarray) -> CellCodes:
        """Return the rows at these positions."""
        return CellCodes(self.codes.take(rows, axis=1), self.starts) if len(self) else self

    def _run(self, name: str, values: np.ndarray, out: np.ndarray) -> np.ndarray:
        if len(self):
            from hdstat.reject.card import kernels

            # numba compiles separately for read-only arrays, so all inputs are made read-only.
            given = [self.codes.view(), self.starts.view(), np.array(values, dtype=float)]
            for array in given:
                array.flags.writeable = False
            getattr(kernels, name)(*given, out)
        return out

    def score(self, X: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Multiply the whole design by a vector of coefficients, or by a matrix of them."""
        if not len(self):
            return X @ beta
        if beta.ndim == 2:
            return np.column_stack([self.score(X, column) for column in beta.T])
        return self._run("add_effects", beta[X.shape[1] :], X @ beta[: X.shape[1]])

    def effects(self, beta: np.ndarray) -> np.ndarray:
        """Return each feature's part of each row's score, in a column for each feature."""
        own = beta[len(beta) - self.starts[-1] :]
        found = np.empty(self.codes.shape)
        for out, start, codes in zip(found, self.starts, self.codes, strict=False):
            out[:] = own[start:][codes]
        return found.T

    def totals(self, X: np.ndarray, values: Any) -> np.ndarray:
        """Multiply the transpose of the whole design by a vector."""
        return np.r_[values @ X, self._run("add_totals", values, np.zeros(self.starts[-1]))]

    def gram(self, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted cross-products of the whole design."""
        p, size = X.shape[1], self.starts[-1]
        found = np.empty((p + size, p + size))
        lower = self._run("add_crossings", weights, np.zeros((size, size)))
        np.add(lower, lower.T, out=found[p:, p:])
        np.fill_diagonal(found[p:, p:], self._run("add_totals", weights, np.zeros(size)))
        found[:p, :p] = newton.gram(X, weights)
        for j in range(p):
            found[j, p:] = found[p:, j] = self._run("add_totals", weights * X[:, j], np.zeros(size))
        return found

    def fingerprint(self, n: int) -> np.ndarray:
        """Return a positive number for each row that identifies its combination of cells."""
        return self._run(
            "add_effects", np.sqrt(np.arange(self.starts[-1]) + np.pi) % 1, np.zeros(n)
        )
