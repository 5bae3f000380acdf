"""POET: a covariance matrix as a few factors plus a sparse remainder."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from hdstat.core.checks import check_choice, check_count, check_memory, check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, array_design
from hdstat.core.model import Model
from hdstat.core.results import FitRecord, Results
from hdstat.core.summary import Summary, SummaryTable
from hdstat.covariance import poet_factors
from hdstat.covariance.poet_thresholds import RULES, Thresholder, is_definite

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_COLUMNS = 100_000
_MOST_FACTORS = 20
_FACTOR_RULES = {"bai-ng": "Bai-Ng criterion", "ratio": "eigenvalue ratio"}


def check_width(p: int, remedy: str) -> None:
    """Refuse a number of columns whose pairs would take hours."""
    if p > MOST_COLUMNS:
        raise InputError(
            f"POET compares every pair of columns, and takes at most {MOST_COLUMNS:,} of them, "
            f"not {p:,}. {remedy}"
        )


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
        return poet_factors.principal_components(self._centred)

    def _count(self, n_factors: int | str | None) -> tuple[int, str]:
        values, (n, p) = self._components[0], self._centred.shape
        if n_factors is not None and not isinstance(n_factors, str):
            return check_count("n_factors", n_factors, 0, len(values) - 1), "as given"
        rule = check_choice("n_factors", n_factors or "bai-ng", _FACTOR_RULES)
        most = min(_MOST_FACTORS, len(values) // 3)
        if rule == "ratio":
            return poet_factors.eigenvalue_ratio(values, most), _FACTOR_RULES[rule]
        return poet_factors.bai_ng(values, n, p, most), _FACTOR_RULES[rule]

    def _split(self, k: int, rule: str) -> tuple[np.ndarray, np.ndarray, Thresholder]:
        """Return the factors, their loadings, and the thresholder of what they leave."""
        check_choice("rule", rule, RULES)
        n = len(self._centred)
        factors = self._components[1][:, :k] * np.sqrt(n)
        loadings = self._centred.T @ factors / n
        signs = poet_factors.orientation(loadings)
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
        remainder = thresholder.covariance(threshold)
        return POETResults(self, factors, loadings, remainder, threshold, rule, factor_rule)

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


class POETResults(Results):
    """A covariance estimate, held as ``loadings @ loadings.T + residual_covariance``.

    Constant columns take no part. Their rows of every matrix are zero.

    Attributes
    ----------
    n_factors : int
    factor_rule : str
        How `n_factors` was chosen.
    threshold : float
    rule : str
    """

    model: POET
    _glance = ("n_factors", "threshold", "rule", "density", "is_positive_definite")

    def __init__(
        self,
        model: POET,
        factors: np.ndarray,
        loadings: np.ndarray,
        remainder: sparse.csr_array,
        threshold: float,
        rule: str,
        factor_rule: str,
    ) -> None:
        super().__init__(model, FitRecord())
        self.n_factors, self.factor_rule = factors.shape[1], factor_rule
        self.threshold, self.rule = threshold, rule
        self._factors, self._loadings, self._remainder = factors, loadings, remainder
        self._names = pd.Index(model.exog_names)
        self._numbers = pd.RangeIndex(1, self.n_factors + 1, name="factor")

    @property
    def constant(self) -> list[str]:
        """The columns that do not vary."""
        return self._names[~self.model._varies].tolist()

    @property
    def eigenvalues(self) -> np.ndarray:
        """The non-zero eigenvalues of the sample covariance, largest first."""
        return self.model._components[0] / self.nobs

    @property
    def factors(self) -> pd.DataFrame:
        """Each row's factors, which are uncorrelated and of unit variance."""
        return pd.DataFrame(self._factors, self.model.design.index, self._numbers, copy=True)

    @property
    def loadings(self) -> pd.DataFrame:
        """Each column's covariance with each factor."""
        frame = pd.DataFrame(self._loadings, self._names[self.model._varies], self._numbers)
        return frame.reindex(self._names, fill_value=0.0)

    @property
    def residual_covariance(self) -> sparse.csr_array:
        """The thresholded part, as a sparse matrix in the order of the columns."""
        place, entries = np.flatnonzero(self.model._varies), self._remainder.tocoo()
        shape = (len(self._names),) * 2
        return sparse.csr_array((entries.data, (place[entries.row], place[entries.col])), shape)

    @property
    def density(self) -> float:
        """The share of the residual covariances between columns that are not zero."""
        p = len(self._loadings)
        return (self._remainder.nnz - p) / max(p * (p - 1), 1)

    @cached_property
    def is_positive_definite(self) -> bool:
        """Whether the sparse part is positive definite, which makes the whole so."""
        upper, sd = sparse.triu(self._remainder, 1), np.sqrt(self._remainder.diagonal())
        upper.data = upper.data / (sd[upper.row] * sd[upper.col])
        return is_definite(upper)

    def _dense(self) -> np.ndarray:
        check_memory(
            3 * len(self._names) ** 2,
            f"A dense matrix for {len(self._names):,} columns",
            "Use loadings and residual_covariance instead.",
        )
        matrix = self._remainder.toarray()
        matrix += self._loadings @ self._loadings.T
        return matrix

    def _frame(self, matrix: np.ndarray) -> pd.DataFrame:
        names = self._names[self.model._varies]
        frame = pd.DataFrame(matrix, names, names, copy=False)
        if len(names) == len(self._names):
            return frame
        return frame.reindex(index=self._names, columns=self._names, fill_value=0.0)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The estimate, as a dense matrix."""
        return self._frame(self._dense())

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """The estimate, scaled to a unit diagonal."""
        matrix = self._dense()
        sd = np.sqrt(matrix.diagonal())
        return self._frame(matrix / np.outer(sd, sd))

    @cached_property
    def precision(self) -> pd.DataFrame:
        """The inverse of `covariance`."""
        root, failed = linalg.lapack.dpotrf(self._dense().T, lower=True, overwrite_a=True)
        if failed:
            raise InputError(
                f"The estimate is not positive definite at threshold={self.threshold:g}. Fit "
                "with the default threshold."
            )
        lower = linalg.lapack.dpotri(root, lower=True, overwrite_c=True)[0]
        return self._frame(lower + np.tril(lower, -1).T)

    def tidy(self) -> pd.DataFrame:
        """Return a row for each column: its term, loadings and residual variance."""
        table = self.loadings.add_prefix("loading_").rename_axis(columns=None)
        table["residual_variance"] = self.residual_covariance.diagonal()
        return table.reset_index(names="term")

    def summary(self) -> Summary:
        """Summarise the factors and the sparse part.

        Returns
        -------
        Summary
        """
        values = self.eigenvalues
        share = values / values.sum()
        columns = {"eigenvalue": values, "share of variance": share, "cumulative": share.cumsum()}
        table = pd.DataFrame(columns).head(self.n_factors).set_axis(self._numbers)
        facts = {
            "Columns": len(self._names),
            "Factors": f"{self.n_factors} ({self.factor_rule})",
            "Threshold": f"{self.threshold:.3g} ({self.rule})",
            "Residual pairs kept": f"{self.density:.2%}",
            "Positive definite": "yes" if self.is_positive_definite else "NOT ASSURED",
        }
        notes = []
        if self.constant:
            notes.append(f"Constant, with covariances of zero: {listing(self.constant)}.")
        if self.n_dropped:
            notes.append(f"Values are missing in {listing(self.model._incomplete)}.")
        if not self.is_positive_definite:
            notes.append("The sparse part is not positive definite. The default threshold's is.")
        formats = dict.fromkeys(["share of variance", "cumulative"], ".1%")
        tables = [SummaryTable("Factors", table, formats)] if self.n_factors else []
        return self._summary("POET covariance estimate", facts, tables, notes)

    def plot_diagnostics(self) -> Figure:
        """Draw the scree plot and the map of the residual correlations that were kept."""
        from hdstat.core.plotting import panels

        return panels([self.plot_scree, self.plot_sparsity])

    def plot_scree(self, ax: Axes | None = None) -> Axes:
        """Plot the leading eigenvalues, with the factors marked."""
        from hdstat.covariance import poet_plots

        return poet_plots.scree(self.eigenvalues, self.n_factors, ax)

    def plot_sparsity(self, ax: Axes | None = None) -> Axes:
        """Map the residual correlations that the threshold kept."""
        from hdstat.covariance import poet_plots

        return poet_plots.sparsity(self._remainder, ax)
