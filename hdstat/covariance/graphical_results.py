"""What a graphical lasso returns, for one penalty or for a path."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError, listing
from hdstat.core.results import FitRecord, LikelihoodCriteria, Results
from hdstat.core.summary import Summary, SummaryTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hdstat.covariance.glasso_solver import Solution
    from hdstat.covariance.graphical_lasso import GraphicalLasso, Settings


def partial_correlations(precision: np.ndarray) -> np.ndarray:
    """Return each pair's correlation given all other variables."""
    unit = 1 / np.sqrt(precision.diagonal())
    partial = 0.0 - precision * np.outer(unit, unit)
    np.fill_diagonal(partial, 1.0)
    return partial


def edge_table(precision: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """List the pairs with a non-zero precision, from the strongest partial correlation down."""
    i, j = np.nonzero(np.triu(precision, 1))
    partial = -precision[i, j] / np.sqrt(precision[i, i] * precision[j, j])
    labels, order = np.array(names, dtype=object), np.argsort(-np.abs(partial), kind="stable")
    columns = {"first": labels[i], "second": labels[j], "partial_correlation": partial}
    return pd.DataFrame({name: values[order] for name, values in columns.items()})


class GraphicalLassoResults(Results, LikelihoodCriteria):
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

    @property
    def nobs(self) -> Any:
        """The number of rows used, or None for a covariance that came without it."""
        return self.model.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self.model.design.n_dropped if self.model.design else 0

    def _frame(self, values: np.ndarray, power: int = 0) -> pd.DataFrame:
        if power and self.standardized:
            values = values * np.outer(self._sd**power, self._sd**power)
        labels = pd.Index(self.model.names)
        return pd.DataFrame(values, labels, labels, copy=True)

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

    @cached_property
    def llf(self) -> float:
        """The normal log-likelihood at the estimate."""
        if self.nobs is None:
            raise InputError("A likelihood needs the number of rows: pass nobs to from_covariance.")
        constant = len(self._sd) * math.log(2 * math.pi) + 2 * float(np.log(self._sd).sum())
        return -self.nobs / 2 * (self._solution.loss() + constant)

    @property
    def n_params(self) -> int:
        """The number of means, variances and edges."""
        return 2 * len(self._sd) + self.n_edges

    @property
    def ebic(self) -> float:
        """Foygel and Drton's (2010) extended BIC, ``bic + 4 gamma n_edges log p``."""
        return self.bic + 4 * self._gamma * self.n_edges * math.log(len(self._sd))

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
        p, edges = len(self._sd), self.tidy()
        facts: dict[str, Any] = {
            "Variables": p,
            "Edges": f"{len(edges):,} of {p * (p - 1) // 2:,}",
            "Penalty (alpha)": self.alpha,
            "Penalty's scale": "correlation" if self.standardized else "covariance",
            "Diagonal": "penalised" if self._settings.penalize_diagonal else "free",
            "Duality gap, at most": self.duality_gap,
        }
        if self.tuning is not None:
            facts["Chosen by"] = "EBIC" if "ebic" in self.tuning else "cross-validation"
        if self.nobs is not None:
            facts |= {"Log-likelihood": f"{self.llf:.2f}", "EBIC": f"{self.ebic:.2f}"}
        shown = pd.DataFrame({"partial correlation": edges["estimate"].array}, edges["term"].array)
        tables = [SummaryTable("Strongest edges", shown, max_rows=15)] if len(edges) else []
        return self._summary("Graphical lasso", facts, tables, self._notes())

    def _notes(self) -> list[str]:
        notes = ["The penalty shrinks the partial correlations; they have no standard errors."]
        variances = self._solution.S.diagonal()
        if constant := [self.model.names[j] for j in np.flatnonzero(variances == 0)]:
            notes.append(f"Constant, with a precision set by the penalty: {listing(constant)}.")
        if self.tuning is not None and len(self.tuning) > 1 and self.alpha == self.tuning.index[-1]:
            notes.append("The smallest penalty tried was the best; alphas= can offer smaller ones.")
        return notes

    def plot_pattern(self, ax: Axes | None = None) -> Axes:
        """Draw the partial correlations, with zeros left blank."""
        from hdstat.covariance import graphical_plots

        return graphical_plots.precision_pattern(ax, self._solution.precision, self.model.names)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the tuning criterion against the penalty."""
        from hdstat.covariance import graphical_plots

        if self.tuning is None:
            raise InputError("This fit was not tuned. Fit with alpha='ebic' or alpha='cv'.")
        return graphical_plots.criterion(ax, self.tuning, self.alpha)

    def plot_degrees(self, ax: Axes | None = None) -> Axes:
        """Draw how many neighbours the variables have."""
        from hdstat.covariance import graphical_plots

        return graphical_plots.degrees(ax, self._solution.precision)

    def plot_diagnostics(self) -> Figure:
        """Draw the pattern, the numbers of neighbours and, if there was any, the tuning."""
        from hdstat.core.plotting import panels

        tuning = [] if self.tuning is None else [self.plot_tuning]
        return panels([self.plot_pattern, self.plot_degrees, *tuning])

    def __repr__(self) -> str:
        return f"<GraphicalLassoResults: {self.n_edges:,} edges; see .summary()>"


class GraphicalLassoPath(Sequence[GraphicalLassoResults]):
    """The fits for falling penalties, as a sequence of `GraphicalLassoResults`."""

    def __init__(self, fits: list[GraphicalLassoResults]) -> None:
        self._fits = fits

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, position: Any) -> Any:
        return self._fits[position]

    @property
    def alphas(self) -> np.ndarray:
        """The penalties."""
        return np.array([fit.alpha for fit in self])

    @cached_property
    def table(self) -> pd.DataFrame:
        """For each penalty the edges, the duality gap and, given the number of rows, EBIC."""
        names = ["n_edges", "duality_gap", "converged"] + ["llf", "ebic"] * bool(self[0].nobs)
        columns = {name: [getattr(fit, name) for fit in self] for name in names}
        return pd.DataFrame(columns, pd.Index(self.alphas, name="alpha"))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the strongest partial correlations against the penalty."""
        from hdstat.covariance import graphical_plots

        return graphical_plots.path(ax, self.alphas, [fit._solution.precision for fit in self])

    def __repr__(self) -> str:
        return f"<GraphicalLassoPath: {len(self):,} penalties; see .table>"
