"""What the penalised model and FGMM share: the columns' roles and the test of exogeneity."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.design import Design
from hdstat.core.model import Model
from hdstat.core.tuning import assign_folds, content_order
from hdstat.regression.exogeneity import Evidence, residual_evidence
from hdstat.regression.moments import bell
from hdstat.regression.roles import assign_roles, standardize
from hdstat.regression.search import Selection, search

MAX_MOVES = 200


class SparseModel(Model):
    """A regression that selects among its columns."""

    family = "gaussian"
    weights: np.ndarray | None = None

    def _assign(
        self, design: Design, forced: Any, argument: str, keep_copies: bool = False
    ) -> None:
        """Check the design, and sort its columns. `forced` came as the user's `argument`."""
        self.design, n = design, len(design.y)
        if n < 5:
            raise InputError(f"Selecting columns needs at least 5 complete rows, not {n}.")
        if np.ptp(design.y) <= 1e-14 * abs(design.y[0]):
            raise InputError(
                f"The response {design.response!r} is constant: nothing can explain it."
            )
        self._roles = assign_roles(design.X, _mark_terms(design, forced, argument), keep_copies)
        if not len(self._roles.usable):
            raise InputError("The model has no column that varies. Add predictors to select from.")
        if len(self._roles.forced) > n - 3:
            raise InputError(
                f"{argument} holds {len(self._roles.forced):,} independent columns, too many for "
                f"{n:,} rows. Name fewer."
            )

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(self.design.names)

    def _named(self, columns: Iterable[int]) -> list[str]:
        return [self.design.names[j] for j in columns]

    @property
    def aliased(self) -> list[str]:
        """The columns that were left out as constant, or as copies of others."""
        return self._named(np.union1d(self._roles.constant, self._roles.aliased))

    @cached_property
    def _row_order(self) -> np.ndarray:
        return content_order(self.endog, self.exog)

    def _standardized(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the usable columns, forced ones first, and y, all with mean square 1."""
        X, y = self.exog[:, self._roles.usable], self.endog[:, None]
        if rows is not None:
            X, y = X.T.take(rows, axis=1).T, y[rows]
        return standardize(X, self._roles.centred)[0], standardize(y, self._roles.centred)[0][:, 0]

    def _search(self, rows: np.ndarray | None = None) -> Selection:
        Z, y = self._standardized(rows)
        return search(Z, y, len(self._roles.forced), bell, MAX_MOVES)

    def _exogeneity(
        self, split: bool, power: int, n_boot: int, seed: int, n_jobs: int
    ) -> tuple[np.ndarray, Evidence]:
        """Return the support that FGMM's default search finds, and the evidence against it."""
        if self.family != "gaussian":
            raise InputError(
                "test_exogeneity needs a numeric response: with two classes an endogenous column "
                "tends to separate them, and no test of known size is available."
            )
        rows, training = self._row_order, None
        if split:
            if len(rows) < 20 + 2 * len(self._roles.forced):
                raise InputError("There are too few rows to split. Use split=False.")
            first = assign_folds(rows, 2, seed)[rows] == 0
            training, rows = rows[first], rows[~first]
        support = self._search(training).support
        Z, y = self._standardized(rows)
        evidence = residual_evidence(
            Z, y, support, self._roles.centred, power, n_boot, seed, n_jobs
        )
        return support, evidence


def _mark_terms(design: Design, terms: Any, argument: str) -> np.ndarray:
    """Mark the columns of some terms, each named as in the formula or as in `params`."""
    marked = np.zeros(len(design.names), dtype=bool)
    if terms is None:
        return marked
    names = [terms] if isinstance(terms, str) or not isinstance(terms, Iterable) else list(terms)
    known = {name: range(j, j + 1) for j, name in enumerate(design.names)}
    known |= design.encoder.term_columns
    for name in map(str, names):
        if name not in known:
            raise InputError(
                f"{argument} names {name!r}, which is no term here. {suggestion(name, known)}"
            )
        marked[known[name]] = True
    return marked
