"""Penalised linear, logistic, Poisson and multinomial regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_flag, check_number
from hdstat.core.data.table import one_source
from hdstat.core.errors import InputError, warn
from hdstat.core.formula.design import Design, Response, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.core.tuning import choose_folds
from hdstat.regression import inputs
from hdstat.regression.penalized_results import PathResults, PenalizedResults, StabilityResults
from hdstat.regression.problem import mark_terms, read_roles
from hdstat.regression.record import PathRecord, PenalizedRecord, StabilityRecord
from hdstat.regression.report import saturation_note
from hdstat.regression.stability import stability
from hdstat.regression.tuning import PenalizedProblem, tune
from hdstat.solvers import penalties
from hdstat.solvers.families import BINOMIAL, GAUSSIAN, POISSON, Family
from hdstat.solvers.multinomial import MULTINOMIAL
from hdstat.solvers.penalties import Penalty

_PENALTIES: dict[str, tuple[Callable[..., Penalty], str | None]] = {
    "lasso": (penalties.lasso, None),
    "group_lasso": (penalties.lasso, None),
    "ridge": (penalties.ridge, None),
    "elastic_net": (penalties.elastic_net, "l1_ratio"),
    "scad": (penalties.scad, "gamma"),
    "mcp": (penalties.mcp, "gamma"),
}
_FAMILIES: dict[str, tuple[Family, Response]] = {
    "gaussian": (GAUSSIAN, "numeric"),
    "binomial": (BINOMIAL, "counts"),
    "poisson": (POISSON, "numeric"),
    "multinomial": (MULTINOMIAL, "classes"),
}


class PenalizedGLM(Model):
    r"""A generalised linear model with a lasso, ridge, elastic net, SCAD or MCP penalty.

    .. math:: \min_b \; \text{loss}(b) + \sum_j P_\alpha(s_j |b_j|)

    The loss is RSS / 2n or the mean negative log-likelihood, and :math:`s_j` is column j's
    standard deviation, so `alpha` is the lambda of glmnet and ncvreg. Coefficients are reported
    on the original scale. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
        For the binomial family, also a matrix of successes and failures.
    exog : matrix
        No intercept is added; a constant column is the intercept, and is not penalised. A
        scipy.sparse matrix stays sparse.
    offset : vector, optional
        A known part of the linear predictor, such as the logarithm of an exposure.
    names : list of str, optional
        The names of the columns of a bare or sparse matrix; by default x1, x2, ...
    penalty, family, weights, groups, unpenalized, penalty_weights, column_groups
        As in `from_formula`, and so are `l1_ratio`, `gamma` and `standardize`.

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
        penalty_weights: Any = None,
        column_groups: Any = None,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        standardize: bool = True,
        offset: Any = None,
        names: Any = None,
    ) -> None:
        chosen, columns = _penalty(penalty, l1_ratio, gamma), one_source(weights, "weights")
        if isinstance(offset, str):
            raise InputError("offset must be a vector. In a formula, write offset(name).")
        extra = columns | one_source(offset, "offset")
        design = inputs.matrix_design(
            endog, exog, names, response=_response(family), columns=extra, groups=groups
        )
        layout = unpenalized, penalty_weights, _grouping(penalty, column_groups)
        self._setup(design, chosen, family, columns, standardize, *layout)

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
        penalty_weights: Any = None,
        column_groups: Any = None,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        standardize: bool = True,
    ) -> PenalizedGLM:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str or formulaic.Formula
            For example ``"y ~ ."``, ``"cases ~ x + z + offset(log(years))"`` or, for the
            binomial family, ``"cbind(successes, failures) ~ ."``.
        data : DataFrame
            From pandas or polars. Rows with a missing value in a used column are dropped.
        penalty : {"lasso", "group_lasso", "ridge", "elastic_net", "scad", "mcp"} or Penalty
            "group_lasso" is the lasso with ``column_groups="terms"``.
        family : {"gaussian", "binomial", "poisson", "multinomial"}
        weights : str or vector, optional
            Each row's weight in the loss. A row of weight zero is predicted, but not fitted.
        groups : str or vector, optional
            Rows with one label, such as a subject's, stay in one fold. ``.`` leaves it out.
        unpenalized : str or list of str, optional
            Terms that are always in, unshrunk. A factor's name stands for all of its columns.
        penalty_weights : dict, Series or vector, optional
            Each column's multiple of alpha: 0 for no penalty, and infinity to keep it out. Terms
            that a dict omits get 1. A vector follows `exog_names`, and may omit the intercept.
            Unlike glmnet's ``penalty.factor``, they are not rescaled.
        column_groups : "terms", dict or vector, optional
            Columns that enter or leave together: those of each term, such as a factor or a
            spline, or those with one label. A group is always standardised.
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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> model = hd.PenalizedGLM.from_formula("y ~ .", data, "mcp", unpenalized="x9")
        >>> model.fit("ric").selected
        ['x1', 'x2', 'x3', 'x4', 'x5', 'x9']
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
            offset=True,
        )
        layout = unpenalized, penalty_weights, _grouping(penalty, column_groups)
        return cls._from_design(design, chosen, family, columns, standardize, *layout)

    def _setup(
        self,
        design: Design,
        penalty: Penalty,
        family: str,
        weights: dict[str, Any],
        standardize: bool,
        unpenalized: Any,
        penalty_weights: Any,
        column_groups: Any,
    ) -> None:
        self.design, self.penalty, self.family = design, penalty, family
        self.standardize = check_flag("standardize", standardize)
        self.weights = used = inputs.row_weights(design, next(iter(weights), None))
        offset = inputs.read_offset(design)
        if used is not None and not used.all():
            keep = used > 0
            design, used = inputs.some_rows(design, keep), used[keep]
            offset = None if offset is None else offset[keep]
        _check_response(design, family, offset)
        factors = inputs.read_penalty_weights(design, penalty_weights)
        together = inputs.read_column_groups(design, column_groups)
        if together is not None and not standardize:
            raise InputError("Groups of columns are always standardised. Use standardize=True.")
        forced = mark_terms(design, unpenalized, "unpenalized") | (factors == 0)
        # Copies of a column stay if a ridge shares the coefficient among them, or if their
        # penalties differ.
        uneven = not standardize or together is not None or np.ptp(np.minimum(factors, 1e300)) > 0
        self._problem = PenalizedProblem(
            design,
            read_roles(design, forced, "unpenalized", penalty.ridge > 0 or uneven),
            _FAMILIES[family][0],
            used,
            offset,
            design.trials,
            penalty=penalty,
            standardize=standardize,
            factors=factors,
            column_groups=together,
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
            A ridge's path starts 1,000 times higher, as in glmnet, and ends as low.
        tol : float
            The largest violation of the optimality conditions, over the response's spread.
        max_iter : int
            The most sweeps of coordinate descent at each alpha.

        Returns
        -------
        PathResults
            A path ends early if the classes become separated.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> hd.PenalizedGLM.from_formula("y ~ .", data).fit_path(n_alphas=5).params.shape
        (5, 301)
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
            Cross-validation aims at prediction. RIC, whose penalty is 2 log p for a term, selects
            fewer false ones.
        rule : {"min", "1se"}
            For "cv": the least error, or the largest alpha within a standard error of it.
        alphas : sequence of float, optional
            Those to tune over. By default they are `fit_path`'s, and as many more if the score
            is still falling at the last.
        n_folds : int
            At most one for each row. Classes are spread evenly over the folds.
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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> model = hd.PenalizedGLM.from_formula("y ~ .", data)
        >>> model.fit(rule="1se").params[["x1", "x6"]].round(1).tolist()
        [4.7, 0.0]
        """
        problem = self._with(tol, max_iter)
        method = (
            check_choice("alpha", alpha, ("cv", "bic", "ric")) if isinstance(alpha, str) else ""
        )
        if method in ("bic", "ric") and not self.penalty.selects:
            raise InputError("A ridge keeps every term, so counting them cannot tune it. Use 'cv'.")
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

    def stability_selection(
        self,
        expected_false: float = 1.0,
        *,
        threshold: float = 0.75,
        n_pairs: int = 50,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> StabilityResults:
        """Select the columns that enter early in most random halves of the rows.

        Each half chooses the first q of the p candidates to enter its path, where q is as large
        as ``q**2 / ((2 * threshold - 1) * p) <= expected_false`` allows, and at least 1.

        Parameters
        ----------
        expected_false : float
            The number of false selections to tolerate, on average.
        threshold : float
            The share of halves, over 0.5, that must choose a column.
        n_pairs : int
            The number of splits into two halves. Classes are spread evenly, and the rows of one
            of the model's `groups` stay together.
        seed, n_jobs : int

        Returns
        -------
        StabilityResults

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0, beta=(1, 1, 1))
        >>> hd.PenalizedGLM.from_formula("y ~ .", data).stability_selection().selected
        ['x1', 'x2', 'x3']
        """
        problem = self._with(1e-5, 10_000)
        if not self.penalty.selects or len(problem.roles.candidates) < 2:
            raise InputError(
                "Stability selection needs two penalised columns or more, and a penalty that "
                "selects among them, such as the lasso."
            )
        expected_false = check_number("expected_false", expected_false, 0, strict=True)
        threshold = check_number("threshold", threshold, 0.51, 1)
        n_pairs = check_count("n_pairs", n_pairs)
        found = stability(problem, expected_false, threshold, n_pairs, seed, n_jobs)
        return StabilityResults(self, StabilityRecord(problem=problem, stability=found))

    def _folds(self, n_folds: int, seed: int, groups: Any, given: Any) -> np.ndarray:
        design, strata = self._problem.design, self._problem.strata
        order = self._problem.order if given is None else None
        folds = choose_folds(
            design, n_folds, seed, groups=groups, folds=given, strata=strata, order=order
        )
        for k, label in enumerate(design.classes):
            if len(np.unique(folds[design.y == k])) < 2:
                raise InputError(
                    f"The class {label!r} of {self.endog_names!r} lies in a single fold, so the "
                    "others cannot predict it. Use alpha='bic' or a number, or other folds."
                )
        return folds


def _response(family: str) -> Response:
    return _FAMILIES[check_choice("family", family, _FAMILIES)][1]


def _check_response(design: Design, family: str, offset: np.ndarray | None) -> None:
    name = design.response
    if family == "poisson" and design.y.min() < 0:
        raise InputError(
            f"The counts {name!r} must not be negative, but one is {design.y.min():g}."
        )
    for k in np.setdiff1d(np.arange(len(design.classes)), design.y):
        raise InputError(f"The class {design.classes[k]!r} of {name!r} has only weights of zero.")
    if family == "multinomial" and offset is not None:
        raise InputError("An offset that all classes share has no effect. Leave it out.")
    if family == "multinomial" and len(design.classes) > max(len(design.y) / 2, 2):
        raise InputError(
            f"The response {name!r} has {len(design.classes):,} classes in {len(design.y):,} rows. "
            "For a measurement use family='gaussian'."
        )


def _grouping(penalty: str | Penalty, column_groups: Any) -> Any:
    by_terms = isinstance(penalty, str) and penalty.lower() == "group_lasso"
    return "terms" if by_terms and column_groups is None else column_groups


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
