"""The graphical lasso as a model: input, penalties and tuning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from hdstat.core.checks import check_choice, check_count, check_memory, check_number
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.progress import progress
from hdstat.core.tuning import choose_folds, geometric_grid, read_grid, row_labels
from hdstat.covariance.glasso.record import GlassoRecord
from hdstat.covariance.glasso.results import GraphicalLassoPathResults, GraphicalLassoResults
from hdstat.covariance.glasso.search import GlassoSettings, GraphLikelihood, search_cv, search_ebic
from hdstat.covariance.glasso.solver import GlassoSolution, largest_penalty, log_determinant
from hdstat.covariance.matrices import check_size, read_data, read_symmetric, sample_covariance

_SQUARES = 14  # p x p matrices alive at once


class GraphicalLasso:
    r"""A sparse precision matrix, whose zeros are conditional independences.

    .. math:: \min_C \; -\log\det C + \mathrm{tr}(SC) + \alpha \sum_{i,j} |C_{ij}|

    S is the covariance about the column means, with divisor n (Friedman, Hastie and Tibshirani
    2008). `alpha` is the ``rho`` of R's glasso.

    Parameters
    ----------
    X : matrix or DataFrame
        One row for each observation. Rows with a missing value are dropped.
    groups : str or vector, optional
        Rows that cross-validation and subsampling must keep together. A named column is not a
        variable.

    Attributes
    ----------
    names : list of str
    nobs : int or None
    design : Design or None
        None if the model was built by `from_covariance`.

    Examples
    --------
    >>> import hdstat as hd
    >>> genes = hd.datasets.load("Golub").iloc[:, 1:21]
    >>> result = hd.GraphicalLasso(genes).fit(alpha=0.5)
    >>> result.precision.shape, result.duality_gap < 1e-10
    ((20, 20), True)
    """

    design: Design | None
    nobs: int | None

    def __init__(self, X: Any, *, groups: Any = None) -> None:
        self._setup(read_data(X, _SQUARES, groups))

    def _setup(self, design: Design, first: int = 0) -> None:
        self.design, self.nobs = design, len(design.X)
        self._X, self.names = design.X[:, first:], design.names[first:]
        self._S = sample_covariance(self._X)

    @classmethod
    def from_formula(cls, formula: Any, data: Any, *, groups: Any = None) -> GraphicalLasso:
        """Build the model from a formula without a response, such as ``"~ . - id"``.

        Parameters
        ----------
        formula : str or formulaic.Formula
        data : DataFrame
        groups : str or vector, optional
            As in the constructor; ``.`` leaves a named column out.

        Returns
        -------
        GraphicalLasso

        Examples
        --------
        >>> import hdstat as hd
        >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=5, zeros=1).iloc[:, 1:]
        >>> hd.GraphicalLasso.from_formula("~ . - x5", chain).names
        ['x1', 'x2', 'x3', 'x4']
        """
        design = formula_design(formula, data, caller_namespace(), response="none", groups=groups)
        first = int(design.names[:1] == ["Intercept"])
        if len(design.names) == first:
            raise InputError("The formula names no column. Write one such as '~ a + b' or '~ .'.")
        model = super().__new__(cls)
        model._setup(check_size(design, _SQUARES), first)
        return model

    @classmethod
    def from_covariance(cls, covariance: Any, nobs: int | None = None) -> GraphicalLasso:
        """Build the model from a covariance or correlation matrix.

        Parameters
        ----------
        covariance : square matrix or DataFrame
            It must be positive semidefinite; `nearest_psd` repairs one that is not.
        nobs : int, optional
            The number of rows behind it, which EBIC needs.

        Returns
        -------
        GraphicalLasso

        Examples
        --------
        >>> import hdstat as hd
        >>> S = [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]
        >>> hd.GraphicalLasso.from_covariance(S).fit(alpha=0.2).precision.round(2)
              x1    x2    x3
        x1  0.89 -0.22  0.00
        x2 -0.22  0.94 -0.22
        x3  0.00 -0.22  0.89
        """
        model = super().__new__(cls)
        model.design, model.nobs = None, None if nobs is None else check_count("nobs", nobs, 2)
        model._S, model.names = read_symmetric(covariance, "covariance")
        S = model._S
        check_memory(_SQUARES * S.size, f"A graph of {len(S):,} variables", "Keep fewer columns.")
        allowance = np.where(S.diagonal() > 0, 1e-6 * S.diagonal(), 1e-300)
        if not math.isfinite(log_determinant(S + np.diag(allowance))):
            lowest = linalg.eigvalsh(S, subset_by_index=(0, 0))[0]
            raise InputError(
                f"covariance is not positive semidefinite: it has an eigenvalue of {lowest:.3g}. "
                "Repair it with hd.covariance.nearest_psd."
            )
        return model

    def fit(
        self,
        alpha: float | str = "ebic",
        penalize_diagonal: bool = True,
        *,
        standardize: bool | None = None,
        alphas: Any = None,
        gamma: float = 0.5,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
        tol: float = 1e-12,
        max_iter: int = 1000,
    ) -> GraphicalLassoResults:
        """Estimate the precision matrix.

        Parameters
        ----------
        alpha : float, "ebic" or "cv"
            The penalty, or how to choose it. EBIC aims at the graph, and cross-validated
            likelihood at prediction, with many more edges.
        penalize_diagonal : bool
            True as in R; scikit-learn leaves the diagonal free.
        standardize : bool, optional
            Whether to penalise on the scale of correlations, so that units do not matter. By
            default, penalties that you give apply to the covariance as it stands, as in R, and
            the automatic grid is standardised. Results are always in the data's units.
        alphas : sequence of float, optional
            The penalties to choose from.
        gamma : float
            EBIC's weight on the number of possible graphs; 0 gives BIC.
        n_folds, seed, n_jobs : int
            For ``alpha="cv"``.
        groups, folds : vector, optional
            For ``alpha="cv"``: rows that must stay in one fold, or each row's fold outright.
        tol : float
            The fit ends when the duality gap is proved to be at most `tol` times p.
        max_iter : int
            The most sweeps over the columns.

        Returns
        -------
        GraphicalLassoResults

        Examples
        --------
        >>> import hdstat as hd
        >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=5, zeros=1).iloc[:, 1:]
        >>> result = hd.GraphicalLasso(chain).fit()
        >>> round(result.alpha, 2), result.n_edges
        (0.45, 4)
        """
        tuned = isinstance(alpha, str)
        if not tuned and alphas is not None:
            raise InputError("Give one alpha, or alphas with alpha='ebic' or alpha='cv'.")
        automatic = tuned and alphas is None
        scale = automatic if standardize is None else standardize
        settings = GlassoSettings(penalize_diagonal, scale, tol, max_iter, gamma)
        S, sd = settings.scaled(self._S)
        grid = self._grid(S, alphas if tuned else check_number("alpha", alpha, 0), settings)
        edges: list[int] = []
        tuning, failure = None, ""
        if tuned and check_choice("alpha", alpha, ("ebic", "cv")) == "cv":
            if self.design is None:
                raise InputError(
                    "Cross-validation needs the rows. Use alpha='ebic' with a covariance."
                )
            folds = choose_folds(self.design, n_folds, seed, groups=groups, folds=folds)
            tuning = search_cv(self._X, folds, grid, settings, n_jobs)
        elif groups is not None or folds is not None:
            raise InputError("groups and folds serve cross-validation. Give alpha='cv' with them.")
        elif tuned:
            if self.nobs is None:
                raise InputError("EBIC needs the number of rows: pass nobs to from_covariance.")
            likelihood = GraphLikelihood(self.nobs, sd)
            tuning, edges, failure = search_ebic(S, likelihood, grid, settings, automatic)
        found = next(settings.walk(S, [grid[tuning.chosen if tuning else 0]]))
        record = self._record([found], sd, settings, failure or found.failure, groups)
        record.warn()
        return GraphicalLassoResults(self, replace(record, tuning=tuning, edge_counts=edges))

    def fit_path(
        self,
        alphas: Any = None,
        penalize_diagonal: bool = True,
        *,
        standardize: bool | None = None,
        gamma: float = 0.5,
        tol: float = 1e-12,
        max_iter: int = 1000,
    ) -> GraphicalLassoPathResults:
        """Fit each of many penalties, from the largest down.

        Parameters
        ----------
        alphas : sequence of float, optional
            By default a geometric grid, from the penalty that leaves no edge.
        penalize_diagonal, standardize, gamma, tol, max_iter
            As in `fit`.

        Returns
        -------
        GraphicalLassoPathResults

        Examples
        --------
        >>> import hdstat as hd
        >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=5, zeros=1).iloc[:, 1:]
        >>> path = hd.GraphicalLasso(chain).fit_path([1.0, 0.5, 0.1], standardize=True)
        >>> [fit.n_edges for fit in path]
        [0, 4, 7]
        """
        scale = alphas is None if standardize is None else standardize
        settings = GlassoSettings(penalize_diagonal, scale, tol, max_iter, gamma)
        S, sd = settings.scaled(self._S)
        grid = self._grid(S, alphas, settings)
        check_memory(2 * len(grid) * S.size, f"A path of {len(grid):,} fits", "Give fewer alphas.")
        solutions = list(progress(settings.walk(S, grid), "Path", len(grid)))
        failed = [found.rho for found in solutions if not found.converged]
        failure = f"Raise max_iter, or omit the alphas {listing(failed)}." if failed else ""
        record = self._record(solutions, sd, settings, failure)
        record.warn()
        return GraphicalLassoPathResults(self, record)

    def _grid(self, S: np.ndarray, alphas: Any, settings: GlassoSettings) -> list[float]:
        """Return checked penalties in falling order."""
        if not settings.penalize_diagonal and not S.diagonal().all():
            constant = [self.names[j] for j in np.flatnonzero(S.diagonal() == 0)]
            raise InputError(
                f"Constant columns have infinite precision: {listing(constant)}. Drop them, or "
                "use penalize_diagonal=True."
            )
        if alphas is None:
            # The more rows, the smaller the penalty that may be best.
            lowest = min(0.1, 0.2 * math.sqrt(len(S)) / math.sqrt(self.nobs or len(S)))
            count = round(8 * math.log(1 / lowest))
            return geometric_grid(largest_penalty(S) or 1.0, lowest, count).tolist()
        grid = read_grid(alphas).tolist()
        if grid[-1] == 0 and log_determinant(S - np.diag(1e-10 * S.diagonal())) == -math.inf:
            raise InputError("The covariance is singular, so alpha must be above 0.")
        return grid

    def _record(
        self,
        found: Sequence[GlassoSolution],
        sd: np.ndarray,
        settings: GlassoSettings,
        failure: str,
        groups: Any = None,
    ) -> GlassoRecord:
        return GlassoRecord(
            converged=not failure,
            iterations=sum(solution.sweeps for solution in found),
            message=failure,
            names=self.names,
            nobs=self.nobs,
            n_dropped=self.design.n_dropped if self.design else 0,
            settings=settings,
            sd=sd,
            solutions=found,
            X=self._X if self.design else None,
            groups=row_labels(self.design, groups, "groups") if self.design else None,
        )

    def __repr__(self) -> str:
        return f"<GraphicalLasso: {len(self.names):,} variables>"
