"""The graphical lasso as a model: input, penalties and tuning."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from hdstat.core.checks import check_choice, check_count, check_flag, check_memory, check_number
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.progress import progress
from hdstat.core.resampling import run_tasks
from hdstat.core.results import FitRecord
from hdstat.core.tuning import assign_folds, content_order
from hdstat.covariance.glasso_solver import Solution, largest_penalty, log_determinant, solve
from hdstat.covariance.graphical_results import GraphicalLassoPathResults, GraphicalLassoResults
from hdstat.covariance.matrices import check_size, read_data, read_symmetric, sample_covariance

_SQUARES = 14  # p x p matrices alive at once
_NO_REFIT = (
    "EBIC's search ended early, at alpha={:.3g}, because some columns are almost copies of others. "
    "Drop those, or use alpha='cv'."
)


@dataclass(frozen=True)
class Settings:
    """What stays the same along a path."""

    penalize_diagonal: bool
    standardize: bool
    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        check_flag("penalize_diagonal", self.penalize_diagonal)
        check_flag("standardize", self.standardize)
        check_number("tol", self.tol, 0, 1, strict=True)
        check_count("max_iter", self.max_iter)

    def scaled(self, S: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix that is penalised, and the columns' units in it."""
        if not self.standardize:
            return S, np.ones(len(S))
        sd = np.sqrt(np.where(S.diagonal() > 0, S.diagonal(), 1))
        return S / np.outer(sd, sd), sd

    def walk(self, S: np.ndarray, alphas: Iterable[float]) -> Iterator[Solution]:
        """Solve for falling penalties, each from the solution before."""
        found = None
        for alpha in alphas:
            found = solve(S, alpha, self.penalize_diagonal, found, self.tol, self.max_iter)
            yield found

    def rough(self) -> Settings:
        """Loosen the tolerance to what a comparison of penalties needs."""
        return replace(self, tol=max(self.tol, 1e-9))


class GraphicalLasso:
    r"""A sparse precision matrix, whose zeros are conditional independences.

    .. math:: \min_C \; -\log\det C + \mathrm{tr}(SC) + \alpha \sum_{i,j} |C_{ij}|

    S is the covariance about the column means, with divisor n (Friedman, Hastie and Tibshirani
    2008). `alpha` is the ``rho`` of R's glasso.

    Parameters
    ----------
    X : matrix or DataFrame
        One row for each observation. Rows with a missing value are dropped.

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

    def __init__(self, X: Any) -> None:
        self._setup(read_data(X, _SQUARES))

    def _setup(self, design: Design, first: int = 0) -> None:
        self.design, self.nobs = design, len(design.X)
        self._X, self.names = design.X[:, first:], design.names[first:]
        self._S = sample_covariance(self._X)

    @classmethod
    def from_formula(cls, formula: Any, data: Any) -> GraphicalLasso:
        """Build the model from a formula without a response, such as ``"~ . - id"``.

        Parameters
        ----------
        formula : str or formulaic.Formula
        data : DataFrame

        Returns
        -------
        GraphicalLasso
        """
        design = formula_design(formula, data, caller_namespace(), response="none")
        first = int(design.names[:1] == ["Intercept"])
        if len(design.names) == first:
            raise InputError("The formula names no column. Write one such as '~ a + b' or '~ .'.")
        model = object.__new__(cls)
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
        """
        model = object.__new__(cls)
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
        tol : float
            The fit ends when the duality gap is proved to be at most `tol` times p.
        max_iter : int
            The most sweeps over the columns.

        Returns
        -------
        GraphicalLassoResults
        """
        tuned = isinstance(alpha, str)
        if not tuned and alphas is not None:
            raise InputError("Give one alpha, or alphas with alpha='ebic' or alpha='cv'.")
        gamma = check_number("gamma", gamma, 0)
        automatic = tuned and alphas is None
        scale = automatic if standardize is None else standardize
        settings = Settings(penalize_diagonal, scale, tol, max_iter)
        S, sd = settings.scaled(self._S)
        grid = self._grid(S, alphas if tuned else check_number("alpha", alpha, 0), settings)
        tuning, failure = None, ""
        if tuned:
            if check_choice("alpha", alpha, ("ebic", "cv")) == "ebic":
                tuning, failure = self._search_ebic(S, sd, grid, settings, gamma, automatic)
            else:
                tuning = self._search_cv(grid, settings, n_folds, seed, n_jobs)
            grid = [float(tuning.iloc[:, 0].idxmin())]
        result = self._results(next(settings.walk(S, grid)), sd, settings, gamma, tuning)
        if failure:
            result.record = replace(result.record, converged=False, message=failure)
        result.record.warn()
        return result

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
        """
        scale = alphas is None if standardize is None else standardize
        settings = Settings(penalize_diagonal, scale, tol, max_iter)
        S, sd = settings.scaled(self._S)
        grid, gamma = self._grid(S, alphas, settings), check_number("gamma", gamma, 0)
        check_memory(2 * len(grid) * S.size, f"A path of {len(grid):,} fits", "Give fewer alphas.")
        solutions = progress(settings.walk(S, grid), "Path", len(grid))
        fits = [self._results(found, sd, settings, gamma, None) for found in solutions]
        path = GraphicalLassoPathResults(fits)
        path.record.warn()
        return path

    def _grid(self, S: np.ndarray, alphas: Any, settings: Settings) -> list[float]:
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
            return ((largest_penalty(S) or 1.0) * np.geomspace(1, lowest, count)).tolist()
        values = np.ravel(np.array(alphas, dtype=object)).tolist()
        grid = sorted({check_number("Each of alphas", value, 0) for value in values}, reverse=True)
        if not grid:
            raise InputError("alphas is empty. Give at least one penalty.")
        if grid[-1] == 0 and log_determinant(S - np.diag(1e-10 * S.diagonal())) == -math.inf:
            raise InputError("The covariance is singular, so alpha must be above 0.")
        return grid

    def _search_ebic(
        self,
        S: np.ndarray,
        sd: np.ndarray,
        grid: list[float],
        settings: Settings,
        gamma: float,
        automatic: bool,
    ) -> tuple[pd.DataFrame, str]:
        """Return the criterion along the grid, and the reason if the search failed midway."""
        if self.nobs is None:
            raise InputError("EBIC needs the number of rows: pass nobs to from_covariance.")
        ebic: list[float] = []
        edges, failure = [], ""
        # To recover from such a loss, a graph must explain an eighth more of every variance.
        hopeless = len(S) * self.nobs / 8
        for found in progress(settings.rough().walk(S, grid), "EBIC", len(grid)):
            fit = self._results(found, sd, settings, gamma, None)
            lost = bool(ebic) and ebic[-1] - min(ebic) > hopeless
            ebic.append(fit.ebic)
            edges.append(fit.n_edges)
            if fit.ebic == math.inf:  # denser graphs would fare no better
                failure = "" if fit._too_dense or lost else _NO_REFIT.format(fit.alpha)
                break
            if automatic and lost and ebic[-1] > ebic[-2]:
                break
        if min(ebic) == math.inf:
            raise InputError("Each of alphas leaves too many edges for EBIC. Add larger ones.")
        index = pd.Index(grid[: len(ebic)], name="alpha")
        return pd.DataFrame({"ebic": ebic, "edges": edges}, index), failure

    def _search_cv(
        self, grid: list[float], settings: Settings, n_folds: int, seed: int, n_jobs: int
    ) -> pd.DataFrame:
        if self.design is None:
            raise InputError("Cross-validation needs the rows. Use alpha='ebic' with a covariance.")
        X = self._X
        if len(X) < 4 or grid[-1] == 0:
            raise InputError("Cross-validation needs 4 or more rows, and alphas above 0.")
        folds = assign_folds(content_order(np.zeros(len(X)), X), n_folds, seed)
        task = partial(_held_out_losses, X, grid, settings.rough())
        held = [folds == fold for fold in range(n_folds)]
        losses = np.array(run_tasks(task, held, n_jobs=n_jobs, label="Cross-validating"))
        se = losses.std(axis=0, ddof=1) / math.sqrt(n_folds)
        columns = {"cv_loss": np.bincount(folds) @ losses / len(X), "se": se}
        return pd.DataFrame(columns, pd.Index(grid, name="alpha"))

    def _results(
        self,
        found: Solution,
        sd: np.ndarray,
        settings: Settings,
        gamma: float,
        tuning: pd.DataFrame | None,
    ) -> GraphicalLassoResults:
        message = (
            f"The duality gap is {found.gap:.2g} after {found.sweeps:,} sweeps. Raise max_iter, "
            "alpha or tol, or use standardize=True if the columns' units differ."
        )
        record = FitRecord(found.converged, found.sweeps, message=message * (not found.converged))
        return GraphicalLassoResults(self, record, found, sd, settings, gamma, tuning)

    def __repr__(self) -> str:
        return f"<GraphicalLasso: {len(self.names):,} variables>"


def _held_out_losses(
    X: np.ndarray, grid: list[float], settings: Settings, held: np.ndarray
) -> list[float]:
    """Return minus twice the mean log-likelihood of the `held` rows, up to a constant."""
    # A column that varies only in the held rows has no scale here, so all rows give the units.
    sd = settings.scaled(sample_covariance(X))[1]
    train, test = X[~held] / sd, (X[held] - X[~held].mean(axis=0)) / sd
    S, scatter = sample_covariance(train), test.T @ test / len(test)
    np.fill_diagonal(S, np.where(S.diagonal() > 0, S.diagonal(), scatter.diagonal()))
    return [found.loss(scatter) for found in settings.walk(S, grid)]
