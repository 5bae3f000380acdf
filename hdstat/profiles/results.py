"""The results of the mixed model for replicated profiles."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdstat.core.results import FitRecord, LikelihoodCriteria
from hdstat.core.summary import Summary
from hdstat.profiles import report
from hdstat.profiles.estimation import Estimate, Options
from hdstat.profiles.lattice import Point
from hdstat.profiles.modulus import ModulusResults, _plots
from hdstat.profiles.outliers import outlying

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hdstat.profiles.model import ProfileModel

_METHODS = {
    "average": "average",
    "given": "given shifts",
    "gfoba": "GFoBa by {}",
    "exhaustive": "exhaustive by {}",
}


class ProfileResults(LikelihoodCriteria, ModulusResults):
    """A fitted `ProfileModel`.

    Under ``shifts="average"``, the modulus and the curves are averages over all sets of shifts.
    The likelihood and the variances are those of the one set that `shifts` lists.

    Attributes
    ----------
    correlation : {"independent", "ar1", "gaussian"}
        The one that was used.
    """

    _glance = (*ModulusResults._glance, "correlation", *LikelihoodCriteria._glance)

    def __init__(self, model: ProfileModel, estimate: Estimate, options: Options) -> None:
        fit = estimate.fit
        boundary = fit.level == 0 or fit.profile == 0 or estimate.covariance.at_limit(fit.theta)
        advice = "Raise max_iter, or try another correlation."
        record = FitRecord(fit.converged, fit.iterations, fit.deviance, boundary, advice)
        method = _METHODS[options.method].format(options.criterion.upper())
        super().__init__(model, method, estimate.mixture, estimate.adjustments, record)
        self._estimate, self._options = estimate, options
        self.correlation = estimate.covariance.kind

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, given `shifts`."""
        return -self._estimate.fit.deviance / 2

    @property
    def n_params(self) -> int:
        """The slope, a value at each position of each free curve, and the covariance parameters."""
        return self._estimate.fit.n_params

    # The shifts

    @property
    def separable(self) -> bool:
        """False if the average found shifts at most steps, and so widened its interval."""
        average = self._estimate.average
        return average is None or average.rival is None

    def _limits(self, alpha: float) -> tuple[float, float]:
        lower, upper = super()._limits(alpha)
        rival = self._estimate.average.rival if self._estimate.average else None
        if rival is None:
            return lower, upper
        return min(lower, rival.quantile(alpha / 2)), max(upper, rival.quantile(1 - alpha / 2))

    @property
    def shift_probabilities(self) -> pd.Series:
        """The probability of a shift at each step; 0 or 1 unless sets were averaged."""
        steps = pd.Index(self._scans.numbers[:-1], name="shift", copy=True)
        return pd.Series(self._mixture.probabilities[1:], steps, name="probability")

    @property
    def overdispersion(self) -> float:
        """The factor by which the average inflated the noise to explain rough level means."""
        return self._estimate.average.overdispersion if self._estimate.average else 1.0

    @property
    def depth_dispersion(self) -> float:
        """The variance of the replicates' depth of bending, over what the point noise explains.

        It is 1 unless they clearly differ. The average allows for it, and other methods do not.
        """
        return self._estimate.depth_dispersion

    @property
    def trace(self) -> pd.DataFrame:
        """The steps of GFoBa, or the ten sets that the exhaustive search refitted, best first.

        Shift 0 is the initial bending. GFoBa's last row is the best addition that it rejected.
        """
        numbers = np.r_[0, self._scans.numbers].tolist()
        rows = [
            (
                action,
                None if cut is None else numbers[cut],
                [numbers[h] for h in fit.cuts],
                criterion,
                1 / fit.slope,
            )
            for action, cut, fit, criterion in self._estimate.trace
        ]
        columns = ["action", "shift", "model", self._options.criterion, "modulus"]
        return pd.DataFrame(rows, columns=columns).astype({"shift": "Int64"}).rename_axis("step")

    # The noise

    @property
    def variance_components(self) -> pd.Series:
        """The variances of level, profile and point, by maximum likelihood.

        Under the Gaussian correlation, `point` is the mean of `point_variances`.
        """
        fit = self._estimate.fit
        values = {"level": fit.level, "profile": fit.profile, "point": fit.point.mean()}
        return pd.Series(values, name="variance")

    @property
    def point_variances(self) -> pd.Series:
        """The variance of a point at each level."""
        index = self.model.levels.index
        return pd.Series(self._estimate.fit.point, index, name="variance", copy=True)

    @property
    def correlation_params(self) -> pd.Series:
        """The correlation's `rho` or `lambda`, for distances in `grid_step`, and its `nugget`."""
        return pd.Series(self._estimate.covariance.describe(self._estimate.fit.theta), dtype=float)

    @property
    def grid_step(self) -> float:
        """The typical distance between neighbouring positions."""
        return self._estimate.covariance.step

    @property
    def correlation_table(self) -> pd.DataFrame:
        """The correlations that were tried, judged by the scatter among replicates alone."""
        compared = self._estimate.compared
        rows = [(noise.n_params, noise.llf, noise.bic) for noise in compared.values()]
        index = pd.Index(list(compared), name="correlation")
        table = pd.DataFrame(rows, index, ["n_params", "llf", "bic"])
        return table.assign(chosen=index == self._estimate.covariance.title)

    def _shapes(self, values: np.ndarray, theta: Point) -> tuple[np.ndarray, np.ndarray]:
        """Whiten profiles and take out their offsets; also return the offsets' direction."""
        rows = np.vstack([np.ones(values.shape[1]), values])
        white = self._estimate.covariance.factor(theta).whiten(rows)
        unit = white[0] / np.linalg.norm(white[0])
        return white[1:] - np.outer(white[1:] @ unit, unit), unit

    @property
    def resid_normalized(self) -> pd.Series:
        """Residuals of about unit variance: whitened along each profile, and less its offset."""
        fit = self._estimate.fit
        shapes, unit = self._shapes(self._residuals, fit.theta)
        return self._by_row(shapes / np.sqrt(np.outer(fit.point[self._scans.level], 1 - unit**2)))

    @cached_property
    def _outlying(self) -> tuple[np.ndarray, ...]:
        scans, estimate = self._scans, self._estimate
        shapes = self._shapes(scans.values - scans.means[scans.level], estimate.noise_theta)[0]
        distance, pvalue = outlying(shapes, scans.counts, estimate.covariance.by_level)
        return distance, pvalue, pvalue < 0.05 / len(pvalue)

    @property
    def outlier_table(self) -> pd.DataFrame:
        """Each profile's squared distance from its level's others, relative to that expected.

        `flagged` marks a `pvalue` below 0.05 over the number of profiles. Nothing is deleted.
        """
        index = pd.MultiIndex.from_tuples(self._scans.profiles, names=self.model._names[3:])
        columns = zip(("distance", "pvalue", "flagged"), self._outlying, strict=True)
        return pd.DataFrame(dict(columns), index)

    @property
    def outliers(self) -> list[tuple[object, object]]:
        """The (level, replicate) of each flagged profile."""
        return [self._scans.profiles[p] for p in np.flatnonzero(self._outlying[2])]

    # Reports

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fit, with an interval at level 1 - `alpha`."""
        facts = report.facts(self) | {"Correlation": self._estimate.covariance.title}
        facts |= self._likelihood_facts()
        tables = [report.modulus_table(self, alpha), *report.shift_table(self)]
        notes = [*report.data_notes(self, alpha), *report.model_notes(self)]
        return self._summary(report.title(self), facts, tables + report.noise_tables(self), notes)

    def plot_qq(self, ax: Axes | None = None) -> Axes:
        """Draw `resid_normalized` against normal quantiles."""
        return _plots().qq(self, ax)
