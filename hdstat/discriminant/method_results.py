"""What sparse LDA and QUADRO return beyond the results of every classifier."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.covariance.glasso.graph import edge_table
from hdstat.covariance.glasso.plots import precision_pattern
from hdstat.discriminant.results import HELD_OUT_MEASURES, ClassifierResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SparseLDAResults(ClassifierResults):
    """A fitted sparse LDA or Scout. It has everything of `ClassifierResults`."""

    _glance = (*HELD_OUT_MEASURES, "ebic")

    @property
    def precision(self) -> pd.DataFrame:
        """The `screened` columns' inverse within-class covariance, in the data's units."""
        scale = self.record.features.scale
        values = self.record.rule.detail.graph.precision / np.outer(scale, scale)
        return pd.DataFrame(values, self.screened, self.screened)

    @property
    def mean_difference(self) -> pd.Series:
        """The positive class's mean less the other's, shrunk, in the `screened` columns."""
        return pd.Series(
            2 * self.record.rule.detail.delta * self.record.features.scale, self.screened
        )

    @property
    def shifted(self) -> list[str]:
        """The columns whose `mean_difference` is not zero, the largest in spreads first.

        `selected` also has their neighbours in the graph, which serve to cancel noise.
        """
        sizes = np.abs(self.record.rule.detail.delta)
        return self.record.screened[
            np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        ].tolist()

    @property
    def edges(self) -> pd.DataFrame:
        """The pairs with a non-zero `precision`, the strongest first."""
        return edge_table(self.record.rule.detail.graph.precision, self.screened)

    @property
    def ebic(self) -> float:
        """The extended BIC, on the standardised `screened` columns."""
        return self.record.rule.ebic

    def _facts(self) -> dict[str, Any]:
        return {
            "Means that differ": len(self.shifted),
            "Edges": self.record.rule.detail.graph.n_edges,
            "EBIC": f"{self.ebic:.2f}",
        }

    def plot_pattern(self, ax: Axes | None = None) -> Axes:
        """Draw the partial correlations of `precision`, with zeros left blank."""
        return precision_pattern(ax, self.record.rule.detail.graph.precision, self.screened)


class QuadroResults(ClassifierResults):
    """A fitted QUADRO or ROAD. It has everything of `ClassifierResults`."""

    _glance = (*HELD_OUT_MEASURES, "kurtosis", "threshold")

    @property
    def kurtosis(self) -> float:
        """The kurtosis parameter that was used."""
        return getattr(self.record.rule.detail, "kurtosis", math.nan)

    @property
    def threshold(self) -> float:
        """Where the rule cuts: 0 at the other class's mean score, 1 at the positive class's."""
        return getattr(self.record.rule.detail, "position", math.nan)

    @property
    def fitted_rayleigh_quotient(self) -> float:
        """The quotient under the estimated moments, which the fit has made optimistic."""
        return getattr(self.record.rule.detail, "quotient", 0.0)

    def _facts(self) -> dict[str, Any]:
        method: Any = self.record.search.method
        kurtosis = {"Kurtosis": f"{self.kurtosis:.3f}"} if method.by_spread else {}
        cut = {"Threshold, between means": f"{self.threshold:.3f}"}
        return super()._facts() | {"Moments": method.moments} | kurtosis | cut
