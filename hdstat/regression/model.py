"""Penalised linear and logistic regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_flag, check_number
from hdstat.core.data.columns import read_weights
from hdstat.core.data.table import one_source
from hdstat.core.errors import InputError, warn
from hdstat.core.formula.design import Design, Response, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.core.tuning import choose_folds
from hdstat.regression.penalized_results import PathResults, PenalizedResults
from hdstat.regression.problem import read_roles
from hdstat.regression.record import PathRecord, PenalizedRecord
from hdstat.regression.report import saturation_note
from hdstat.regression.tuning import PenalizedProblem, tune
from hdstat.solvers import penalties
from hdstat.solvers.families import FAMILIES
from hdstat.solvers.penalties import Penalty

_PENALTIES: dict[str, tuple[Callable[..., Penalty], str | None]] = {
    "lasso": (penalties.lasso, None),
    "elastic_net": (penalties.elastic_net, "l1_ratio"),
    "scad": (penalties.scad, "gamma"),
    "mcp": (penalties.mcp, "gamma"),
}


class PenalizedGLM(Model):
    r"""Linear or logistic regression with a lasso, elastic net, SCAD or MCP penalty.

    .. math:: \min_b \; \text{loss}(b) + \sum_j P_\alpha(s_j |b_j|)

    The loss is RSS / 2n or the mean negative log-likelihood, and :math:`s_j` is column j's
    standard deviation, so `alpha` is the lambda of glmnet and ncvreg. Coefficients are reported
    on the original scale. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
    exog : matrix
        No intercept is added; a constant column is the intercept, and is not penalised.
    penalty, family, weights, groups, unpenalized, l1_ratio, gamma, standardize
        As in `from_formula`. The columns of a bare array are named x1, x2, ...

    Attributes
    ----------
    aliased : list of str
        The columns that were left out as constant, or as copies of others.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
    >>> hd.PenalizedGLM.from_formula("y ~ .", data, penalty="scad").fit(alpha="ric").selected
    ['x1', 'x2', 'x3', 'x4', 'x5']
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        penalty: str | Penalty = "lasso",
        family: str = "gaussian",
        *,
        weights: Any = None,
        groups: Any = None,
        unpenalized: Any = None,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        standardize: bool = True,
    ) -> None:
        chosen, columns = _penalty(penalty, l1_ratio, gamma), one_source(weights, "weights")
        design = array_design(
            endog, exog, response=_response(family), columns=columns, groups=groups
        )
        self._setup(design, chosen, family, columns, unpenalized, standardize)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        penalty: str | Penalty = "lasso",
        family: str = "gaussian",
        *,
        weights: Any = None,
        groups: Any = None,
        unpenalized: Any = None,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        standardize: bool = True,
    ) -> PenalizedGLM:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str or formulaic.Formula
            For example ``"y ~ ."``.
        data : DataFrame
            From pandas or polars. Rows with a missing value in a used column are dropped.
        penalty : {"lasso", "elastic_net", "scad", "mcp"} or Penalty
        family : {"gaussian", "binomial"}
        weights : str or vector, optional
            Each row's positive weight in the loss.
        groups : str or vector, optional
            Rows with one label, such as a subject's, stay in one fold. ``.`` leaves it out.
        unpenalized : str or list of str, optional
            Terms that are always in, unshrunk. A factor's name stands for all of its columns.
        l1_ratio : float, optional
            The lasso's share of the elastic net, glmnet's ``alpha``; 0.5 by default.
        gamma : float, optional
            The multiple of `alpha` at which SCAD (3.7) or MCP (3) stops shrinking.
        standardize : bool
            If False, the penalty applies to the coefficients in the columns' own units.

        Returns
        -------
        PenalizedGLM

        Raises
        ------
        InputError
            If the formula or the data cannot be used; the message names the cause.
        """
        chosen, columns = _penalty(penalty, l1_ratio, gamma), one_source(weights, "weights")
        design = formula_design(
            formula,
            data,
            caller_namespace(),
            response=_response(family),
            columns=columns,
            groups=groups,
            exclude=list(columns),
        )
        return cls._from_design(design, chosen, family, columns, unpenalized, standardize)

    def _setup(
        self,
        design: Design,
        penalty: Penalty,
        family: str,
        weights: dict[str, Any],
        unpenalized: Any,
        standardize: bool,
    ) -> None:
        self.design, self.penalty, self.family = design, penalty, family
        self.standardize = check_flag("standardize", standardize)
        self.weights = read_weights(design.sample.columns, next(iter(weights), None))
        # Copies of a column stay if a ridge shares the coefficient among them, or if units matter.
        roles = read_roles(design, unpenalized, "unpenalized", penalty.ridge > 0 or not standardize)
        self._problem = PenalizedProblem(
            design, roles, FAMILIES[family], self.weights, penalty=penalty, standardize=standardize
        )
        self.aliased = self._problem.aliased

    def _with(self, tol: float, max_iter: int) -> PenalizedProblem:
        tol, max_iter = check_number("tol", tol, 1e-12, 0.1), check_count("max_iter", max_iter)
        return replace(self._problem, tol=tol, max_iter=max_iter)

    def fit_path(
        self,
        alphas: Any = None,
        *,
        n_alphas: int = 100,
        min_ratio: float | None = None,
        tol: float = 1e-7,
        max_iter: int = 10_000,
    ) -> PathResults:
        """Fit at each of many alphas, from the largest down.

        Parameters
        ----------
        alphas : sequence of float, optional
            By default, geometric steps down from the least alpha that selects nothing.
        n_alphas : int
            The number of default steps.
        min_ratio : float, optional
            The last default alpha over the first: 0.05 with more columns than rows, else 0.001.
        tol : float
            The largest violation of the optimality conditions, over the response's spread.
        max_iter : int
            The most sweeps of coordinate descent at each alpha.

        Returns
        -------
        PathResults
            A logistic path ends early if the classes become separated.
        """
        if min_ratio is not None:
            check_number("min_ratio", min_ratio, 0, 1, strict=True)
        grid = {"n_alphas": check_count("n_alphas", n_alphas, 1, 10_000), "min_ratio": min_ratio}
        record = PathRecord.of(self._with(tol, max_iter).follow(alphas, **grid))
        record.warn()
        if alphas is not None and (note := saturation_note(record)):
            warn(note)
        return PathResults(self, record)

    def fit(
        self,
        alpha: float | str = "cv",
        *,
        rule: str = "min",
        alphas: Any = None,
        n_folds: int = 10,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
        tol: float = 1e-7,
        max_iter: int = 10_000,
    ) -> PenalizedResults:
        """Fit at one strength of the penalty, given or tuned.

        Parameters
        ----------
        alpha : float, "cv", "bic" or "ric"
            Cross-validation aims at prediction. RIC, which charges 2 log p for a term, selects
            fewer false ones.
        rule : {"min", "1se"}
            For "cv": the least error, or the largest alpha within a standard error of it.
        alphas : sequence of float, optional
            Those to tune over. By default they are `fit_path`'s, and as many more if the score
            is still falling at the last.
        n_folds : int
            At most one for each row. Two classes are spread evenly over the folds.
        groups, folds : vector, optional
            A label for each row of the data. A group's rows stay in one fold; the default
            is the model's `groups`. `folds` replaces the random folds.
        seed, n_jobs : int
            The seed of the folds, and the number of workers that fit them.
        tol, max_iter
            As in `fit_path`.

        Returns
        -------
        PenalizedResults
        """
        problem = self._with(tol, max_iter)
        method = (
            check_choice("alpha", alpha, ("cv", "bic", "ric")) if isinstance(alpha, str) else ""
        )
        if method != "cv" and (rule != "min" or folds is not None or groups is not None):
            raise InputError("rule, groups and folds belong to cross-validation: use alpha='cv'.")
        if not method:
            if alphas is not None:
                raise InputError("Give one alpha, or alphas to tune over, but not both.")
            record = PenalizedRecord.of(problem.follow([check_number("alpha", alpha, 0)]), None, "")
        else:
            check_choice("rule", rule, ("min", "1se"))
            codes = self._folds(n_folds, seed, groups, folds) if method == "cv" else None
            path, tuning = tune(problem, alphas, method, rule, codes, n_jobs)
            how = f"{tuning.n_folds}-fold CV" if tuning.n_folds else method.upper()
            record = PenalizedRecord.of(path, tuning, how + ", 1 SE rule" * (rule == "1se"))
        record.warn()
        if record.separation:
            warn(record.separation)
        return PenalizedResults(self, record)

    def _folds(self, n_folds: int, seed: int, groups: Any, given: Any) -> np.ndarray:
        y, binomial = self.endog, self.family == "binomial"
        strata = y if binomial else None
        folds = choose_folds(self.design, n_folds, seed, groups=groups, folds=given, strata=strata)
        if binomial and any(len(np.unique(folds[y == label])) < 2 for label in (0, 1)):
            raise InputError(
                f"One class of {self.endog_names!r} lies in a single fold, so the others cannot "
                "predict it. Use alpha='bic' or a number, or other folds."
            )
        return folds


def _response(family: str) -> Response:
    binomial = check_choice("family", family, ("gaussian", "binomial")) == "binomial"
    return "binary" if binomial else "numeric"


def _penalty(penalty: str | Penalty, l1_ratio: float | None, gamma: float | None) -> Penalty:
    given = {"l1_ratio": l1_ratio, "gamma": gamma}
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(penalty, Penalty):
        make, option = lambda: penalty, None
    else:
        name = penalty.lower() if isinstance(penalty, str) else penalty
        make, option = _PENALTIES[check_choice("penalty", name, _PENALTIES)]
    for extra in given.keys() - {option}:
        owners = "'elastic_net'" if extra == "l1_ratio" else "'scad' or 'mcp'"
        raise InputError(f"{extra} belongs to penalty={owners}. Leave it out, or change penalty.")
    return make(**given)
