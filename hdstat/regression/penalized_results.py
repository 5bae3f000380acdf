"""The results of a penalised fit: at one alpha, along a path, and refitted without the penalty."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_memory
from hdstat.core.errors import InputError, warn
from hdstat.core.results import FitRecord, Results, WaldResults
from hdstat.core.summary import Summary
from hdstat.regression import refit, report
from hdstat.regression.results import SparseResults, model_criteria, null_deviance, response_scale
from hdstat.regression.tuning import Curve
from hdstat.solvers.path import Path

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hdstat.regression.model import PenalizedGLM


@dataclass(frozen=True)
class Tuning:
    """How alpha was chosen."""

    method: str
    rule: str
    n_folds: int
    curve: Curve


def _record(alphas: np.ndarray, converged: np.ndarray, sweeps: int) -> FitRecord:
    if converged.all():
        return FitRecord(True, sweeps)
    failed = alphas[~converged]
    shown = ", ".join(f"{alpha:.4g}" for alpha in failed[:6])
    more = f" and {len(failed) - 6} more, down to {failed[-1]:.4g}" if len(failed) > 6 else ""
    message = f"It ran out of sweeps at alpha = {shown}{more}. Raise max_iter."
    return FitRecord(False, sweeps, message=message)


class PathResults(Results):
    """Penalised fits at falling alphas.

    Attributes
    ----------
    alphas : ndarray
    alpha_max : float
        The least alpha that selects no penalized column.
    saturated : bool
        Whether a logistic path ended early because the classes became separated.
    """

    model: PenalizedGLM

    def __init__(self, model: PenalizedGLM, path: Path) -> None:
        super().__init__(model, _record(path.alphas, path.converged, int(path.sweeps.sum())))
        self._path, self.alphas = path, path.alphas
        self.alpha_max, self.saturated = path.alpha_max, path.saturated

    def _warn_if_cut(self) -> None:
        if self.saturated:
            warn(report.saturation_note(self))

    def _coefficients(self, rows: slice) -> np.ndarray:
        path, intercept = self._path, self.model._roles.intercept
        full = np.zeros((len(path.alphas[rows]), path.n_columns))
        full[:, path.columns] = path.coef[rows]
        if intercept is not None:
            full[:, intercept] = path.intercepts[rows] / self.model.exog[0, intercept]
        return full

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.alphas, name="alpha")

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a row for each alpha."""
        size = len(self.alphas) * self._path.n_columns
        check_memory(size, "The table of coefficients", "Use fewer alphas.")
        values = self._coefficients(slice(None))
        return pd.DataFrame(values, self._index, self.model._labels, copy=False)

    @cached_property
    def _sizes(self) -> np.ndarray:
        forced = self.model._roles.forced
        free = ~np.isin(self._path.columns, forced)
        return np.count_nonzero(self._path.coef[:, free], axis=1) + len(forced)

    @property
    def table(self) -> pd.DataFrame:
        """For each alpha: the number of selected columns, R², the criteria, and convergence."""
        null = null_deviance(self.model)
        # The solver's loss is a difference from the null's, good to about this share of it.
        deviance = np.maximum(2 * self._path.loss, 1e-12 * null)
        values = {"n_selected": self._sizes, "rsquared": (1 - deviance / null).round(14) + 0.0}
        values |= model_criteria(self.model, deviance, self._sizes + self.model._roles.centred)
        return pd.DataFrame(values | {"converged": self._path.converged}, self._index)

    def _criterion_curve(self, name: str) -> Curve:
        score = self.table[f"{name}_per_obs"].to_numpy()
        # As a fit nears interpolation log RSS falls without bound, and any criterion follows it.
        crowded = (self._sizes > self.nobs / 2) & (len(self.model._roles.usable) > 0.9 * self.nobs)
        reach = max(1, int(crowded.argmax())) if crowded.any() else len(score)
        return Curve(score[:reach], None, self._path.converged[:reach])

    def predict(self, new: Any = None, which: str = "mean") -> pd.DataFrame:
        """Predict as `PenalizedResults.predict` does, with a column for each alpha."""
        design = self.model.design
        rows = None if new is None else design.encode(new)
        eta = self._path.linear_predictor(design.X if rows is None else rows.X)
        values = response_scale(self.model, eta, which)
        if rows is None:
            return pd.DataFrame(values, design.index, self._index)
        return pd.DataFrame(rows.spread(values), rows.table.index, self._index)

    def tidy(self) -> pd.DataFrame:
        """Return the nonzero coefficients, in the columns term, alpha and estimate."""
        values = self.params.to_numpy()
        steps, columns = np.nonzero(values)
        table = {"term": self.model._labels[columns], "alpha": self.alphas[steps]}
        return pd.DataFrame(table | {"estimate": values[steps, columns]})

    def summary(self) -> Summary:
        """Summarise the path at a dozen of its alphas."""
        return report.path_summary(self)

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Plot the standardized coefficients against alpha."""
        from hdstat.regression import plots

        return plots.path(self, None, ax)

    def plot_diagnostics(self) -> Figure:
        """Plot the coefficients, and BIC and RIC, against alpha."""
        from hdstat.regression import plots

        return plots.panels([self.plot_path, partial(plots.criteria, self)])


class RefitResults(WaldResults):
    """The selected columns, fitted without a penalty as by R's `lm` or `glm`.

    Standard errors and tests ignore the selection, so they overstate the evidence.
    """

    def __init__(self, model: PenalizedGLM, columns: np.ndarray, estimate: refit.Estimate) -> None:
        super().__init__(model, FitRecord())
        self._columns, self._estimate, self._beta = columns, estimate, estimate.beta

    @property
    def _cov(self) -> np.ndarray:
        return self._estimate.cov

    @property
    def _names(self) -> list[str]:
        return self.model._named(self._columns)

    def _df(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), float(self._estimate.df))

    def predict(self, new: Any = None, which: str = "mean") -> pd.Series:
        """Predict as `PenalizedResults.predict` does."""
        design = self.model.design
        rows = None if new is None else design.encode(new)
        eta = (design.X if rows is None else rows.X)[:, self._columns] @ self._beta
        values = response_scale(self.model, eta, which)
        return pd.Series(values, design.index) if rows is None else rows.series(values)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the refit, with intervals at level ``1 - alpha``."""
        table, notes = self._coefficient_table(alpha=alpha), [report.SELECTION_NOTE]
        return self._summary("Unpenalized refit of the selected terms", {}, [table], notes)


class PenalizedResults(SparseResults):
    """A penalised fit at one alpha.

    A shrunken coefficient has no standard error; those of `refit` are in the summary.

    Attributes
    ----------
    alpha : float
    """

    model: PenalizedGLM
    _glance = ("alpha", *SparseResults._glance)

    def __init__(self, path: PathResults, tuning: Tuning | None) -> None:
        model, solved = path.model, path._path
        self._fitted_path, self._tuning = path, tuning
        self._at = at = tuning.curve.best(tuning.rule) if tuning else 0
        self.alpha = float(path.alphas[at])
        self._coef = path._coefficients(slice(at, at + 1))[0]
        self._support = np.union1d(solved.columns[solved.coef[at] != 0], model._roles.forced)
        self._label = model.penalty.name
        converged = solved.converged.copy()
        if tuning:
            converged[: len(tuning.curve.converged)] &= tuning.curve.converged
        record = _record(path.alphas, converged, path.record.iterations)
        super().__init__(model, replace(record, objective=float(solved.objective[at])))

    @property
    def _at_last_alpha(self) -> bool:
        return self._tuning is not None and self._at == len(self._tuning.curve.score) - 1

    @property
    def _stopped_by_separation(self) -> bool:
        """Whether tuning wanted a smaller alpha than any that has a finite fit."""
        path = self._fitted_path
        in_folds = (
            self._tuning is not None and self._tuning.n_folds and self._at + 1 < len(path.alphas)
        )
        return (
            self._at_last_alpha
            and not self.model.penalty.convex
            and bool(path.saturated or in_folds)
        )

    @cached_property
    def _separation(self) -> str:
        """Say how separated classes have spoilt this fit, if they have."""
        if self.model.family != "binomial":
            return ""
        path, roles = self._fitted_path._path, self.model._roles
        slopes = self.model.penalty.slope(np.abs(path.coef[self._at]) * path.scale, self.alpha)
        unshrunk = np.union1d(path.columns[slopes == 0], roles.forced)
        if len(unshrunk) and isinstance(self._unpenalized(unshrunk), str):
            return report.unshrunk_separation(self.model._named(unshrunk))
        if self._stopped_by_separation and (not self.selected or isinstance(self._refit, str)):
            return report.TUNING_SEPARATION
        return ""

    def _warn(self) -> None:
        self.record.warn()
        if self._separation:
            warn(self._separation)

    @cached_property
    def path(self) -> PathResults:
        """The path that alpha was tuned on, or else the default one."""
        return self._fitted_path if self._tuning else self.model.fit_path()

    @property
    def tuning(self) -> pd.DataFrame:
        """For each alpha: the number of selected columns, the score and, for "cv", its `se`.

        Cross-validation scores the mean squared error, or the mean deviance of two classes.
        """
        if self._tuning is None:
            raise InputError("This fit was given its alpha. Use fit(alpha='cv') to tune it.")
        curve, path = self._tuning.curve, self._fitted_path
        reach = len(curve.score)
        values = {"n_selected": path._sizes[:reach], "score": curve.score}
        values |= {} if curve.se is None else {"se": curve.se}
        return pd.DataFrame(values, path._index[:reach])

    def _unpenalized(self, columns: np.ndarray) -> RefitResults | str:
        """Fit some columns without a penalty, or say why that cannot be done."""
        model = self.model
        if not 0 < len(columns) + model._roles.centred < self.nobs:
            return "it needs at least one term, and more rows than terms"
        regressors = refit.Regressors.of(model.exog, columns, model._roles.intercept)
        fit = refit.logistic if model.family == "binomial" else refit.least_squares
        estimate = fit(regressors.Z, model.endog, model.weights)
        if estimate is None:
            return "the selected terms separate the classes, so it has infinite coefficients"
        return RefitResults(model, regressors.columns, regressors.original(estimate))

    @cached_property
    def _refit(self) -> RefitResults | str:
        return self._unpenalized(self._support)

    @property
    def refit(self) -> RefitResults:
        """The selected columns without the penalty: `params`, `bse`, `pvalues`, `conf_int`."""
        if isinstance(self._refit, str):
            raise InputError(f"There is no unpenalized refit: {self._refit}. Use a larger alpha.")
        return self._refit

    def tidy(self) -> pd.DataFrame:
        """Return the intercept and the selected terms, in the columns term and estimate."""
        columns = [j for j in [self.model._roles.intercept, *self._support] if j is not None]
        return pd.DataFrame({"term": self.model._named(columns), "estimate": self._coef[columns]})

    def summary(self) -> Summary:
        """List the selected terms, with their penalized and refitted coefficients."""
        return report.penalized_summary(self)

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Plot the standardized coefficients against alpha, and mark this fit."""
        from hdstat.regression import plots

        return plots.path(self.path, self.alpha, ax)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Plot the cross-validated error, or the criterion that was used, against alpha."""
        from hdstat.regression import plots

        return plots.tuning(self, ax)

    def plot_diagnostics(self) -> Figure:
        """Plot the path, the tuning curve and the residuals."""
        from hdstat.regression import plots

        drawn = [self.plot_path, *([self.plot_tuning] if self._tuning else []), self.plot_residuals]
        normal = [partial(plots.normality, self)] if self.model.family == "gaussian" else []
        return plots.panels([*drawn, *normal])
