"""The results of POET."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from hdstat.core.checks import check_memory
from hdstat.core.errors import InputError
from hdstat.core.plotting import panels
from hdstat.core.results import Results
from hdstat.core.summary import Summary
from hdstat.covariance.poet import plots, report
from hdstat.covariance.poet.record import POETRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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

    Examples
    --------
    >>> import hdstat as hd
    >>> result = hd.POET(hd.datasets.load("ALL").iloc[:, 4:104]).fit(n_factors=2)
    >>> result.loadings.shape, result.precision.shape
    ((100, 2), (100, 100))
    """

    record: POETRecord
    _glance = ("n_factors", "threshold", "rule", "density", "is_positive_definite")

    def __init__(self, model: Any, record: POETRecord) -> None:
        super().__init__(model, record)
        self.n_factors, self.factor_rule = record.factors.shape[1], record.factor_rule
        self.threshold, self.rule = record.threshold, record.rule
        self._names = pd.Index(record.names)
        self._numbers = pd.RangeIndex(1, self.n_factors + 1, name="factor")

    @property
    def constant(self) -> list[str]:
        """The columns that do not vary."""
        return self._names[~self.record.varies].tolist()

    @property
    def eigenvalues(self) -> np.ndarray:
        """The sample covariance's non-zero eigenvalues, largest first, with any gaps filled."""
        return self.record.eigenvalues.copy()

    @property
    def factors(self) -> pd.DataFrame:
        """Each row's factors, which are uncorrelated and of unit variance."""
        return pd.DataFrame(self.record.factors, self.record.design.index, self._numbers, copy=True)

    @property
    def loadings(self) -> pd.DataFrame:
        """Each column's covariance with each factor."""
        frame = pd.DataFrame(self.record.loadings, self._names[self.record.varies], self._numbers)
        return frame.reindex(self._names, fill_value=0.0)

    @property
    def residual_covariance(self) -> sparse.csr_array:
        """The thresholded part, as a sparse matrix in the order of the columns."""
        place, entries = np.flatnonzero(self.record.varies), self.record.remainder.tocoo()
        shape = (len(self._names),) * 2
        return sparse.csr_array((entries.data, (place[entries.row], place[entries.col])), shape)

    @property
    def density(self) -> float:
        """The share of the residual covariances between columns that are not zero."""
        return self.record.density

    @property
    def is_positive_definite(self) -> bool:
        """Whether the sparse part is positive definite, which makes the whole so."""
        return self.record.is_positive_definite

    def _dense(self) -> np.ndarray:
        check_memory(
            3 * len(self._names) ** 2,
            f"A dense matrix for {len(self._names):,} columns",
            "Use loadings and residual_covariance instead.",
        )
        matrix = self.record.remainder.toarray()
        matrix += self.record.loadings @ self.record.loadings.T
        return matrix

    def _frame(self, matrix: np.ndarray) -> pd.DataFrame:
        names = self._names[self.record.varies]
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
        """Return a row for each column: its term, loadings and residual variance.

        Examples
        --------
        >>> import hdstat as hd
        >>> genes = hd.datasets.load("ALL").iloc[:, 4:104]
        >>> hd.POET(genes).fit(n_factors=2).tidy().head(2).round(2)
                term  loading_1  loading_2  residual_variance
        0    1005_at      -0.28      -0.30               1.05
        1  1007_s_at      -0.29       0.06               0.29
        """
        table = self.loadings.add_prefix("loading_").rename_axis(columns=None)
        table["residual_variance"] = self.residual_covariance.diagonal()
        return table.reset_index(names="term")

    def summary(self) -> Summary:
        """Summarise the factors and the sparse part.

        Returns
        -------
        Summary
        """
        return self._summary("POET covariance estimate", *report.contents(self.record))

    def plot_diagnostics(self) -> Figure:
        """Draw the scree plot and the map of the residual correlations that were kept."""
        return panels([self.plot_scree, self.plot_sparsity])

    def plot_scree(self, ax: Axes | None = None) -> Axes:
        """Plot the leading eigenvalues, with the factors marked."""
        return plots.scree(self.eigenvalues, self.n_factors, ax)

    def plot_sparsity(self, ax: Axes | None = None) -> Axes:
        """Map the residual correlations that the threshold kept."""
        return plots.sparsity(self.record.remainder, ax)
