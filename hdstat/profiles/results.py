"""The results of the mixed model for replicated profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.results import LikelihoodCriteria
from hdstat.core.summary import Summary
from hdstat.profiles import report
from hdstat.profiles.modulus import ModulusResults
from hdstat.profiles.record import ProfileRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ProfileResults(LikelihoodCriteria, ModulusResults):
    """A fitted `ProfileModel`.

    Under ``shifts="average"``, the modulus and the curves are averages over all sets of shifts.
    The likelihood and the variances are those of the one set that `shifts` lists.

    Attributes
    ----------
    correlation : {"independent", "ar1", "gaussian"}
        The one that was used.

    Examples
    --------
    >>> import hdstat as hd
    >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
    >>> model = hd.ProfileModel.from_formula(
    ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
    ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
    ... )
    >>> result = model.fit()
    >>> result.shifts, result.correlation
    ([3], 'independent')
    >>> result.variance_components.round(2).to_dict()
    {'level': 0.19, 'profile': 0.09, 'point': 0.29}
    """

    record: ProfileRecord
    _glance = ("method", "rmse", "correlation", "n_params", "llf", "aic", "bic")

    def __init__(self, model: Any, record: ProfileRecord) -> None:
        super().__init__(model, record)
        self._estimate, self.correlation = record.estimate, record.estimate.covariance.kind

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
        """False if the average finds shifts at most steps, so that few inform the modulus."""
        return bool(self.record.separable)

    @property
    def shift_probabilities(self) -> pd.Series:
        """The probability of a shift at each step; 0 or 1 unless sets were averaged."""
        steps = pd.Index(self._scans.numbers[:-1], name="shift", copy=True)
        return pd.Series(self.record.mixture.probabilities[1:], steps, name="probability")

    @property
    def overdispersion(self) -> float:
        """The factor by which the average inflated the noise to explain rough level means."""
        return self._estimate.average.overdispersion if self._estimate.average else 1.0

    @property
    def force_error(self) -> float:
        """The relative error of the levels' forces that the average expects, and allows for."""
        return self._estimate.average.force_error if self._estimate.average else 0.0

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
        columns = ["action", "shift", "model", self.record.options.criterion, "modulus"]
        return pd.DataFrame(rows, columns=columns).astype({"shift": "Int64"}).rename_axis("step")

    # The noise

    @property
    def variance_components(self) -> pd.Series:
        """The variances of level, profile and point, by maximum likelihood.

        Under the Gaussian correlation, `point` is the mean of `point_variances`.
        """
        return report.variances(self.record)

    @property
    def point_variances(self) -> pd.Series:
        """The variance of a point at each level."""
        return pd.Series(self._estimate.fit.point, self._levels, name="variance", copy=True)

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
        return report.correlations(self.record)

    @property
    def resid_normalized(self) -> pd.Series:
        """Residuals of about unit variance: whitened along each profile, and less its offset."""
        fit = self._estimate.fit
        shapes, unit = self.record.shapes(self.record.residuals, fit.theta)
        return self._by_row(shapes / np.sqrt(np.outer(fit.point[self._scans.level], 1 - unit**2)))

    @property
    def outlier_table(self) -> pd.DataFrame:
        """Each profile's squared distance from its level's others, relative to that expected.

        `flagged` marks a `pvalue` below 0.05 over the number of profiles. Nothing is deleted.
        """
        index = pd.MultiIndex.from_tuples(self._scans.profiles, names=self.record.names[3:])
        columns = zip(("distance", "pvalue", "flagged"), self.record.outlying, strict=True)
        return pd.DataFrame(dict(columns), index)

    @property
    def outliers(self) -> list[tuple[object, object]]:
        """The (level, replicate) of each flagged profile."""
        return [self._scans.profiles[p] for p in self.record.flagged]

    # Reports

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fit, with an interval at level 1 - `alpha`."""
        record = self.record
        facts = report.facts(record) | {"Correlation": self._estimate.covariance.title}
        facts |= self._likelihood_facts()
        tables = [*report.modulus_tables(record, alpha), *report.shift_table(record)]
        tables += report.noise_tables(record)
        notes = [*report.data_notes(record, alpha), *report.model_notes(record)]
        return self._summary(report.title(record), facts, tables, notes)

    def plot_qq(self, ax: Axes | None = None) -> Axes:
        """Draw `resid_normalized` against normal quantiles."""
        return plotting.qq(ax, self.resid_normalized.to_numpy(), "Normalised residual")
