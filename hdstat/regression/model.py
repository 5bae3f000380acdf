"""Penalised linear and logistic regression."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_flag, check_number
from hdstat.core.data.columns import is_missing, read_weights
from hdstat.core.data.table import Table, one_source
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, Response, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.tuning import assign_folds
from hdstat.regression.base import SparseModel
from hdstat.regression.penalized_results import PathResults, PenalizedResults, Tuning
from hdstat.regression.tuning import Curve, cross_validate
from hdstat.solvers import penalties
from hdstat.solvers.families import FAMILIES
from hdstat.solvers.path import Path, solve_path
from hdstat.solvers.penalties import Penalty

_PENALTIES: dict[str, tuple[Callable[..., Penalty], str | None]] = {
    "lasso": (penalties.lasso, None),
    "elastic_net": (penalties.elastic_net, "l1_ratio"),
    "scad": (penalties.scad, "gamma"),
    "mcp": (penalties.mcp, "gamma"),
}


class PenalizedGLM(SparseModel):
    r"""Linear or logistic regression with a lasso, elastic net, SCAD or MCP penalty.

    .. math:: \min_b \; \text{loss}(b) + \sum_j P_\alpha(s_j |b_j|)

    The loss is RSS / 2n or the mean negative log-likelihood, and :math:`s_j` is column j's
    standard deviation, so `alpha` is the lambda of glmnet and ncvreg. Coefficients are reported
    on the original scale. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
    exog : matrix
        No intercept is added; a constant column is the intercept, and is not penalized.
    penalty, family, weights, unpenalized, l1_ratio, gamma, standardize
        As in `from_formula`. The columns of a bare array are named x1, x2, ...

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
        unpenalized: Any = None,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        standardize: bool = True,
    ) -> None:
        chosen, columns = _penalty(penalty, l1_ratio, gamma), one_source(weights, "weights")
        design = array_design(endog, exog, response=_response(family), columns=columns)
        self._setup(design, chosen, family, next(iter(columns), None), unpenalized, standardize)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        penalty: str | Penalty = "lasso",
        family: str = "gaussian",
        *,
        weights: Any = None,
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
            exclude=list(columns),
        )
        key = next(iter(columns), None)
        return cls._from_design(design, chosen, family, key, unpenalized, standardize)

    def _setup(
        self,
        design: Design,
        penalty: Penalty,
        family: str,
        weights: str | None,
        unpenalized: Any,
        standardize: bool,
    ) -> None:
        self.penalty, self.family = penalty, family
        self.standardize = check_flag("standardize", standardize)
        self.weights = read_weights(design.sample.columns, weights)
        # A ridge shares a coefficient among copies; without standardising, units matter.
        self._assign(design, unpenalized, "unpenalized", penalty.ridge > 0 or not standardize)

    def _solver(self, tol: float, max_iter: int) -> Callable[..., Path]:
        factors = np.full(len(self.exog_names), np.inf)
        factors[self._roles.candidates], factors[self._roles.forced] = 1, 0
        return partial(
            solve_path,
            penalty=self.penalty,
            family=FAMILIES[self.family],
            weights=self.weights,
            factors=factors,
            intercept=self._roles.centred,
            standardize=self.standardize,
            tol=check_number("tol", tol, 1e-12, 0.1),
            max_iter=check_count("max_iter", max_iter),
        )

    def _path(self, solve: Callable[..., Path], alphas: Any, **grid: Any) -> PathResults:
        alphas = None if alphas is None else self._read_alphas(alphas)
        path = solve(self.exog, self.endog, alphas=alphas, **grid)
        if not len(path.alphas):
            raise InputError(
                f"The classes are separated at alpha = {alphas[0]:g}, so the coefficients are "
                "infinite. Use a larger alpha, or the lasso with a positive one."
            )
        return PathResults(self, path)

    def _read_alphas(self, alphas: Any) -> np.ndarray:
        try:
            values = np.unique(np.asarray(alphas, dtype=float))[::-1]
        except (TypeError, ValueError):
            values = np.empty(0)
        if not (len(values) and np.isfinite(values).all() and values[-1] >= 0):
            raise InputError(f"alphas must be finite numbers of at least 0, not {alphas!r:.60}.")
        if values[-1] == 0 and len(self._roles.usable) >= len(self.endog):
            raise InputError("With more columns than rows alpha = 0 has no unique fit. Raise it.")
        return values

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
        path = self._path(self._solver(tol, max_iter), alphas, **grid)
        path.record.warn()
        if alphas is not None:
            path._warn_if_cut()
        return path

    def fit(
        self,
        alpha: float | str = "cv",
        *,
        rule: str = "min",
        alphas: Any = None,
        n_folds: int = 10,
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
        folds : vector, optional
            A label for each row of the data, in place of random folds. Use it to keep a
            subject's rows together.
        seed, n_jobs : int
            The seed of the folds, and the number of workers that fit them.
        tol, max_iter
            As in `fit_path`.

        Returns
        -------
        PenalizedResults
        """
        solve = self._solver(tol, max_iter)
        method = (
            check_choice("alpha", alpha, ("cv", "bic", "ric")) if isinstance(alpha, str) else ""
        )
        if method != "cv" and (rule != "min" or folds is not None):
            raise InputError("rule and folds belong to cross-validation: use them with alpha='cv'.")
        if not method:
            if alphas is not None:
                raise InputError("Give one alpha, or alphas to tune over, but not both.")
            result = PenalizedResults(self._path(solve, [check_number("alpha", alpha, 0)]), None)
        else:
            check_choice("rule", rule, ("min", "1se"))
            codes = self._folds(folds, n_folds, seed) if method == "cv" else None
            path = self._path(solve, alphas)
            curve = self._curve(solve, path, method, codes, n_jobs)
            # A long path ends near the unpenalized fit, where a slight fall leads nowhere.
            depth = path.alphas[-1] / path.alphas[0] if alphas is None else 0.0
            if depth and len(curve.score) == 100 and curve.still_falling(0.01 * (depth < 0.01)):
                path = self._path(solve, None, n_alphas=199, min_ratio=depth**2)
                curve = self._curve(solve, path, method, codes, n_jobs)
            count = 0 if codes is None else int(codes.max()) + 1
            result = PenalizedResults(path, Tuning(method, rule, count, curve))
        result._warn()
        return result

    def _curve(
        self,
        solve: Callable[..., Path],
        path: PathResults,
        method: str,
        folds: np.ndarray | None,
        n_jobs: int,
    ) -> Curve:
        if folds is None:
            return path._criterion_curve(method)
        weights = np.ones(len(folds)) if self.weights is None else self.weights
        solve, binomial = partial(solve, alphas=path.alphas), self.family == "binomial"
        curve = cross_validate(solve, self.exog, self.endog, weights, binomial, folds, n_jobs)
        if not len(curve.score):
            raise InputError(
                f"The classes are separated in a fold at every alpha, so {self.penalty.name} has "
                "no finite fit. Use penalty='lasso' or 'elastic_net'."
            )
        return curve

    def _folds(self, labels: Any, n_folds: int, seed: int) -> np.ndarray:
        y, binomial = self.endog, self.family == "binomial"
        if labels is None:
            count = min(check_count("n_folds", n_folds, 2), len(y))
            folds = assign_folds(self._row_order, count, seed, y if binomial else None)
        else:
            folds = self._read_folds(labels)
        if binomial and any(len(np.unique(folds[y == label])) < 2 for label in (0, 1)):
            raise InputError(
                f"One class of {self.endog_names!r} lies in a single fold, so the others cannot "
                "predict it. Use alpha='bic' or a number, or other folds."
            )
        return folds

    def _read_folds(self, labels: Any) -> np.ndarray:
        design = self.design
        if isinstance(labels, str):
            raise InputError(f"folds must be a vector, such as data[{labels!r}], not a name.")
        table = Table(pd.DataFrame(index=design.source_index))
        factor = table.factor(labels, "folds")[design.sample.complete]
        if is_missing(factor).any() or len(factor.compact().levels) < 2:
            raise InputError("folds must give every row a label, and use at least two labels.")
        return factor.compact().codes.astype(np.intp)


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
