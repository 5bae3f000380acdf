"""The records of fits: all that results, reports and plots read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.errors import listing
from hdstat.core.results import FitRecord
from hdstat.core.tuning import Tuning
from hdstat.regression.contest import Contest
from hdstat.regression.gmm.estimate import FocusedFit
from hdstat.regression.inference import AdjustedInference
from hdstat.regression.problem import SparseProblem
from hdstat.regression.refit import PERFECT, RegressionEstimate, unpenalized
from hdstat.regression.stability import Stability
from hdstat.regression.tuning import PenalizedPath, PenalizedProblem
from hdstat.solvers.families import POISSON

# Each test takes a lasso of its own, which is slow if rows and columns are both very many.
MOST_TESTS, LARGE_DESIGN = (1000, 40), 5000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SparseRecord(FitRecord):
    """A fit that selected some columns."""

    problem: SparseProblem
    label: str  # the fit's name in `hd.compare`
    coef: np.ndarray  # of every column, and by class if each has its own
    support: np.ndarray  # the selected columns, in order

    @property
    def n_params(self) -> int:
        """The number of selected columns, plus one for an intercept."""
        return len(self.support) + self.problem.roles.centred

    @property
    def inference(self) -> AdjustedInference:
        """The selected columns' tests and intervals."""
        raise NotImplementedError

    @cached_property
    def used(self) -> np.ndarray:
        """The columns with a coefficient that is not zero."""
        return np.flatnonzero(self.coef.reshape(len(self.coef), -1).any(axis=1))

    @cached_property
    def eta(self) -> np.ndarray:
        """The linear predictor of the fitted rows."""
        eta, offset = (
            self.problem.design.X[:, self.used] @ self.coef[self.used],
            self.problem.offset,
        )
        return eta if offset is None else eta + offset

    @cached_property
    def sizes(self) -> np.ndarray:
        """The selected columns' largest coefficients, times their standard deviations."""
        X: Any = self.problem.design.X[:, self.support]
        squares = (
            X.multiply(X).mean(axis=0) - X.mean(axis=0) ** 2
            if sparse.issparse(X)
            else X.var(axis=0)
        )
        largest = np.abs(self.coef.reshape(len(self.coef), -1)[self.support]).max(axis=1)
        return largest * np.sqrt(np.maximum(squares, 0))

    @cached_property
    def tested(self) -> np.ndarray:
        """The selected columns that get a test: all, or if too many, the forced and the largest."""
        most = MOST_TESTS[min(self.problem.design.X.shape) > LARGE_DESIGN]
        forced = self.problem.roles.forced
        if len(self.support) <= most + len(forced):
            return self.support
        ranked = self.support[np.argsort(-self.sizes, kind="stable")]
        return np.union1d(ranked[~np.isin(ranked, forced)][:most], forced)

    @cached_property
    def deviance(self) -> float:
        """The mean deviance, kept above rounding error so that it has a logarithm."""
        return max(self.problem.deviance(self.eta), PERFECT * self.problem.null_deviance)

    @property
    def rsquared(self) -> float:
        """The share of the null deviance that the fit explains."""
        return 1 - self.deviance / self.problem.null_deviance


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FGMMRecord(SparseRecord):
    """An FGMM fit."""

    fit: FocusedFit
    method: str
    estimator: str
    function: str  # the instrument function's name
    external: bool  # whether the user gave instruments
    alpha: float | None
    shrunk: np.ndarray | None  # the smoothed algorithm's own coefficients
    contest: Contest | None = None
    lasso: bool = False  # whether the fit is the lasso's, and not the search's

    @cached_property
    def estimate(self) -> RegressionEstimate:
        """The estimates that the tests are about."""
        if not (self.lasso and self.contest):
            return self.fit.estimate
        from hdstat.regression.debiased import debiased_estimate

        return debiased_estimate(self.contest.problem, self.tested)

    @cached_property
    def inference(self) -> AdjustedInference:
        """The selected columns' tests and intervals."""
        fit, roles = self.estimate, self.problem.roles
        named, se = ~np.isin(fit.columns, roles.candidates), np.sqrt(fit.cov.diagonal())
        count, method = len(roles.candidates), "holm" if self.lasso else "bonferroni"
        return AdjustedInference(
            fit.columns, 0 * fit.columns, fit.beta, se, fit.df, named, count, method
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StabilityRecord(FitRecord):
    """The columns that entered first, in many halves of the rows."""

    problem: PenalizedProblem
    stability: Stability


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RefitRecord(FitRecord):
    """Selected columns, fitted without a penalty."""

    problem: SparseProblem
    estimate: RegressionEstimate


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PathRecord(FitRecord):
    """Penalised fits at falling alphas."""

    problem: PenalizedProblem
    path: PenalizedPath

    @classmethod
    def of(cls, path: PenalizedPath) -> PathRecord:
        """Record a path, and the alphas at which it or a fold did not converge."""
        failed, sweeps = path.alphas[~path.converged], int(path.solved.sweeps.sum())
        record = cls(problem=path.problem, path=path, iterations=sweeps)
        if not len(failed):
            return record
        shown = ", ".join(f"{alpha:.4g}" for alpha in failed[:6])
        more = f" and {len(failed) - 6} more, down to {failed[-1]:.4g}" if len(failed) > 6 else ""
        message = f"It ran out of sweeps at alpha = {shown}{more}. Raise max_iter."
        return replace(record, converged=False, message=message)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PenalizedRecord(SparseRecord):
    """A penalised fit, at one step of a path."""

    problem: PenalizedProblem
    path: PenalizedPath
    step: int
    tuning: Tuning | None
    tuned_by: str

    @classmethod
    def of(cls, path: PenalizedPath, tuning: Tuning | None, tuned_by: str) -> PenalizedRecord:
        """Record the step that `tuning` chose, or else the first."""
        step, whole, solved = tuning.chosen if tuning else 0, PathRecord.of(path), path.solved
        return cls(
            converged=whole.converged,
            iterations=whole.iterations,
            message=whole.message,
            objective=float(solved.objective[step]),
            problem=path.problem,
            label=path.problem.penalty.name,
            coef=path.coefficients(slice(step, step + 1))[0],
            support=np.union1d(
                solved.columns[np.nonzero(solved.coef[step])[0]], path.problem.roles.forced
            ),
            path=path,
            step=step,
            tuning=tuning,
            tuned_by=tuned_by,
        )

    @property
    def alpha(self) -> float:
        """The penalty's strength."""
        return float(self.path.alphas[self.step])

    @property
    def n_params(self) -> int:
        """The number of free coefficients, with any intercept."""
        return int(self.path.n_params[self.step])

    @cached_property
    def inference(self) -> AdjustedInference:
        """The selected columns' debiased tests and intervals."""
        from hdstat.regression.debiased import debias

        return debias(self.problem, self.tested)

    @cached_property
    def refit(self) -> RegressionEstimate | str:
        """The selected columns' fit without a penalty, or the reason why there is none."""
        return unpenalized(self.problem, self.support)

    @property
    def at_last_alpha(self) -> bool:
        """Whether tuning chose the smallest alpha that it scored."""
        return self.tuning is not None and self.step == len(self.tuning.curve.score) - 1

    @property
    def stopped_by_separation(self) -> bool:
        """Whether tuning wanted a smaller alpha than any that has a finite fit."""
        in_folds = self.tuning and self.tuning.n_folds and self.step + 1 < len(self.path.alphas)
        cut_short = bool(self.path.solved.saturated or in_folds)
        return self.at_last_alpha and cut_short and not self.problem.penalty.convex

    @cached_property
    def separation(self) -> str:
        """The warning that separated classes have spoilt this fit, or an empty one."""
        problem, solved = self.problem, self.path.solved
        if problem.linear or problem.several or sparse.issparse(problem.design.X):
            return ""
        alphas = self.alpha * (1.0 if problem.factors is None else problem.factors[solved.columns])
        sizes = np.abs(solved.coef[self.step]) * solved.scale / np.maximum(alphas, 1e-100)
        flat = (problem.penalty.slope(sizes, 1.0) * alphas == 0) & (sizes > 0)
        unshrunk = np.union1d(solved.columns[flat], problem.roles.forced)
        if len(unshrunk) and isinstance(unpenalized(problem, unshrunk), str):
            return (
                f"The {'zero counts' if problem.family == POISSON else 'classes'} are separated, "
                "in some rows at least, by "
                f"{listing(problem.named(unshrunk))}, which the penalty does not shrink: some "
                "coefficients are large and arbitrary. Use the lasso on all terms."
            )
        if self.stopped_by_separation and (not len(self.support) or isinstance(self.refit, str)):
            return (
                "The classes become separated before the tuning score stops falling, and this "
                "penalty then has no finite fit. Use penalty='lasso' or 'elastic_net'."
            )
        return ""
