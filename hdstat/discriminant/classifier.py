"""What the classifiers share: reading the data, priors, screening's size, folds and grids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_memory, check_number
from hdstat.core.data.labels import match_labels
from hdstat.core.errors import InputError, listing, warn
from hdstat.core.formula.design import Design, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.core.tuning import row_labels
from hdstat.discriminant.methods.rules import Method
from hdstat.discriminant.methods.screening import distinct_columns, varies
from hdstat.discriminant.record import ClassifierRecord
from hdstat.discriminant.search import NestedSearch, stratified_folds

_MOST_CLASSES = 100


class Classifier(Model):
    """The base of the classifiers.

    Attributes
    ----------
    priors : Series
        The classes' probabilities.
    constant, aliased : list of str
        The columns that were dropped as constant, and because earlier ones explain them exactly.
    """

    #: Whether the model takes more than two classes.
    many_classes: ClassVar[bool] = False

    def __init__(
        self, endog: Any, exog: Any, *, screen: Any = "auto", priors: Any = None, groups: Any = None
    ) -> None:
        self._setup(array_design(endog, exog, response="classes", groups=groups), screen, priors)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        *,
        screen: Any = "auto",
        priors: Any = None,
        groups: Any = None,
    ) -> Self:
        """Build the model from a formula such as ``"label ~ ."``.

        Parameters
        ----------
        formula : str or formulaic.Formula
            Its response holds the classes. Of two, the last in order is the positive one.
        data : DataFrame
        screen : int, "auto" or None
            How many columns to keep, by how much the classes differ in them. None keeps all.
            Each fold of a cross-validation screens for itself.
        priors : dict, sequence of numbers, or "equal", optional
            The classes' probabilities where the rule will be used; by default their shares of the
            rows. A sequence is in the order of the classes.
        groups : str or vector, optional
            Rows that must stay in one fold, such as a patient's, in tuning and in the held-out
            error. ``.`` leaves a named column out.

        Returns
        -------
        Classifier

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> model = hd.SparseLDA.from_formula("label ~ .", golub, screen=20, priors="equal")
        >>> model.priors.to_dict()
        {'ALL': 0.5, 'AML': 0.5}
        """
        design = formula_design(
            formula, data, caller_namespace(), response="classes", groups=groups
        )
        return cls.from_design(design, screen=screen, priors=priors)

    @classmethod
    def from_design(cls, design: Design, *, screen: Any = "auto", priors: Any = None) -> Self:
        """Build the model on another classifier's `design`, without reading the data again."""
        return cls._from_design(design, screen, priors)

    def _setup(self, design: Design, screen: Any, priors: Any) -> None:
        self.design, self._y = design, design.y.astype(np.intp)
        counts = np.bincount(self._y)
        if len(counts) > 2 and not self.many_classes:
            raise InputError(
                f"{type(self).__name__} takes two classes, but {design.response!r} holds "
                f"{listing(design.classes)}. Keep the rows of two, or use hd.SparseLDA."
            )
        if len(counts) > _MOST_CLASSES:
            raise InputError(
                f"{design.response!r} has {len(counts):,} different values, and a classifier takes "
                f"at most {_MOST_CLASSES} classes. For a numeric response use hd.PenalizedGLM."
            )
        smallest = 5 if len(counts) == 2 else 3
        if counts.min() < smallest:
            remedy = " Drop or merge small classes, or for a numeric response use hd.PenalizedGLM."
            raise InputError(
                f"Class {design.classes[counts.argmin()]!r} of {design.response!r} has only "
                f"{counts.min()} complete rows. Fitting and cross-validating need at least "
                f"{smallest} in each class.{remedy * (len(counts) > 2)}"
            )
        self.priors = _read_priors(priors, design.classes, counts)
        automatic = screen is None or (isinstance(screen, str) and screen == "auto")
        self.screen = screen if automatic else check_count("screen (or None, or 'auto')", screen)
        self._keep_columns()

    def _keep_columns(self) -> None:
        design, names = self.design, np.array(self.design.names, dtype=object)
        varying = varies(design.X)
        self.constant = [name for name in names[~varying] if name != "Intercept"]
        if not varying.any():
            raise InputError("No predictor varies between the rows. Add one that does.")
        distinct = distinct_columns(_take(design.X, np.flatnonzero(varying)))
        self.aliased = names[varying][~distinct].tolist()
        self._columns = np.flatnonzero(varying)[distinct]
        self._X, names = _take(design.X, self._columns), names[self._columns]
        classes = self._y == np.arange(len(design.classes))[:, None]
        if not any(varies(column[rows]) for column in self._X.T for rows in classes):
            raise InputError(
                f"The predictors ({listing(names.tolist())}) are constant within each class "
                f"of {design.response!r}, so there is no spread to estimate. Is one of them a "
                "copy of the response?"
            )

    def _size(self, automatic: int, n_squares: int = 0) -> int:
        """Return how many columns screening keeps, if that many square matrices fit in memory."""
        p = self._X.shape[1]
        size = min(p, automatic if self.screen == "auto" else self.screen or p)
        check_memory(n_squares * size**2, f"A fit to {size:,} columns", "Use a smaller screen=.")
        return size

    @property
    def _priors(self) -> np.ndarray:
        return self.priors.to_numpy(copy=True)

    def _fit(
        self,
        method: Method,
        n_folds: int,
        groups: Any,
        folds: Any,
        seed: int,
        n_jobs: int,
        remedy: str = "",
        by: str = "cv",
    ) -> ClassifierRecord:
        """Tune `method`, and issue the fit's one warning."""
        design, n = self.design, len(self._y)
        n_folds = check_count("n_folds", n_folds, 3, n)
        folds = stratified_folds(design, self._X, n_folds, seed, groups, folds)
        search = NestedSearch(method, self._X, self._y, folds, by, n_jobs)
        rule, codes = search.rule, row_labels(design, groups, "groups")
        if rule.stand_in:
            raise InputError(f"No rule exists at so small an alpha. {remedy}".strip())
        message = "" if rule.converged else "Use a larger alpha, or raise max_iter if there is one."
        record = ClassifierRecord(
            converged=rule.converged,
            iterations=rule.iterations,
            message=message,
            design=design,
            priors=self._priors,
            groups=np.arange(n) if codes is None else codes,
            constant=self.constant,
            aliased=self.aliased,
            columns=self._columns,
            search=search,
        )
        record.warn()
        if rule.converged and not rule.n_terms:
            warn(f"The rule is empty: it gives every row the same class. {remedy}".strip())
        return record


def _take(X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the columns at increasing positions, without a copy if they are adjacent."""
    adjacent = columns[-1] - columns[0] + 1 == len(columns)
    return X[:, columns[0] : columns[-1] + 1] if adjacent else X[:, columns]


def _read_priors(priors: Any, classes: list[Any], counts: np.ndarray) -> pd.Series:
    if priors is None:
        priors = counts / counts.sum()
    elif isinstance(priors, str) and priors == "equal":
        priors = np.full(len(classes), 1 / len(classes))
    elif isinstance(priors, Mapping | pd.Series):
        given = dict(priors.items())
        order = match_labels(classes, list(given))
        if sorted(order) != list(range(len(given))):
            raise InputError(
                f"priors names {listing(list(given))}, but the classes are {listing(classes)}."
            )
        priors = [list(given.values())[at] for at in order]
    if np.shape(priors) != (len(classes),):
        raise InputError(
            f"priors must be 'equal', or a probability for each of {listing(classes)} as a dict "
            f"or a list, not {priors!r:.60}."
        )
    values = np.array([check_number("Each of priors", v, 0, 1, strict=True) for v in priors])
    if abs(values.sum() - 1) > 1e-6:
        raise InputError(f"priors must sum to 1, not to {values.sum():g}.")
    return pd.Series(values / values.sum(), classes, name="prior")


def axis(name: str, values: Any, high: float = np.inf, *, from_zero: bool = False) -> list[float]:
    """Read one or more tuning values: decreasing and positive, or increasing if `from_zero`."""
    values = np.ravel(np.array(values, dtype=object)).tolist()
    if not values:
        raise InputError(f"{name} is empty. Give at least one value, or leave it out.")
    checked = {check_number(name, value, 0, high, strict=not from_zero) for value in values}
    return sorted(checked, reverse=not from_zero)


def alpha_axis(
    name: str,
    alpha: float | None,
    alphas: Any,
    default: Sequence[float],
    high: float = np.inf,
    *,
    from_zero: bool = False,
) -> dict[str, list[float]]:
    """Read the argument `alpha`, or else the grid `alphas`, as an axis of tuning called `name`."""
    if alpha is None:
        values = default if alphas is None else alphas
        return {name: axis(f"{name}s", values, high, from_zero=from_zero)}
    if alphas is not None or np.ndim(alpha):
        raise InputError(f"Give one {name}, or {name}s to choose from.")
    return {name: axis(name, alpha, high, from_zero=from_zero)}


def only_alpha_axis(
    alpha: float | str, alphas: Any, default: Sequence[float], high: float = np.inf
) -> dict[str, list[float]]:
    """Read `alpha`, which is a number or "cv", and `alphas`."""
    if isinstance(alpha, str):
        check_choice("alpha, unless it is a number,", alpha, ("cv",))
        return alpha_axis("alpha", None, alphas, default, high)
    return alpha_axis("alpha", alpha, alphas, default, high)
