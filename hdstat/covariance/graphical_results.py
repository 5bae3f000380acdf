"""What a graphical lasso returns, for one penalty or for a path."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError, listing
from hdstat.core.results import FitRecord, LikelihoodCriteria, Results
from hdstat.core.summary import Summary
from hdstat.covariance import graphical_report as report
from hdstat.covariance.glasso_refit import refit
from hdstat.covariance.matrices import blank

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hdstat.covariance.glasso_solver import Solution
    from hdstat.covariance.graphical_lasso import GraphicalLasso, Settings


def partial_correlations(precision: np.ndarray) -> np.ndarray:
    """Return each pair's correlation given all other variables."""
    unit = 1 / np.sqrt(precision.diagonal())
    values = 0.0 - precision * np.outer(unit, unit)
    np.fill_diagonal(values, 1.0)
    return values


def edge_table(precision: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """List the pairs with a non-zero precision, from the strongest partial correlation down."""
    i, j = np.nonzero(np.triu(precision, 1))
    strength = -precision[i, j] / np.sqrt(precision[i, i] * precision[j, j])
    labels, order = np.array(names, dtype=object), np.argsort(-np.abs(strength), kind="stable")
    columns = {"first": labels[i], "second": labels[j], "partial_correlation": strength}
    return pd.DataFrame({name: values[order] for name, values in columns.items()})


def _plots() -> Any:
    from hdstat.covariance import graphical_plots

    return graphical_plots


class _GraphResults(Results):
    """Results of a model that may have been given a covariance and no rows."""

    @property
    def nobs(self) -> Any:
        """The number of rows used, or None for a covariance that came without it."""
        return self.model.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self.model.design.n_dropped if self.model.design else 0


class GraphicalLassoResults(_GraphResults, LikelihoodCriteria):
    """A fitted graphical lasso. Its matrices are in the data's units.

    Attributes
    ----------
    alpha : float
        The penalty.
    standardized : bool
        Whether `alpha` is on the scale of correlations.
    duality_gap : float
        An upper bound on how far `objective` lies above its minimum.
    tuning : DataFrame or None
        The criterion for each penalty that was tried.
    """

    def __init__(
        self,
        model: GraphicalLasso,
        record: FitRecord,
        solution: Solution,
        sd: np.ndarray,
        settings: Settings,
        gamma: float,
        tuning: pd.DataFrame | None,
    ) -> None:
        super().__init__(model, record)
        self._solution, self._sd, self._settings, self._gamma = solution, sd, settings, gamma
        self.alpha, self.standardized = solution.rho, settings.standardize
        self.duality_gap, self.tuning = solution.gap, tuning
        likelihood = () if model.nobs is None else ("llf", "aic", "bic", "ebic")
        self._glance = ("alpha", "n_edges", "duality_gap", *likelihood)

    def _frame(self, values: np.ndarray, power: int = 0) -> pd.DataFrame:
        own = blank(*values.shape)
        np.copyto(own, values)
        if power and self.standardized:
            own *= np.outer(self._sd**power, self._sd**power)
        labels = pd.Index(self.model.names)
        return pd.DataFrame(own, labels, labels, copy=False)

    @cached_property
    def precision(self) -> pd.DataFrame:
        """The sparse inverse covariance."""
        return self._frame(self._solution.precision, -1)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The inverse of `precision`, to the fit's tolerance; it certifies `duality_gap`."""
        return self._frame(self._solution.covariance, 1)

    @property
    def partial_correlation(self) -> pd.DataFrame:
        """Each pair's correlation given all other variables."""
        return self._frame(partial_correlations(self._solution.precision))

    @property
    def edges(self) -> pd.DataFrame:
        """The pairs with a non-zero precision, the strongest first."""
        return edge_table(self._solution.precision, self.model.names)

    @property
    def n_edges(self) -> int:
        """The number of `edges`."""
        return self._solution.n_edges

    @property
    def objective(self) -> float:
        """The value that was minimised, on the scale of the penalty."""
        sizes = np.abs(self._solution.precision)
        free = 0 if self._settings.penalize_diagonal else sizes.trace()
        return self._solution.loss() + self.alpha * float(sizes.sum() - free)

    def _log_likelihood(self, loss: float) -> float:
        if self.nobs is None:
            raise InputError("A likelihood needs the number of rows: pass nobs to from_covariance.")
        constant = len(self._sd) * math.log(2 * math.pi) + 2 * float(np.log(self._sd).sum())
        return -self.nobs / 2 * (loss + constant)

    @cached_property
    def llf(self) -> float:
        """The normal log-likelihood at the estimate."""
        return self._log_likelihood(self._solution.loss())

    @property
    def n_params(self) -> int:
        """The number of means, variances and edges."""
        return 2 * len(self._sd) + self.n_edges

    @property
    def _too_dense(self) -> bool:
        """With few rows the likelihood of a dense graph has no maximum, or a meaningless one."""
        n, p = self.nobs or math.inf, len(self._sd)
        return n <= p and self.n_edges > max(n * p / 8, p)

    def _refit(self, tol: float) -> tuple[np.ndarray, float] | None:
        return None if self._too_dense else refit(self._solution.S, self._solution.precision, tol)

    @cached_property
    def refit_precision(self) -> pd.DataFrame:
        """The precision of largest likelihood with the same zeros, which nothing has shrunk."""
        if (found := self._refit(1e-11 * len(self._sd))) is None:
            raise InputError(
                "The graph cannot be refitted without a penalty: it has too many edges for the "
                "rows, or columns that are almost copies. Raise alpha, or drop such columns."
            )
        return self._frame(found[0], -1)

    @cached_property
    def ebic(self) -> float:
        """Foygel and Drton's (2010) extended BIC of the graph, to 0.1, or 0.001 for each edge.

        It is BIC at `refit_precision`, plus ``4 gamma n_edges log p``, and is infinite if there
        is no such refit. The shrunk estimate's own likelihood would favour false edges, because a
        smaller penalty also shrinks the true ones less.
        """
        found = self._refit(max(0.1, self.n_edges / 1000) / self.nobs) if self.nobs else None
        llf = self._log_likelihood(math.inf if found is None else found[1])
        graphs = 4 * self._gamma * self.n_edges * math.log(len(self._sd))
        return -2 * llf + self.n_params * math.log(self.nobs) + graphs

    def tidy(self) -> pd.DataFrame:
        """Return a row for each edge, whose estimate is the partial correlation."""
        edges = self.edges.rename(columns={"partial_correlation": "estimate"})
        edges.insert(0, "term", edges["first"] + " -- " + edges["second"])
        return edges

    def summary(self) -> Summary:
        """Summarise the fit, with its strongest edges.

        Returns
        -------
        Summary
        """
        return report.summary(self)

    def plot_pattern(self, ax: Axes | None = None) -> Axes:
        """Draw the partial correlations, with zeros left blank."""
        return _plots().precision_pattern(ax, self._solution.precision, self.model.names)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the tuning criterion against the penalty."""
        if self.tuning is None:
            raise InputError("This fit was not tuned. Fit with alpha='ebic' or alpha='cv'.")
        return _plots().criterion(ax, self.tuning, self.alpha)

    def plot_degrees(self, ax: Axes | None = None) -> Axes:
        """Draw how many neighbours the variables have."""
        return _plots().degrees(ax, self._solution.precision)

    def plot_diagnostics(self) -> Figure:
        """Draw the pattern, the numbers of neighbours and, if there was any, the tuning."""
        from hdstat.core.plotting import panels

        tuning = [] if self.tuning is None else [self.plot_tuning]
        return panels([self.plot_pattern, self.plot_degrees, *tuning])

    def __repr__(self) -> str:
        return f"<GraphicalLassoResults: {self.n_edges:,} edges; see .summary()>"


class GraphicalLassoPathResults(_GraphResults, Sequence[GraphicalLassoResults]):
    """The fits at falling alphas, as a sequence of `GraphicalLassoResults`.

    Attributes
    ----------
    alphas : ndarray
    """

    def __init__(self, fits: list[GraphicalLassoResults]) -> None:
        failed = [fit.alpha for fit in fits if not fit.converged]
        message = f"Raise max_iter, or omit the alphas {listing(failed)}." if failed else ""
        sweeps = sum(fit.record.iterations for fit in fits)
        super().__init__(fits[0].model, FitRecord(not failed, sweeps, message=message))
        self._fits, self.alphas = fits, np.array([fit.alpha for fit in fits])

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, position: Any) -> Any:
        return self._fits[position]

    @cached_property
    def table(self) -> pd.DataFrame:
        """For each alpha the edges, the duality gap and, given the number of rows, EBIC."""
        names = ["n_edges", *["llf", "ebic"] * bool(self.nobs), "duality_gap", "converged"]
        columns = {name: [getattr(fit, name) for fit in self] for name in names}
        return pd.DataFrame(columns, pd.Index(self.alphas, name="alpha"))

    def tidy(self) -> pd.DataFrame:
        """Return a row for each edge at each alpha, whose estimate is the partial correlation."""
        return pd.concat([fit.tidy().assign(alpha=fit.alpha) for fit in self], ignore_index=True)

    def summary(self) -> Summary:
        """Summarise the path at a dozen of its alphas."""
        return report.path_summary(self)

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Draw the strongest partial correlations against alpha."""
        return _plots().path(ax, self.alphas, [fit._solution.precision for fit in self])

    def plot_diagnostics(self) -> Figure:
        """Draw the partial correlations and, given the number of rows, EBIC, against alpha."""
        from hdstat.core.plotting import panels

        if not self.nobs:
            return panels([self.plot_path])
        ebic = self.table[["ebic"]]
        best = ebic["ebic"].idxmin()
        return panels([self.plot_path, partial(_plots().criterion, tuning=ebic, chosen=best)])

    def __repr__(self) -> str:
        return f"<GraphicalLassoPathResults: {len(self):,} alphas; see .summary()>"
