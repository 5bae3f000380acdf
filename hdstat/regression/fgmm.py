"""Focused GMM: selection that trusts only the selected columns to be exogenous."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.regression import refit
from hdstat.regression.base import MAX_MOVES, SparseModel
from hdstat.regression.external import ExternalInstruments
from hdstat.regression.fgmm_results import FGMMResults, Focus
from hdstat.regression.instrumented import search_instrumented
from hdstat.regression.moments import FUNCTIONS, Function, basis, second_instruments
from hdstat.regression.roles import standardize
from hdstat.regression.search import Selection, search

MAX_SWEEPS = 300


class FGMM(SparseModel):
    r"""Sparse linear regression that keeps out columns correlated with the error.

    .. math:: y = X_S b_S + e, \qquad E[e\,x_j] = E[e\,h(x_j)] = 0 \text{ for } j \in S

    Nothing is assumed of the columns outside the support S. An endogenous column improves the
    fit, so the lasso selects it, but it cannot meet both conditions (Fan and Liao 2014). Most
    users start at `from_formula`.

    Parameters
    ----------
    endog : vector
    exog : matrix
        No intercept is added; a constant column is the intercept.
    instruments, include : optional
        As in `from_formula`. The columns of a bare array are named x1, x2, ...

    Examples
    --------
    Five of these 300 columns matter, and the last 200 are endogenous.

    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_endogenous()
    >>> hd.FGMM.from_formula("y ~ .", data).fit().selected
    ['x1', 'x2', 'x3', 'x4', 'x5']
    """

    def __init__(
        self, endog: Any, exog: Any, instruments: Any = None, *, include: Any = None
    ) -> None:
        table = Table.from_matrix(exog, "exog")
        external = ExternalInstruments(instruments, None)
        self._setup(array_design(endog, table, columns=external.sources), external, include)

    @classmethod
    def from_formula(
        cls, formula: Any, data: Any, instruments: Any = None, *, include: Any = None
    ) -> FGMM:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str or formulaic.Formula
            For example ``"y ~ ."``.
        data : DataFrame
            From pandas or polars. Rows with a missing value in a used column are dropped.
        instruments : dict, list of str, DataFrame or matrix, optional
            External instruments, which let selected columns be endogenous. They are trusted,
            not checked. A dict maps a column to its instrument, a name in `data` or a vector;
            the other columns are their own instruments. So does a DataFrame that has the
            columns' names. Otherwise give one instrument for each column, in order. ``.`` leaves
            out the instruments that are named here.
        include : str or list of str, optional
            Terms that are always in. A factor's name stands for all of its columns.

        Returns
        -------
        FGMM

        Raises
        ------
        InputError
            If the formula or the data cannot be used; the message names the cause.
        """
        table = Table(data)
        external = ExternalInstruments(instruments, table)
        design = formula_design(
            formula, table, caller_namespace(), columns=external.sources, exclude=external.in_data
        )
        return cls._from_design(design, external, include)

    def _setup(self, design: Design, external: ExternalInstruments, include: Any) -> None:
        self._assign(design, include, "include")
        self._external = external.matrix(design, self._roles)

    def fit(
        self,
        method: str = "search",
        *,
        instrument_function: str | Function | None = None,
        estimator: str = "ls",
        alpha: float | None = None,
        max_iter: int | None = None,
    ) -> FGMMResults:
        """Select the columns, and estimate their coefficients.

        Parameters
        ----------
        method : {"search", "smoothed"}
            "search" finds the best-fitting support that passes its moment checks. It needs no
            tuning, and units do not matter. "smoothed" is the published algorithm, followed by
            post-FGMM; its answer depends on the units of every column.
        instrument_function : {"bell", "square", "abs"} or callable, optional
            The h of the second condition, applied to standardized columns. The default is
            "bell", ``exp(-z**2 / 2)``. For "smoothed" it is the square of the raw column.
        estimator : {"ls", "gmm"}
            On the support: least squares with HC3 errors (two-stage with HC1 errors, given
            instruments), or two-step GMM, whose intervals are too short in small samples.
        alpha : float, optional
            The strength of SCAD in "smoothed"; 0.1 by default.
        max_iter : int, optional
            The most moves in a pass of the search (200), or sweeps of "smoothed" (300).

        Returns
        -------
        FGMMResults
        """
        smoothed = check_choice("method", method, ("search", "smoothed")) == "smoothed"
        check_choice("estimator", estimator, ("ls", "gmm"))
        if alpha is not None and not smoothed:
            raise InputError("alpha belongs to method='smoothed'; the search needs none.")
        if max_iter is None:
            max_iter = MAX_SWEEPS if smoothed else MAX_MOVES
        max_iter = check_count("max_iter", max_iter)
        name, function = _function(instrument_function, "square" if smoothed else "bell")
        self._check_identified(function)
        shrunk = None
        if smoothed:
            alpha = check_number("alpha", 0.1 if alpha is None else alpha, 0, strict=True)
            raw = instrument_function is None
            selection, shrunk = self._smoothed(None if raw else function, alpha, max_iter)
        else:
            selection = self._select(function, max_iter)
        focus = self._estimate(selection, function, estimator)
        result = FGMMResults(self, replace(focus, function=name, alpha=alpha, shrunk=shrunk))
        result.record.warn()
        return result

    def _instruments(self, support: np.ndarray | slice) -> np.ndarray:
        """Return the first instrument of some of the usable columns."""
        if self._external is None:
            return self.exog[:, self._roles.usable[support]]
        return self._external[:, support]

    def _instrument_basis(self, support: np.ndarray, function: Function) -> np.ndarray:
        W = self._instruments(support)
        constant = np.ones((len(W), int(self._roles.centred or self._external is not None)))
        F = standardize(W, bool(constant.size))[0]
        return basis(np.column_stack([constant, F, second_instruments(W, function)]))

    def _check_identified(self, function: Function) -> None:
        roles = self._roles
        if self._external is not None and len(roles.forced):
            Z = refit.Regressors.of(self.exog, roles.forced, roles.intercept).Z
            Q = self._instrument_basis(np.arange(len(roles.forced)), function)
            self._check_rank(Q.T @ Z, roles.forced)

    def _check_rank(self, projected: np.ndarray, columns: np.ndarray) -> None:
        if np.linalg.matrix_rank(projected, 1e-7 * len(self.endog) ** 0.5) < projected.shape[1]:
            raise InputError(
                f"The instruments cannot tell apart the effects of {listing(self._named(columns))}."
                " Give each of them an instrument of its own that predicts it."
            )

    def _select(self, function: Function, max_iter: int) -> Selection:
        (Z, y), n_forced = self._standardized(), len(self._roles.forced)
        if self._external is None:
            return search(Z, y, n_forced, function, max_iter)
        F, H = standardize(self._external)[0], second_instruments(self._external, function)
        return search_instrumented(Z, y, F, H, n_forced, max_iter)

    def _smoothed(
        self, function: Function | None, alpha: float, max_iter: int
    ) -> tuple[Selection, np.ndarray]:
        from hdstat.regression.smoothed import smoothed_fgmm

        roles, W = self._roles, self._instruments(slice(None))
        X, y = self.exog[:, roles.usable], self.endog
        H = standardize(W * W)[0] if function is None else second_instruments(W, function)
        mean, level = roles.centred * X.mean(axis=0), roles.centred * y.mean()
        selection, beta = smoothed_fgmm(
            X - mean, y - level, standardize(W)[0], H, len(roles.forced), alpha, max_iter
        )
        if len(selection.support) > len(y) - 3:
            raise InputError(
                f"The smoothed algorithm kept {len(selection.support):,} columns, too many for "
                f"{len(y):,} rows. It depends on units: rescale the response, raise alpha, or use "
                "method='search'."
            )
        shrunk = np.zeros(len(self.exog_names))
        shrunk[roles.usable] = beta
        if roles.intercept is not None:
            shrunk[roles.intercept] = (level - mean @ beta) / self.exog[0, roles.intercept]
        return selection, shrunk

    def _estimate(self, selection: Selection, function: Function, estimator: str) -> Focus:
        roles, y = self._roles, self.endog
        regressors = refit.Regressors.of(
            self.exog, roles.usable[selection.support], roles.intercept
        )
        support = selection.support[np.isin(roles.usable[selection.support], regressors.columns)]
        Z, Q = regressors.Z, self._instrument_basis(support, function)
        if self._external is None:
            first = refit.robust_least_squares(Z, y)
        else:
            self._check_rank(Q.T @ Z, roles.usable[support])
            first = refit.two_stage(Z, y, Q)
        second, test = refit.two_step(Z, y, Q, first)
        chosen = second if estimator == "gmm" else first
        W, e = self._instruments(support), y - Z @ chosen.beta
        F, H = standardize(W)[0], second_instruments(W, function)
        unit = standardize(e[:, None])[0][:, 0] * (not refit.is_perfect(e, y)) / len(y)
        return Focus(
            replace(selection, support=support),
            regressors.columns,
            regressors.original(chosen),
            estimator,
            test,
            np.column_stack([unit @ F, np.where(H.any(axis=0), unit @ H, np.nan)]),
        )


def _function(choice: str | Function | None, default: str) -> tuple[str, Function]:
    if callable(choice):
        return getattr(choice, "__name__", "custom"), choice
    name = check_choice("instrument_function", default if choice is None else choice, FUNCTIONS)
    return name, FUNCTIONS[name]
