"""Linear hypotheses about coefficients: reading them, and the results of t and F tests."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy
from scipy import special

from hdstat.core.checks import check_number
from hdstat.core.errors import InputError, listing
from hdstat.core.linalg import Aliasing
from hdstat.core.summary import Summary, SummaryTable, format_pvalue, format_value


def t_pvalue(t: np.ndarray, df: np.ndarray | float) -> np.ndarray:
    """Return two-sided p-values; infinite `df` gives the normal's."""
    return 2 * special.stdtr(df, -np.abs(t))


def t_quantile(alpha: float, df: np.ndarray | float) -> np.ndarray:
    """Return the half-width, in standard errors, of a two-sided interval at level 1 - `alpha`."""
    tail = check_number("alpha", alpha, 0, 1, strict=True) / 2
    return np.where(np.isinf(df), -special.ndtri(tail), -special.stdtrit(df, tail))


def read_hypothesis(
    hypothesis: Any, names: list[str], joint_units: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the rows, null values and labels of a hypothesis.

    For a joint test, pass the coefficients' scales: redundant rows are then dropped.
    """
    hypothesis = _by_label(hypothesis, names)
    try:
        constraint = patsy.DesignInfo(names).linear_constraint(hypothesis)
    except (patsy.PatsyError, AssertionError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"The hypothesis cannot be read: {getattr(error, 'message', error)}. Write it as "
            f"'a = b, c = 0' with the names in params: {listing(names, 10)}."
        ) from None
    rows, null = constraint.coefs, constraint.constants[:, 0]
    if not (np.isfinite(rows).all() and np.isfinite(null).all() and rows.any(axis=1).all()):
        raise InputError("Each hypothesis must involve a coefficient, with finite weights.")
    if joint_units is not None:
        keep = Aliasing.of((rows * joint_units).T).kept
        with_null = np.column_stack([rows * joint_units, null])
        if not keep.all() and Aliasing.of(with_null.T).kept.sum() > keep.sum():
            raise InputError("The hypotheses contradict each other.")
        rows, null = rows[keep], null[keep]
    return rows, null, [_label(row, value, names) for row, value in zip(rows, null, strict=True)]


def _by_label(hypothesis: Any, names: list[str]) -> Any:
    """Put labelled weights in the coefficients' order; a coefficient left out has weight 0."""
    if isinstance(hypothesis, tuple) and len(hypothesis) == 2:
        return _by_label(hypothesis[0], names), hypothesis[1]
    if not isinstance(hypothesis, pd.Series | pd.DataFrame):
        return hypothesis
    frame = hypothesis.to_frame().T if isinstance(hypothesis, pd.Series) else hypothesis
    if not (frame.columns.is_unique and frame.columns.isin(names).all()):
        raise InputError(
            f"The hypothesis is labelled {listing(list(frame.columns))}, but its labels must be "
            f"distinct names from params: {listing(names, 10)}."
        )
    return frame.reindex(columns=names, fill_value=0).to_numpy()


def _label(row: np.ndarray, null: float, names: list[str]) -> str:
    parts = [
        f"{'-' if row[j] < 0 else '+'} {'' if abs(row[j]) == 1 else f'{abs(row[j]):g} '}{names[j]}"
        for j in np.flatnonzero(row)
    ]
    return f"{' '.join(parts).removeprefix('+ ')} = {null + 0:g}"


@dataclass(frozen=True, repr=False)
class TTest:
    """Tests of single contrasts, with statsmodels' attribute names.

    Attributes
    ----------
    effect, sd, df_denom : ndarray
        Each contrast's estimate, standard error and degrees of freedom (infinite for a z test).
    null : ndarray
        Its value under the hypothesis.
    index : Index
        Its label.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> result = hd.MixedModel.from_formula(formula, data).fit()
    >>> test = result.t_test("Days = 8")
    >>> test.effect.round(2), test.sd.round(2), test.pvalue.round(2)
    (array([10.47]), array([1.55]), array([0.13]))
    """

    effect: np.ndarray
    sd: np.ndarray
    df_denom: np.ndarray
    null: np.ndarray
    index: pd.Index

    @property
    def tvalue(self) -> np.ndarray:
        """The test statistics."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self.effect - self.null) / self.sd

    statistic = tvalue

    @property
    def pvalue(self) -> np.ndarray:
        """The two-sided p-values."""
        return t_pvalue(self.tvalue, self.df_denom)

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """Return the lower and upper confidence limits in two columns.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.t_test("Intercept + 9 * Days").conf_int().round(1)
        array([[314.7, 376.5]])
        """
        half = t_quantile(alpha, self.df_denom) * self.sd
        return np.column_stack([self.effect - half, self.effect + half])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the columns estimate, se, df, t, pvalue, lower and upper."""
        lower, upper = self.conf_int(alpha).T
        values = {"estimate": self.effect, "se": self.sd, "df": self.df_denom, "t": self.tvalue}
        return pd.DataFrame(
            values | {"pvalue": self.pvalue, "lower": lower, "upper": upper}, self.index
        )

    def table(self, title: str, alpha: float = 0.05) -> SummaryTable:
        """Return the tests as a table of a summary."""
        frame, letter = self.summary_frame(alpha), "t"
        if np.isinf(self.df_denom).all():
            frame, letter = frame.drop(columns="df"), "z"
        names = {"estimate": "coef", "se": "std err", "t": letter, "pvalue": f"P>|{letter}|"}
        names |= {"lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
        formats = {"df": ".1f", letter: ".2f", names["pvalue"]: "p"}
        return SummaryTable(title, frame.rename(columns=names), formats)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the tests as a printable summary."""
        return Summary("Tests of linear hypotheses", {}, [self.table("", alpha)])

    def __repr__(self) -> str:
        return self.summary().as_text()


@dataclass(frozen=True, repr=False)
class FTest:
    """A joint test, with statsmodels' attribute names.

    Attributes
    ----------
    fvalue : float
    df_num : int
    df_denom : float
        If infinite, ``df_num * fvalue`` is referred to the chi-squared distribution.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> result = hd.MixedModel.from_formula(formula, data).fit()
    >>> test = result.f_test("Intercept = 250, Days = 8")
    >>> round(test.fvalue, 2), test.df_num, round(test.df_denom, 1), round(test.pvalue, 2)
    (1.37, 2, 17.0, 0.28)
    """

    fvalue: float
    df_num: int
    df_denom: float

    @property
    def statistic(self) -> float:
        """The same as `fvalue`."""
        return self.fvalue

    @property
    def pvalue(self) -> float:
        """The probability of a larger F under the hypothesis."""
        if np.isinf(self.df_denom):
            return float(special.chdtrc(self.df_num, self.df_num * self.fvalue))
        return float(special.fdtrc(self.df_num, self.df_denom, self.fvalue))

    def __repr__(self) -> str:
        return (
            f"F = {format_value(self.fvalue)} on {self.df_num} and {self.df_denom:.1f} df, "
            f"p = {format_pvalue(self.pvalue)}"
        )
