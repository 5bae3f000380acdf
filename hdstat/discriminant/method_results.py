"""What sparse LDA and QUADRO return beyond the results of every classifier."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError
from hdstat.covariance.glasso.graph import edge_table
from hdstat.covariance.glasso.plots import precision_pattern
from hdstat.covariance.glasso.solver import log_determinant
from hdstat.discriminant import plots, report
from hdstat.discriminant.methods.signature import SignatureMethod
from hdstat.discriminant.methods.sparse_lda import extended_bic
from hdstat.discriminant.results import HELD_OUT_MEASURES, ClassifierResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SparseLDAResults(ClassifierResults):
    """A fitted sparse LDA or Scout. It has everything of `ClassifierResults`.

    Examples
    --------
    >>> import hdstat as hd
    >>> result = hd.SparseLDA.from_formula("label ~ .", hd.datasets.load("khan")).fit()
    >>> errors = result.error_by_size["cv_error"]
    >>> bool(errors[2] > 0.1 > errors[20])
    True
    """

    _glance = (*HELD_OUT_MEASURES, "ebic")

    @property
    def _forward(self) -> bool:
        return isinstance(self.record.search.method, SignatureMethod)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes' estimated means about the overall one, and the precision, standardised."""
        search, detail = self.record.search, self.record.rule.detail
        if isinstance(search.method, SignatureMethod):
            return search.method.moments(search.whole.features(search.X), search.y, search.chosen)
        share = search.y.mean()
        return 2 * np.outer([-share, 1 - share], detail.delta), detail.graph.precision

    @property
    def error_by_size(self) -> pd.DataFrame:
        """The cross-validated error, with its `se`, for each number of columns that was tried.

        Each fold screens and selects for itself. The covariance's estimator is the chosen one.
        """
        if not self._forward:
            raise InputError("Only forward selection has sizes. Call SparseLDA.fit() for it.")
        return report.size_table(self.record)

    @property
    def precision(self) -> pd.DataFrame:
        """The `screened` columns' inverse within-class covariance, in the data's units."""
        scale = self.record.features.scale
        return pd.DataFrame(self._moments[1] / np.outer(scale, scale), self.screened, self.screened)

    @property
    def mean_difference(self) -> Any:
        """The positive class's estimated mean less the other's, in the `screened` columns.

        Of over two classes, each has a column: its mean less that of all rows.
        """
        means = self._moments[0] * self.record.features.scale
        if len(means) > 2:
            return pd.DataFrame(means.T, self.screened, self.classes)
        return pd.Series(means[1] - means[0], self.screened)

    @property
    def shifted(self) -> list[str]:
        """The columns whose `mean_difference` is not zero, by decreasing standardised size.

        Those are all that were screened, unless the means were penalised.
        """
        sizes = np.ptp(self._moments[0], axis=0)
        return self.record.screened[
            np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        ].tolist()

    @property
    def edges(self) -> pd.DataFrame:
        """The pairs with a non-zero `precision`, the strongest first. `shrinkage` leaves all."""
        return edge_table(self._moments[1], self.screened)

    @property
    def ebic(self) -> float:
        """The extended BIC of `precision` and the means, on the standardised `screened` columns."""
        if not self._forward:
            return self.record.rule.ebic
        search, (means, C) = self.record.search, self._moments
        residuals = search.whole.features(search.X) - means[search.y]
        (n, p), edges = residuals.shape, np.count_nonzero(np.triu(C, 1))
        loss = float(np.vdot(residuals @ C, residuals)) / n - log_determinant(C)
        shifted = len(self.shifted)
        further = (len(means) - 2) * shifted * math.log(n)
        return extended_bic(loss, n, p, shifted, int(edges)) + further

    def _facts(self) -> dict[str, Any]:
        if self._forward:
            return {}
        return {
            "Means that differ": len(self.shifted),
            "Edges": self.record.rule.detail.graph.n_edges,
            "EBIC": f"{self.ebic:.2f}",
        }

    def plot_sizes(self, ax: Axes | None = None) -> Axes:
        """Draw `error_by_size`: the cross-validated error against the number of columns.

        The size is chosen by the Brier score and a charge for each column, and so need not be the
        smallest with the least error.
        """
        return plots.sizes(self.error_by_size, ax)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw `plot_sizes`, or for the alternation the criterion over the grid."""
        return self.plot_sizes(ax) if self._forward else super().plot_tuning(ax)

    def plot_pattern(self, ax: Axes | None = None) -> Axes:
        """Draw the coefficients, or for the alternation the partial correlations of `precision`."""
        if self._forward:
            return self.plot_coefficients(ax)
        return precision_pattern(ax, self._moments[1], self.screened)


class QuadroResults(ClassifierResults):
    """A fitted QUADRO or ROAD. It has everything of `ClassifierResults`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_classes("covariance", n=200, p=20)
    >>> result = hd.Quadro.from_formula("label ~ .", data).fit(0.3, ratio=1, diagonal_weight=1)
    >>> result.interactions.columns.tolist()
    ['first', 'second', 'estimate', 'standardized']
    """

    _glance = (*HELD_OUT_MEASURES, "kurtosis", "threshold")

    @property
    def kurtosis(self) -> float:
        """The kurtosis parameter that was used."""
        return getattr(self.record.rule.detail, "kurtosis", math.nan)

    @property
    def threshold(self) -> float:
        """Where the score is zero: 0 at the other class's mean score, 1 at the positive class's."""
        return getattr(self.record.rule.detail, "position", math.nan)

    @property
    def fitted_rayleigh_quotient(self) -> float:
        """The Rayleigh quotient under the training moments, which is optimistic."""
        return getattr(self.record.rule.detail, "quotient", 0.0)

    def _facts(self) -> dict[str, Any]:
        method: Any = self.record.search.method
        kurtosis = {"Kurtosis": f"{self.kurtosis:.3f}"} if method.by_spread else {}
        cut = {"Threshold, between means": f"{self.threshold:.3f}"}
        return super()._facts() | {"Moments": method.moments} | kurtosis | cut
