"""Heckman's model of an outcome that is seen only in selected rows."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.data.columns import is_missing, read_weights
from hdstat.core.data.leaks import has_dot, leaking_columns
from hdstat.core.data.sample import check_enough_rows
from hdstat.core.data.table import Table, align, one_source
from hdstat.core.errors import InputError, warn
from hdstat.core.formula.design import GROUPS, Design, Response, array_design, formula_design
from hdstat.core.formula.parsing import parse
from hdstat.core.formula.subset import design_on_rows
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.linalg import Aliasing, independent_columns
from hdstat.core.model import Model
from hdstat.selection import estimation as numerics
from hdstat.selection.estimation import EDGE
from hdstat.selection.record import SANDWICHES, Equation, HeckmanRecord
from hdstat.selection.report import dispute_note
from hdstat.selection.results import HeckmanResults

_RESPONSES: dict[str, Response] = {"gaussian": "numeric", "probit": "binary"}
_WEIGHTS = "(weights)"
_ALIAS_ROWS = 4000
_UNFINISHED = "Raise max_iter, or simplify the formulas."
_AT_EDGE = (
    "The likelihood keeps rising as rho nears {:.0f}, where standard errors mean nothing. Add a "
    "stronger selection variable."
)

# An equation's table, and what builds its design from some of the rows.
_Source = tuple[Table, Callable[[Table], Design]]


class Heckman(Model):
    r"""A regression whose outcome is seen only where a second, correlated equation selects it.

    .. math:: s = 1[w'a + u > 0], \qquad y^* = x'b + \sigma e, \qquad \mathrm{corr}(u, e) = \rho

    The errors are standard normal. Where s is 1, :math:`y^*` is observed in the "gaussian" family,
    and only its sign in the "probit" family. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
        The outcome.
    exog, exog_select : matrix
        The columns of the outcome and of the selection equation, for all rows. No intercept is
        added.
    selected : vector, optional
        By default the rows in which `endog` is not missing.
    family : {"gaussian", "probit"}
    weights, groups : vector, optional
        As in `from_formula`.

    Examples
    --------
    >>> import hdstat as hd
    >>> model = hd.Heckman.from_formula(
    ...     "log(wage) ~ education + experience",
    ...     hd.datasets.load("PSID1976"),
    ...     selection="participation ~ age + youngkids + education + experience",
    ... )
    >>> round(float(model.fit().params["education"]), 2)
    0.11
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_select: Any,
        selected: Any = None,
        *,
        family: str = "gaussian",
        weights: Any = None,
        groups: Any = None,
    ) -> None:
        kind = _RESPONSES[check_choice("family", family, _RESPONSES)]
        table = Table.from_matrix(exog, "exog")
        if isinstance(endog, str):
            raise InputError("endog must be a vector. For a formula, call from_formula.")
        seen = ~is_missing(table.column(endog, "endog"))
        if table.labelled and isinstance(exog_select, pd.DataFrame | pd.Series):
            exog_select = align(table.index, exog_select, "exog_select")
        other = Table.from_matrix(exog_select, "exog_select")
        if len(other) != len(table):
            raise InputError(f"exog_select has {len(other):,} rows, but exog has {len(table):,}.")
        flags = seen if selected is None else table.array(selected, "selected")
        flags = pd.Series(flags, other.index, name="selected")
        weights, groups = (
            None if v is None else pd.Series(table.array(v, name), other.index)
            for name, v in (("weights", weights), ("groups", groups))
        )
        roles = _roles(weights, groups)
        designs = _designs(
            (table, lambda rows: array_design(endog, rows, response=kind)),
            (other, lambda rows: array_design(flags, rows, response="binary", **roles)),
        )
        self._setup(*designs, family)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        selection: Any,
        *,
        family: str = "gaussian",
        weights: Any = None,
        groups: Any = None,
    ) -> Heckman:
        """Build the model from two formulas.

        Parameters
        ----------
        formula : str or formulaic.Formula
            The outcome equation. It is read in the selected rows only, so the others may hold
            anything.
        data : DataFrame
        selection : str or formulaic.Formula
            The selection equation, whose response is 1, True or "yes" where the outcome is seen.
            Without a response, as in ``"~ age + kids"``, the rows whose outcome is not missing are
            selected. It should have a variable that the outcome equation lacks.
        family : {"gaussian", "probit"}
            A continuous outcome, or one with two classes (the bivariate probit).
        weights : str or vector, optional
            Sampling weights for all rows, selected or not. Standard errors are then robust.
        groups : str or vector, optional
            Labels of clusters, such as households. Standard errors are then clustered.

        Returns
        -------
        Heckman
        """
        kind = _RESPONSES[check_choice("family", family, _RESPONSES)]
        table, namespace = Table(data), caller_namespace()
        outcome = _response_columns(formula, table)
        if isinstance(selection, str) and selection.lstrip().startswith("~") and outcome:
            present = " & ".join(f"!is.na({_quoted(name)})" for name in outcome)
            selection = f"I({present}) {selection.lstrip()}"
        flag = _response_columns(selection, table)
        named = [*one_source(weights, "weights"), *one_source(groups, "groups")]
        leaks = _leaks(selection, table, namespace, [*outcome, *flag, *named])

        def equation(text: Any, response: Response, exclude: list[str], **roles: Any) -> _Source:
            return table, lambda rows: formula_design(
                text, rows, namespace, response=response, exclude=[*exclude, *named], **roles
            )

        def check(chosen: np.ndarray, design: Design) -> None:
            for name in outcome:
                seen = ~is_missing(table.column(name))
                if seen.any() and not seen[chosen].any():
                    raise InputError(
                        f"{name!r} is missing wherever {design.response!r} is "
                        f"{design.classes[1]!r}. The selection's response must mark the rows with "
                        f"an outcome: reverse it, as in I({design.response} == "
                        f"{design.classes[0]!r}) ~ ..."
                    )

        choice = equation(selection, "binary", [*outcome, *leaks], **_roles(weights, groups))
        both = equation(formula, kind, flag), choice
        return cls._from_design(*_designs(*both, check), family, leaks)

    def _setup(self, design: Design, selection: Design, family: str, leaks: Any = ()) -> None:
        self.design, self.selection_design, self.family = design, selection, family
        self._leaks = [name for name in leaks if name not in selection.encoder.term_sources]
        columns, groups = selection.sample.columns, selection.sample.labels.get(GROUPS)
        if groups is not None and len(groups.levels) < 2:
            raise InputError("groups must have at least two labels in the complete rows.")
        data = numerics.SelectionSample.of(
            design.y,
            design.X,
            selection.X,
            selection.y == 1,
            read_weights(columns, _WEIGHTS if _WEIGHTS in columns else None),
            None if groups is None else groups.codes,
        )
        outcome, chosen, self._excluded = _independent(data)
        self._outcome = Equation(design, outcome.kept)
        self._selection = Equation(selection, chosen.kept)
        if not (outcome.kept.any() and chosen.kept.any()):
            raise InputError("Each equation needs an intercept or a column that is not zero.")
        if len(design.y) <= outcome.kept.sum() + 2:
            raise InputError(
                f"Only {len(design.y)} selected rows are complete, too few for an outcome "
                f"equation of {outcome.kept.sum()} columns with sigma and rho. Simplify it."
            )
        self._data = replace(data, X=outcome.drop(data.X), columns=chosen.drop(data.columns))

    @property
    def exog(self) -> np.ndarray:
        """The outcome equation's columns in the selected rows, less the aliased ones."""
        return self._data.X

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of `exog`."""
        return self._outcome.names

    @property
    def selection_names(self) -> list[str]:
        """The names of the selection equation's columns."""
        return self._selection.names

    @property
    def aliased(self) -> list[str]:
        """The columns of either equation that earlier ones explain exactly."""
        names = [*self.design.names, *self.selection_design.names]
        kept = np.r_[self._outcome.kept, self._selection.kept]
        return list(dict.fromkeys(compress(names, ~kept)))

    def fit(
        self,
        method: str | None = None,
        *,
        cov_type: str | None = None,
        start_rho: float | None = None,
        max_iter: int = 200,
    ) -> HeckmanResults:
        """Estimate both equations.

        Parameters
        ----------
        method : {"two-step", "ml"}, optional
            Heckman's regression on the inverse Mills ratio, or maximum likelihood. Two steps are
            the default for a continuous outcome, since they tolerate skewed errors, unless
            `start_rho` or "opg" is given. The probit family has only maximum likelihood.
        cov_type : {"hessian", "opg", "robust", "cluster"}, optional
            The model's own (the observed information, or for two steps Heckman's formula), the
            outer product of the scores (BHHH), or a sandwich by row or by group. The default is
            "cluster" with groups, "robust" with weights, and else "hessian".
        start_rho : float, optional
            A single starting value of rho for maximum likelihood. By default there are three: the
            two-step estimate (0 in the probit family), -0.9 and 0.9. The best maximum is kept.
        max_iter : int

        Returns
        -------
        HeckmanResults

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("PSID1976")
        >>> selection = "participation ~ age + youngkids + education"
        >>> model = hd.Heckman.from_formula("log(wage) ~ education", data, selection)
        >>> model.fit("two-step").params.round(2).to_dict()
        {'Intercept': -0.18, 'education': 0.11}
        """
        method, cov_type = self._choose(method, cov_type, start_rho is not None)
        two_step = method == "two-step"
        data, max_iter = self._data, check_count("max_iter", max_iter)
        found = probit = numerics.selection_probit(data, max(max_iter, 100))
        _check_separation(found.separated, self.selection_design.response, "selection")
        steps = self._two_step(found.beta) if self.family == "gaussian" else None
        start, separated = numerics.starting_point(data, found.beta, steps)
        _check_separation(separated, self.design.response, "outcome")
        if start_rho is not None:
            start[-1] = np.arctanh(check_number("start_rho", start_rho, -EDGE, EDGE))
        if not self._excluded:
            warn(
                "Every selection variable is in the outcome equation too, so only the assumption "
                "of normality identifies rho, and poorly. Add to selection= a variable that does "
                "not affect the outcome."
            )
        if not two_step:
            climb = numerics.highest_peak if start_rho is None else numerics.maximum_likelihood
            found = climb(data, self.family, start, max_iter)
        rho = 0.0 if two_step else np.tanh(found.beta[-1])
        edge = bool(abs(rho) > EDGE)
        record = HeckmanRecord(
            converged=found.converged and not edge,
            iterations=found.iterations,
            objective=found.value,
            boundary=edge,
            message=_AT_EDGE.format(np.sign(rho)) if edge else _UNFINISHED,
            outcome=self._outcome,
            selection=self._selection,
            data=data,
            family=self.family,
            cov_type=cov_type,
            theta=steps.theta if steps and two_step else found.beta,
            method=method,
            steps=steps,
            probit_loss=probit.value,
            excluded=self._excluded,
            aliased=self.aliased,
            leaks=self._leaks,
        )
        record.warn()
        if record.disputed:
            warn(dispute_note(record))
        return HeckmanResults(self, record)

    def _choose(self, method: str | None, cov_type: str | None, started: bool) -> tuple[str, str]:
        """Fill in the defaults of `fit`, and refuse choices that do not go together."""
        grouped, weighted = self._data.groups is not None, self._data.weights is not None
        usual = "cluster" if grouped else "robust" if weighted else "hessian"
        cov_type = check_choice("cov_type", cov_type or usual, ("hessian", "opg", *SANDWICHES))
        if cov_type != usual and (grouped or weighted or cov_type == "cluster"):
            raise InputError(
                "cov_type must be 'cluster' exactly when the model has groups=, and else 'robust' "
                "if it has weights=. Leave it out."
            )
        needs_ml = self.family == "probit" or cov_type == "opg" or started
        method = check_choice(
            "method", method or ("ml" if needs_ml else "two-step"), ("ml", "two-step")
        )
        if method == "two-step" and needs_ml:
            raise InputError(
                "method='two-step' is for family='gaussian', has no outer-product covariance, and "
                "needs no start. Use method='ml'."
            )
        return method, cov_type

    def _two_step(self, a: np.ndarray) -> numerics.TwoStep:
        steps = numerics.two_step(self._data, a)
        *_, ratio_varies, outcome_varies = independent_columns(steps.root)
        if not ratio_varies:
            raise InputError(
                "The outcome equation explains the inverse Mills ratio exactly, so rho is not "
                "identified. Add to selection= a variable that the outcome equation lacks."
            )
        if not outcome_varies:
            raise InputError(
                f"The outcome {self.design.response!r} is constant or fitted exactly where "
                f"{self.selection_design.response!r} is {self.selection_design.classes[1]!r}. "
                "Check that this class marks the rows with an outcome."
            )
        return steps


def _independent(data: numerics.SelectionSample) -> tuple[Aliasing, Aliasing, bool]:
    """Mark each equation's unaliased columns, and tell whether a selection column is excluded."""
    p, width = data.X.shape[1], data.X.shape[1] + data.W.shape[1]
    # A subsample is tried first. All rows are needed only if it shows a linear dependence.
    for step in dict.fromkeys([len(data.y) // max(_ALIAS_ROWS, 10 * width) + 1, 1]):
        joint = Aliasing.of(np.column_stack([data.X[::step], data.W[::step]]))
        own, excluded = Aliasing.of(data.columns[::step]), bool(joint.kept[p:].any())
        if joint.kept[:p].all() and own.kept.all() and excluded:
            break
    return Aliasing(joint.kept[:p], joint.r[:p, :p]), own, excluded


def _designs(
    outcome: _Source, selection: _Source, check: Callable[..., None] | None = None
) -> tuple[Design, Design]:
    """Build both designs. A selected row that the outcome equation drops is dropped from both."""
    (table, build), (other, build_selection) = outcome, selection
    first = build_selection(other)
    chosen = first.sample.complete.copy()
    chosen[chosen] = first.y == 1
    if check:
        check(chosen, first)
    second = design_on_rows(build, table, chosen)
    lost = chosen & ~second.sample.complete
    if not lost.any():
        return second, first
    kept = first.sample.complete & ~lost
    gaps = {"the selection equation": ~first.sample.complete, "the outcome equation": lost}
    check_enough_rows(kept, gaps, len(gaps))
    return second, design_on_rows(build_selection, other, kept)


def _roles(weights: Any, groups: Any) -> dict[str, Any]:
    """Return the arguments by which the selection equation's design reads weights and groups."""
    return {"columns": {} if weights is None else {_WEIGHTS: weights}, "groups": groups}


def _quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"


def _response_columns(formula: Any, table: Table) -> list[str]:
    if isinstance(formula, str):
        return parse(formula, table.names + table.index_names).response.columns()
    names = getattr(getattr(formula, "lhs", None), "required_variables", ())
    return [str(name) for name in names if name in table]


def _leaks(
    selection: Any, table: Table, namespace: Mapping[str, Any], skip: list[str]
) -> list[str]:
    if not has_dot(selection) or "~" not in selection:
        return []
    flag = formula_design(selection.rsplit("~", 1)[0] + "~ 1", table, namespace, response="binary")
    rows = np.flatnonzero(flag.sample.complete)
    return leaking_columns(table, [(rows[flag.y == 1], rows[flag.y == 0])], skip)


def _check_separation(separated: bool, response: str, equation: str) -> None:
    if separated:
        raise InputError(
            f"The {equation} equation predicts {response!r} perfectly in some rows (separation), "
            "so its coefficients are infinite. Remove the variable that does so, or merge the "
            "level that holds one class only."
        )
