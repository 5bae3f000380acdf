"""POET: a covariance matrix as a few factors plus a sparse remainder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.covariance.poet import gaps
from hdstat.covariance.poet.factors import (
    bai_ng,
    eigenvalue_ratio,
    orientation,
    principal_components,
)
from hdstat.covariance.poet.record import POETRecord
from hdstat.covariance.poet.results import POETResults
from hdstat.covariance.poet.thresholds import RULES, Thresholder, check_width

_MOST_FACTORS = 20
_LEAST_OBSERVED = 10
_FACTOR_RULES = {"bai-ng": "Bai-Ng criterion", "ratio": "eigenvalue ratio"}


class POET(Model):
    r"""Principal orthogonal complement thresholding (Fan, Liao and Mincheva, 2013).

    .. math:: \hat\Sigma = \sum_{l \le k} \lambda_l \gamma_l \gamma_l' + \mathcal{T}(S_u)

    The first k principal components are kept whole. In the covariance of what they leave, each
    entry is thresholded at :math:`C \theta_{ij} (\sqrt{\log p / n} + 1 / \sqrt p)`, where
    :math:`\theta_{ij}` is the standard deviation of the products behind it. The divisor is n.
    This is R's ``POET(t(X), K, C, thres, matrix = "vad")``.

    Parameters
    ----------
    X : matrix or DataFrame
        Observations in rows. Missing values, whether scattered or in long runs, remove no
        row: the factors are fitted to the observed entries. Columns in large units dominate the
        components, so put unlike measurements on one scale first.

    Examples
    --------
    >>> import hdstat as hd
    >>> genes = hd.datasets.load("ALL").iloc[:, 4:304]
    >>> result = hd.POET(genes).fit(n_factors=3)
    >>> result.covariance.shape, result.is_positive_definite
    ((300, 300), True)
    """

    def __init__(self, X: Any) -> None:
        table = Table.from_matrix(X, "X")
        check_width(len(table.names), "Keep the most variable ones.")
        if not table.names:
            raise InputError("X has no columns.")
        build = partial(array_design, None, response="none")
        design = _with_gaps(table, list(table.names), build)
        if dates := list(table.clocks):
            raise InputError(
                f"POET takes measurements, not dates such as {listing(dates)}. Drop them, or make "
                "them the index."
            )
        self._setup(design, table.labelled)

    @classmethod
    def from_formula(cls, formula: Any, data: Any) -> POET:
        """Build the model from a formula without a response, such as ``"~ . - date"``.

        Parameters
        ----------
        formula : str or formulaic.Formula
            Its terms must be numeric. A term is missing wherever one of its columns is.
        data : DataFrame

        Returns
        -------
        POET

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("ALL").iloc[:, :54]
        >>> hd.POET.from_formula("~ . - cell - mol_biol - sex - age", data)
        <POET: 128 rows, 50 columns>
        """
        table = Table(data)
        build = partial(formula_design, formula, namespace=caller_namespace(), response="none")
        design = _with_gaps(table, table.numeric(table.names), build)
        dates = [name for name in design.sample.clocks if name in design.encoder.sources]
        if others := [*design.encoder.factor_sources, *dates]:
            raise InputError(
                f"POET takes measurements, not labels or dates such as {listing(others)}. Leave "
                f"them out of the formula, as in '~ . - {others[0]}'."
            )
        check_width(len(design.names), "Keep the most variable ones.")
        return cls._from_design(design, True)

    def _setup(self, design: Design, labelled: bool) -> None:
        self.design, self._labelled = design, labelled
        self._first = int(design.formula is not None and design.names[:1] == ["Intercept"])
        X, names = self.exog, np.array(self.exog_names, dtype=object)
        self._n_missing = np.isnan(X).sum(axis=0)
        self._varies = np.fmin.reduce(X) < np.fmax.reduce(X)
        if len(X) < 3 or not self._varies.any():
            raise InputError("POET needs at least three rows, and a column that varies.")
        least = max(min(_LEAST_OBSERVED, len(X) // 2), 3)
        if len(short := np.flatnonzero(len(X) - self._n_missing < least)):
            raise InputError(
                f"Only {len(X) - self._n_missing[short[0]]} of {len(X):,} rows have a value in "
                f"{listing(names[short[:1]].tolist())}, and a column needs {least}. Drop "
                f"{listing(names[short].tolist())}."
            )

    @property
    def exog(self) -> np.ndarray:
        """The variables, with NaN in their gaps."""
        return self.design.X[:, self._first :]

    @property
    def exog_names(self) -> list[str]:
        """The variables' names."""
        return self.design.names[self._first :]

    def __repr__(self) -> str:
        return f"<POET: {len(self.exog):,} rows, {len(self.exog_names):,} columns>"

    @cached_property
    def _seen(self) -> np.ndarray | None:
        """Which entries of the columns that vary were observed, unless all were."""
        return (
            ~np.isnan(self.exog[:, self._varies]) if self._n_missing[self._varies].any() else None
        )

    @cached_property
    def _centred(self) -> np.ndarray:
        X = self.exog if self._varies.all() else self.exog[:, self._varies]
        if self._seen is None:
            return X - X.mean(axis=0)
        return np.where(self._seen, X - np.nanmean(X, axis=0), 0)

    @cached_property
    def _components(self) -> tuple[np.ndarray, np.ndarray]:
        return principal_components(self._centred)

    def _count(self, n_factors: int | str | None) -> tuple[int, str]:
        values, (n, p) = self._components[0], self._centred.shape
        if n_factors is not None and not isinstance(n_factors, str):
            return check_count("n_factors", n_factors, 0, len(values) - 1), "as given"
        rule = check_choice("n_factors", n_factors or "bai-ng", _FACTOR_RULES)
        most = min(_MOST_FACTORS, len(values) // 3)
        if rule == "ratio":
            return eigenvalue_ratio(values, most), _FACTOR_RULES[rule]
        if self._seen is not None:
            k = gaps.count_factors(self._centred, self._seen, self._components, most)
            return k, _FACTOR_RULES[rule]
        return bai_ng(values, n, p, most), _FACTOR_RULES[rule]

    def _split(self, k: int, rule: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, Thresholder]:
        """Return the eigenvalues, the factors, their loadings, and the thresholder of the rest."""
        check_choice("rule", rule, RULES)
        centred, seen, (values, vectors) = self._centred, self._seen, self._components
        if seen is not None:
            centred = gaps.complete(centred, seen, self._components, k).values
            values, vectors = principal_components(centred)
        n = len(centred)
        factors = vectors[:, :k] * np.sqrt(n)
        loadings = centred.T @ factors / n
        signs = orientation(loadings)
        residuals = centred - factors @ loadings.T
        if seen is not None:  # each variance rests on its own column's degrees of freedom
            df = np.maximum(seen.sum(axis=0) - k - 1, 1)
            residuals *= seen * np.sqrt(max(n - k - 1, 1) / df)
        return values / n, factors * signs, loadings * signs, Thresholder(residuals, k, rule)

    def fit(
        self, n_factors: int | str | None = None, threshold: float | None = None, rule: str = "soft"
    ) -> POETResults:
        """Estimate the covariance.

        Parameters
        ----------
        n_factors : int or {"bai-ng", "ratio"}, optional
            The number of factors, or the rule that chooses up to 20. The default, Bai and Ng's
            criterion, may choose none. The eigenvalue ratio finds only the strongest.
        threshold : float, optional
            The constant C. By default it is 0.1 above `min_threshold`, and at least 0.5, so the
            estimate is positive definite. A value that you give is used as it stands.
        rule : {"soft", "hard", "scad"}

        Returns
        -------
        POETResults

        Examples
        --------
        >>> import hdstat as hd
        >>> result = hd.POET(hd.datasets.load("ALL").iloc[:, 4:104]).fit()
        >>> result.n_factors, round(result.threshold, 1), result.is_positive_definite
        (7, 0.5, True)
        """
        k, factor_rule = self._count(n_factors)
        eigenvalues, factors, loadings, thresholder = self._split(k, rule)
        if threshold is None:
            threshold = thresholder.safe_constant()
        threshold = check_number("threshold", threshold, 0)
        record = POETRecord(
            design=self.design,
            labelled=self._labelled,
            names=self.exog_names,
            n_missing=self._n_missing,
            varies=self._varies,
            eigenvalues=eigenvalues,
            factors=factors,
            loadings=loadings,
            remainder=thresholder.covariance(threshold),
            threshold=threshold,
            rule=rule,
            factor_rule=factor_rule,
        )
        return POETResults(self, record)

    def min_threshold(self, n_factors: int | str | None = None, rule: str = "soft") -> float:
        """Find the threshold above which the sparse part stays positive definite.

        Parameters
        ----------
        n_factors, rule
            As in `fit`.

        Returns
        -------
        float
            R's ``POETCmin``, to within 1e-4.
        """
        return self._split(self._count(n_factors)[0], rule)[3].least_constant()


def _with_gaps(table: Table, numeric: list[str], build: Callable[..., Design]) -> Design:
    """Build a design that keeps incomplete rows, with NaN where a term's column is missing."""
    values = table.numbers(numeric)
    missing = np.isnan(values)
    if not missing.any():
        return build(table)
    # Gaps are filled temporarily so that the terms can be evaluated. Filling with the column's mean
    # leaves the result of center() unchanged.
    finite = np.isfinite(values)
    means = np.sum(values, axis=0, where=finite) / np.maximum(finite.sum(axis=0), 1)
    frame = pd.DataFrame(np.where(missing, means, values), table.index, numeric)
    where = dict(zip(numeric, range(len(numeric)), strict=True))
    others = {name: table.array(name) for name in table.names if name not in where}
    filled = Table(pd.concat([frame, pd.DataFrame(others, table.index)], axis=1))
    design = build(filled)
    holes, encoder = np.zeros((len(table), len(design.names)), dtype=bool), design.encoder
    reads = encoder.term_sources
    for term, span in encoder.term_columns.items():
        sources = [where[name] for name in reads.get(term, [term]) if name in where]
        holes[:, span] = missing[:, sources].any(axis=1, keepdims=True)
    blank = holes[:, np.array(design.names) != "Intercept"].all(axis=1)
    if blank.any():
        design = build(filled, columns={"all columns": np.where(blank, np.nan, 0)})
    return replace(design, X=np.where(holes[design.sample.complete], np.nan, design.X))
