"""What a graphical lasso returns, for one penalty or for a path."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count
from hdstat.core.errors import InputError
from hdstat.core.plotting import panels
from hdstat.core.results import LikelihoodCriteria, Results
from hdstat.core.summary import Summary
from hdstat.core.tuning import Curve, Tuning
from hdstat.covariance.glasso import plots, report
from hdstat.covariance.glasso.graph import edge_table, partial_correlations
from hdstat.covariance.glasso.record import GlassoRecord
from hdstat.covariance.glasso.refit import refit
from hdstat.covariance.glasso.search import GraphLikelihood, too_dense
from hdstat.covariance.glasso.stability import edge_shares
from hdstat.covariance.matrices import blank

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class _GraphResults(Results):
    """Results of a model that may have been given a covariance and no rows."""

    record: GlassoRecord

    @property
    def nobs(self) -> Any:
        """The number of rows used, or None for a covariance that came without it."""
        return self.record.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self.record.n_dropped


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

    Examples
    --------
    >>> import hdstat as hd
    >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=10, zeros=1).iloc[:, 1:]
    >>> result = hd.GraphicalLasso(chain).fit()
    >>> result.refitted, result.edges.columns.tolist()
    (True, ['first', 'second', 'partial_correlation'])
    """

    def __init__(self, model: Any, record: GlassoRecord) -> None:
        super().__init__(model, record)
        self._solution, self.standardized = record.solution, record.settings.standardize
        self.alpha, self.duality_gap = record.solution.rho, record.solution.gap
        likelihood = () if record.nobs is None else ("llf", "aic", "bic", "ebic")
        self._glance = ("alpha", "n_edges", "duality_gap", *likelihood)

    def _frame(self, values: np.ndarray, power: int = 0) -> pd.DataFrame:
        own = blank(*values.shape)
        np.copyto(own, values)
        if power and self.standardized:
            own *= np.outer(self.record.sd**power, self.record.sd**power)
        labels = pd.Index(self.record.names)
        return pd.DataFrame(own, labels, labels, copy=False)

    @cached_property
    def tuning(self) -> pd.DataFrame | None:
        """The criterion, `score`, for each penalty that was tried, if the fit was tuned."""
        return report.tuning_table(self.record)

    @cached_property
    def precision(self) -> pd.DataFrame:
        """The sparse inverse covariance."""
        return self._frame(self._solution.precision, -1)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The inverse of `precision`, to the fit's tolerance; it certifies `duality_gap`."""
        return self._frame(self._solution.covariance, 1)

    @cached_property
    def _refit(self) -> np.ndarray | None:
        S, sparse = self._solution.S, self._solution.precision
        found = None if too_dense(self._solution, self.nobs) else refit(S, sparse, 1e-11 * len(S))
        return None if found is None else found[0]

    @property
    def refitted(self) -> bool:
        """Whether `edges` and `partial_correlation` are those of `refit_precision`.

        They are if the penalty was tuned and the graph has such a refit. Otherwise they are those
        of `precision`, which the penalty has shrunk.
        """
        return self.record.tuning is not None and self._refit is not None

    @property
    def _reported(self) -> np.ndarray:
        unshrunk = self._refit if self.refitted else None
        return self._solution.precision if unshrunk is None else unshrunk

    @property
    def partial_correlation(self) -> pd.DataFrame:
        """Each pair's correlation given all other variables; see `refitted`."""
        return self._frame(partial_correlations(self._reported))

    @property
    def edges(self) -> pd.DataFrame:
        """The pairs with a non-zero precision, the strongest `partial_correlation` first."""
        return edge_table(self._reported, self.record.names, self._solution.precision)

    def edge_stability(
        self, n_subsamples: int = 100, seed: int = 0, n_jobs: int = 1
    ) -> pd.DataFrame:
        """Refit random halves of the rows at this `alpha`, and count how often each edge is found.

        The rows of one of the model's `groups` stay together (Meinshausen and Buhlmann 2010).

        Parameters
        ----------
        n_subsamples, seed, n_jobs : int

        Returns
        -------
        DataFrame
            The `edges` with their `stability`, the share of halves that have them, the most stable
            first. Other pairs that at least half of them have are listed too, not `in_graph`.

        Examples
        --------
        >>> import hdstat as hd
        >>> chain = hd.datasets.simulate_classes("ar1", n=200, p=10, zeros=1).iloc[:, 1:]
        >>> hd.GraphicalLasso(chain).fit().edge_stability(20)["stability"].head(3).tolist()
        [1.0, 1.0, 1.0]
        """
        record, count = self.record, check_count("n_subsamples", n_subsamples, 2)
        if record.X is None:
            raise InputError("Subsampling needs the rows. Build the model from them.")
        shares = edge_shares(
            record.X, record.groups, self.alpha, record.settings, count, seed, n_jobs
        )
        graph = self._solution.precision != 0
        listed = graph | (shares >= 0.5)
        table = edge_table(self._reported, record.names, listed, stability=shares, in_graph=graph)
        return table.sort_values("stability", ascending=False, kind="stable", ignore_index=True)

    @property
    def n_edges(self) -> int:
        """The number of `edges`."""
        return self._solution.n_edges

    @property
    def objective(self) -> float:
        """The value that was minimised, on the scale of the penalty."""
        sizes = np.abs(self._solution.precision)
        free = 0 if self.record.settings.penalize_diagonal else sizes.trace()
        return self._solution.loss() + self.alpha * float(sizes.sum() - free)

    @property
    def _likelihood(self) -> GraphLikelihood:
        if self.nobs is None:
            raise InputError("A likelihood needs the number of rows: pass nobs to from_covariance.")
        return GraphLikelihood(self.nobs, self.record.sd)

    @cached_property
    def llf(self) -> float:
        """The normal log-likelihood at the estimate."""
        return self._likelihood.llf(self._solution.loss())

    @property
    def n_params(self) -> int:
        """The number of means, variances and edges."""
        return 2 * len(self.record.sd) + self.n_edges

    @cached_property
    def refit_precision(self) -> pd.DataFrame:
        """The precision of largest likelihood with the same zeros, which nothing has shrunk."""
        if self._refit is None:
            raise InputError(
                "The graph cannot be refitted without a penalty: it has too many edges for the "
                "rows, or columns that are almost copies. Raise alpha, or drop such columns."
            )
        return self._frame(self._refit, -1)

    @cached_property
    def ebic(self) -> float:
        """Foygel and Drton's (2010) extended BIC of the graph, to 0.1, or 0.001 for each edge.

        It is BIC at `refit_precision`, plus ``4 gamma n_edges log p``, and is infinite if there
        is no such refit. The shrunk estimate's own likelihood would favour false edges, because a
        smaller penalty also shrinks the true ones less.
        """
        return self._likelihood.ebic(self._solution, self.record.settings.gamma)

    def tidy(self) -> pd.DataFrame:
        """Return a row for each edge, whose estimate is the partial correlation.

        Examples
        --------
        >>> import hdstat as hd
        >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=5, zeros=1).iloc[:, 1:]
        >>> hd.GraphicalLasso(chain).fit().tidy().head(2).round(2)
               term first second  estimate
        0  x1 -- x2    x1     x2     -0.52
        1  x3 -- x4    x3     x4     -0.47
        """
        edges = self.edges.rename(columns={"partial_correlation": "estimate"})
        edges.insert(0, "term", edges["first"] + " -- " + edges["second"])
        return edges

    def summary(self) -> Summary:
        """Summarise the fit, with its strongest edges.

        Returns
        -------
        Summary
        """
        llf = None if self.nobs is None else self.llf
        facts, tables = report.facts(self.record, llf), report.tables(self.tidy())
        notes = report.notes(self.record, self.refitted)
        return self._summary("Graphical lasso", facts, tables, notes)

    def plot_pattern(self, ax: Axes | None = None) -> Axes:
        """Draw the partial correlations, with zeros left blank."""
        return plots.precision_pattern(ax, self._reported, self.record.names)

    def plot_network(
        self,
        ax: Axes | None = None,
        *,
        edges: pd.DataFrame | None = None,
        max_edges: int = 600,
        n_labels: int = 30,
    ) -> Axes:
        """Draw the graph as a network, without the variables that have no edge.

        Parameters
        ----------
        ax : Axes, optional
        edges : DataFrame, optional
            The rows of `edges` or of `edge_stability` to draw. By default all of `edges`.
        max_edges : int
            Of more edges than this, only the strongest are drawn.
        n_labels : int
            The most names to write. Those with most neighbours come first, and none overlap.

        Returns
        -------
        Axes
        """
        table, needed = (
            self.edges if edges is None else edges,
            {"first", "second", "partial_correlation"},
        )
        if not (isinstance(table, pd.DataFrame) and needed <= {*table.columns}):
            raise InputError("edges must be some rows of the table edges, or of edge_stability().")
        limits = check_count("max_edges", max_edges), check_count("n_labels", n_labels, 0)
        return plots.network(ax, table, len(self.record.names), *limits)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the tuning criterion against the penalty."""
        if self.record.tuning is None:
            raise InputError("This fit was not tuned. Fit with alpha='ebic' or alpha='cv'.")
        return self.record.tuning.plot(ax)

    def plot_degrees(self, ax: Axes | None = None) -> Axes:
        """Draw how many neighbours the variables have."""
        return plots.degrees(ax, self._solution.precision)

    def plot_diagnostics(self) -> Figure:
        """Draw the network, the pattern, the numbers of neighbours and any tuning."""
        tuning = [self.plot_tuning] if self.record.tuning else []
        return panels([self.plot_network, self.plot_pattern, self.plot_degrees, *tuning])

    def __repr__(self) -> str:
        return f"<GraphicalLassoResults: {self.n_edges:,} edges; see .summary()>"


class GraphicalLassoPathResults(_GraphResults, Sequence[GraphicalLassoResults]):
    """The fits at falling alphas, as a sequence of `GraphicalLassoResults`.

    Attributes
    ----------
    alphas : ndarray

    Examples
    --------
    >>> import hdstat as hd
    >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=10, zeros=1).iloc[:, 1:]
    >>> path = hd.GraphicalLasso(chain).fit_path([1.0, 0.3], standardize=True)
    >>> path[0].n_edges, path[1].n_edges >= 9
    (0, True)
    """

    def __init__(self, model: Any, record: GlassoRecord) -> None:
        super().__init__(model, record)
        self.alphas = np.array([found.rho for found in record.solutions])
        self._fits = [GraphicalLassoResults(model, step) for step in record.steps()]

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
        """Return a row for each edge at each alpha, whose estimate is the partial correlation.

        Examples
        --------
        >>> import hdstat as hd
        >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=5, zeros=1).iloc[:, 1:]
        >>> path = hd.GraphicalLasso(chain).fit_path([0.4, 0.2], standardize=True)
        >>> path.tidy().groupby("alpha").head(1).round(2)
               term first second  estimate  alpha
        0  x1 -- x2    x1     x2     -0.13    0.4
        4  x1 -- x2    x1     x2     -0.31    0.2
        """
        return pd.concat([fit.tidy().assign(alpha=fit.alpha) for fit in self], ignore_index=True)

    def summary(self) -> Summary:
        """Summarise the path at a dozen of its alphas."""
        facts = report.setting(self.record) | {"Alphas": len(self)}
        return self._summary("Graphical lasso", facts, [report.path_table(self.table)])

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Draw the strongest partial correlations against alpha."""
        return plots.path(ax, self.alphas, [found.precision for found in self.record.solutions])

    def plot_diagnostics(self) -> Figure:
        """Draw the partial correlations and, given the number of rows, EBIC, against alpha."""
        if not self.nobs:
            return panels([self.plot_path])
        ebic = Curve(self.table["ebic"].to_numpy())
        return panels(
            [self.plot_path, Tuning({"alpha": self.alphas}, ebic, ebic.best(), "EBIC").plot]
        )

    def __repr__(self) -> str:
        return f"<GraphicalLassoPathResults: {len(self):,} alphas; see .summary()>"
