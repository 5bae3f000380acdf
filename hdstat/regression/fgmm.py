"""Focused GMM: selection that trusts only the selected columns to be exogenous."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_flag, check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.regression.contest import contest
from hdstat.regression.fgmm_results import FGMMResults
from hdstat.regression.gmm.estimate import MomentConditions
from hdstat.regression.gmm.external import ExternalInstruments
from hdstat.regression.gmm.moments import FUNCTIONS, Function, OveridentificationTest
from hdstat.regression.gmm.search import MAX_MOVES
from hdstat.regression.problem import SparseProblem, mark_terms, read_roles
from hdstat.regression.record import FGMMRecord

MAX_SWEEPS = 300


class FGMM(Model):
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

    Attributes
    ----------
    aliased : list of str
        The columns that were left out as constant, or as copies of others.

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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous()
        >>> hd.FGMM.from_formula("y ~ .", data, include="x9").fit().selected
        ['x1', 'x2', 'x3', 'x4', 'x5', 'x9']
        """
        table = Table(data)
        external = ExternalInstruments(instruments, table)
        design = formula_design(
            formula, table, caller_namespace(), columns=external.sources, exclude=external.in_data
        )
        return cls._from_design(design, external, include)

    def _setup(self, design: Design, external: ExternalInstruments, include: Any) -> None:
        forced = mark_terms(design, include, "include")
        self._problem = SparseProblem(design, read_roles(design, forced, "include"))
        self.design, self.aliased = design, self._problem.aliased
        self._external = external.matrix(design, self._problem.roles)

    def fit(
        self,
        method: str = "search",
        *,
        instrument_function: str | Function | None = None,
        estimator: str = "ls",
        alpha: float | None = None,
        max_iter: int | None = None,
        fallback: bool = True,
        seed: int = 0,
    ) -> FGMMResults:
        """Select the columns, and estimate their coefficients.

        Parameters
        ----------
        method : {"search", "smoothed"}
            "search" finds the best-fitting support that passes its moment checks. It needs no
            tuning, and units do not matter. "smoothed" is the published algorithm, followed by
            post-FGMM; its answer depends on the units of every column.
        instrument_function : {"bell", "square", "abs"} or callable, optional
            The h of the second condition, applied to standardised columns. The default is
            "bell", ``exp(-z**2 / 2)``. For "smoothed" it is the square of the column as given.
        estimator : {"ls", "gmm"}
            On the support: least squares with HC3 errors (two-stage with HC1 errors, given
            instruments), or two-step GMM, whose intervals are too short in small samples.
        alpha : float, optional
            The strength of SCAD in "smoothed"; 0.1 by default.
        max_iter : int, optional
            The most moves in a pass of the search (200), or sweeps of "smoothed" (300).
        fallback : bool
            Whether to return a lasso on the columns that were not vetoed, if the search's
            cross-validated error is over 3% above the lasso's. It applies to the search without
            external instruments. With False the search's fit is always returned.
        seed : int
            The seed of the folds in that cross-validation.

        Returns
        -------
        FGMMResults

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous()
        >>> hd.FGMM.from_formula("y ~ .", data).fit(fallback=False).selected
        ['x1', 'x2', 'x3', 'x4', 'x5']
        """
        smoothed = check_choice("method", method, ("search", "smoothed")) == "smoothed"
        check_choice("estimator", estimator, ("ls", "gmm"))
        fallback = check_flag("fallback", fallback)
        if alpha is not None and not smoothed:
            raise InputError("alpha belongs to method='smoothed'; the search needs none.")
        if max_iter is None:
            max_iter = MAX_SWEEPS if smoothed else MAX_MOVES
        max_iter = check_count("max_iter", max_iter)
        name, function = _function(instrument_function, "square" if smoothed else "bell")
        conditions, shrunk = MomentConditions(self._problem, self._external, function), None
        conditions.check_forced()
        if smoothed:
            alpha = check_number("alpha", 0.1 if alpha is None else alpha, 0, strict=True)
            selection, shrunk = conditions.smoothed(instrument_function is None, alpha, max_iter)
        else:
            selection = conditions.select(max_iter)
        fit, coef = conditions.estimate(selection, estimator), np.zeros(len(self.exog_names))
        coef[fit.estimate.columns] = fit.estimate.beta
        steps = "sweeps" if smoothed else "moves"
        record = FGMMRecord(
            converged=selection.converged,
            iterations=selection.iterations,
            boundary=selection.full,
            message="" if selection.converged else f"It ran out of {steps}. Raise max_iter.",
            problem=self._problem,
            label="smoothed FGMM" if smoothed else "FGMM",
            coef=coef,
            support=np.sort(self._problem.roles.usable[fit.selection.support]),
            fit=fit,
            method=method,
            estimator=estimator,
            function=name,
            external=self._external is not None,
            alpha=alpha,
            shrunk=shrunk,
        )
        if fallback and not smoothed and self._external is None:
            record = _against_lasso(record, conditions, seed, max_iter)
        record.warn()
        return FGMMResults(self, record)


def _against_lasso(
    record: FGMMRecord, conditions: MomentConditions, seed: int, max_iter: int
) -> FGMMRecord:
    """Return the search's record if it predicts well enough, and otherwise the lasso's."""
    problem, selection = record.problem, record.fit.selection
    usable = problem.roles.usable
    found = contest(problem, usable[list(selection.vetoes)], seed, max_iter)
    if found is None or not found.lasso_wins or np.array_equal(found.support, record.support):
        return replace(record, contest=found)
    support = np.flatnonzero(np.isin(usable, found.support))
    fit = replace(
        record.fit,
        selection=replace(selection, support=support),
        test=OveridentificationTest(np.nan, 0, np.nan),
        correlations=conditions.correlations(support, problem.y - problem.design.X @ found.coef),
    )
    return replace(
        record,
        coef=found.coef,
        support=found.support,
        fit=fit,
        alpha=found.alpha,
        contest=found,
        lasso=True,
    )


def _function(choice: str | Function | None, default: str) -> tuple[str, Function]:
    if callable(choice):
        return getattr(choice, "__name__", "custom"), choice
    name = check_choice("instrument_function", default if choice is None else choice, FUNCTIONS)
    return name, FUNCTIONS[name]
