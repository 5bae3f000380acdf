"""POET: a covariance matrix as a few factors plus a sparse remainder."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, array_design
from hdstat.core.model import Model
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
        Observations in rows. Rows with a missing value are dropped. Columns in large units
        dominate the components, so put unlike measurements on one scale first.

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
        self._setup(array_design(None, table, response="none"), table)

    def _setup(self, design: Design, table: Table) -> None:
        self.design, self._labelled = design, table.labelled
        n = len(design.X)
        self._incomplete: list[str] = []
        if design.n_dropped:
            gaps = np.isnan(table.numbers(table.names)).sum(axis=0)
            self._incomplete = [table.names[j] for j in np.argsort(-gaps)[: np.sum(gaps > 0)]]
        self._varies = design.X.min(axis=0) < design.X.max(axis=0)
        if n < 3 or not self._varies.any():
            raise InputError("POET needs at least three complete rows, and a column that varies.")

    def __repr__(self) -> str:
        return f"<POET: {len(self.exog):,} rows, {len(self.exog_names):,} columns>"

    @cached_property
    def _centred(self) -> np.ndarray:
        X = self.exog if self._varies.all() else self.exog[:, self._varies]
        return X - X.mean(axis=0)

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
        return bai_ng(values, n, p, most), _FACTOR_RULES[rule]

    def _split(self, k: int, rule: str) -> tuple[np.ndarray, np.ndarray, Thresholder]:
        """Return the factors, their loadings, and the thresholder of what they leave."""
        check_choice("rule", rule, RULES)
        n = len(self._centred)
        factors = self._components[1][:, :k] * np.sqrt(n)
        loadings = self._centred.T @ factors / n
        signs = orientation(loadings)
        residuals = self._centred - factors @ loadings.T
        return factors * signs, loadings * signs, Thresholder(residuals, k, rule)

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
        """
        k, factor_rule = self._count(n_factors)
        factors, loadings, thresholder = self._split(k, rule)
        if threshold is None:
            threshold = thresholder.safe_constant()
        threshold = check_number("threshold", threshold, 0)
        record = POETRecord(
            design=self.design,
            labelled=self._labelled,
            incomplete=self._incomplete,
            varies=self._varies,
            eigenvalues=self._components[0] / len(factors),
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
        return self._split(self._count(n_factors)[0], rule)[2].least_constant()
