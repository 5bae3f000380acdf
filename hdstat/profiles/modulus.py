"""What every method reports: the modulus, the shifts and the fitted curves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.checks import check_flag
from hdstat.core.data.columns import as_numbers
from hdstat.core.errors import InputError, listing
from hdstat.core.results import WaldResults
from hdstat.core.summary import Summary
from hdstat.profiles import plots, report
from hdstat.profiles.beam import evaluate_shape
from hdstat.profiles.record import ModulusRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class ModulusResults(WaldResults):
    """A modulus by one method. `params` holds its inverse, the slope of the force.

    Attributes
    ----------
    method : str

    Examples
    --------
    >>> import hdstat as hd
    >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
    >>> model = hd.ProfileModel.from_formula(
    ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
    ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
    ... )
    >>> result = model.fit_spar()
    >>> result.method, round(result.modulus, 1), result.shifts
    ('SPAR by BIC', 101.9, [3])
    """

    record: ModulusRecord
    _glance: tuple[str, ...] = ("method", "rmse")

    def __init__(self, model: Any, record: ModulusRecord) -> None:
        super().__init__(model, record)
        self.method, self._beta, self._scans = record.method, np.array([record.slope]), record.scans

    @property
    def _cov(self) -> np.ndarray:
        return np.array([[self.record.slope_se**2]])

    @property
    def nobs(self) -> int:
        """The number of readings that were used."""
        return len(self._scans.cells)

    @property
    def left_out(self) -> list[tuple[Any, Any]]:
        """The (level, replicate) of each profile that lacks most of the grid, and is left out."""
        return list(self._scans.left_out)

    @property
    def spikes(self) -> pd.Index:
        """The rows that were left out as spikes."""
        return self.record.design.index[self._scans.spikes]

    # The shape

    @property
    def shape(self) -> Any:
        """The theoretical shape. Under ``fit_edges=True``, a beam with the fitted edges."""
        return self.record.shape

    @property
    def shape_test(self) -> pd.Series:
        """The test of the measured shape against the theory.

        `statistic` is a chi-square on `df`, whose `pvalue` allows for the estimated noise.
        `misfit` is their relative difference, and `other_beam_gain` how much lower the statistic
        is for the other kind of beam.
        """
        test = self.record.shape_test
        values = {"statistic": test.statistic, "df": test.df, "pvalue": test.pvalue}
        return pd.Series(values | {"misfit": test.size, "other_beam_gain": test.rival_gain})

    @property
    def measured_shape(self) -> pd.DataFrame:
        """The measured and the theoretical shape at a unit force and modulus, by position."""
        test = self.record.shape_test
        return pd.DataFrame({"measured": test.measured, "theory": test.theory}, self._grid)

    # The modulus

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the slope's interval at level 1 - `alpha`, in columns 0 and 1.

        Examples
        --------
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
        >>> model = hd.ProfileModel.from_formula(
        ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> model.fit([3]).conf_int().round(4)
                    0       1
        force  0.0099  0.0104
        """
        return pd.DataFrame([self.record.limits(alpha)], self._names)

    @property
    def modulus(self) -> float:
        """The modulus, 1 / slope; for a beam, in its `modulus_unit`."""
        self.record.check_modulus()
        return 1 / self.record.slope

    @property
    def modulus_se(self) -> float:
        """The modulus' standard error, from all sources in `uncertainty_budget`."""
        return self.record.modulus_se()

    @property
    def uncertainty_budget(self) -> pd.DataFrame:
        """Each source's relative standard error, and what it contributes to the modulus'.

        The `contribution` is the relative error times the size of its `exponent`. Contributions
        add in quadrature, and `share` is each one's part of the variance.
        """
        self.record.check_modulus()
        return report.budget(self.record)

    def modulus_conf_int(self, alpha: float = 0.05, *, exact: bool = False) -> tuple[float, float]:
        """Return an interval for the modulus, from all sources in `uncertainty_budget`.

        Parameters
        ----------
        alpha : float
            0.05 gives a 95% interval.
        exact : bool
            Whether to take the dimensions, the calibration and the shape as exact. The interval
            then inverts the slope's.

        Returns
        -------
        lower, upper : float
            `upper` is infinite if the slope may be zero.

        Examples
        --------
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
        >>> model = hd.ProfileModel.from_formula(
        ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> [round(limit, 1) for limit in model.fit([3]).modulus_conf_int()]
        [96.3, 100.6]
        """
        return self.record.modulus_limits(alpha, check_flag("exact", exact))

    # Shifts and curves

    @property
    def shifts(self) -> list[int]:
        """The selected shifts. Shift h moves the levels after the h-th."""
        return self._scans.numbers[self.record.selected].tolist()

    @property
    def baseline(self) -> bool:
        """Whether the fit includes an initial bending."""
        return self.record.baseline

    @property
    def _grid(self) -> pd.Index:
        return pd.Index(self._scans.position, name=self.record.names.position, copy=True)

    @property
    def _levels(self) -> pd.Index:
        return pd.Index(self._scans.levels, name=self.record.names.level)

    @property
    def initial_bending(self) -> pd.Series:
        """The curve under no force and before any shift, by position."""
        return pd.Series(self.record.adjustments[0], self._grid, name="initial bending", copy=True)

    @property
    def shift_curves(self) -> pd.DataFrame:
        """What each selected shift adds to all later levels: a column for each, by position."""
        steps = np.diff(self.record.adjustments, axis=0)[self.record.selected]
        return pd.DataFrame(steps.T, self._grid, pd.Index(self.shifts, dtype=int, name="shift"))

    @property
    def adjusted_profiles(self) -> pd.DataFrame:
        """Each level's mean profile less the initial bending and the shifts, by position."""
        adjusted = self._scans.means - self.record.adjustments
        return pd.DataFrame(adjusted.T, self._grid, self._levels)

    def _by_row(self, values: np.ndarray) -> pd.Series:
        index = self.record.design.index[self._scans.used]
        return pd.Series(values.ravel()[self._scans.cells], index)

    @property
    def fittedvalues(self) -> pd.Series:
        """Theory, initial bending and shifts, without the level and profile effects."""
        return self.record.design.y[self._scans.used] - self.resid

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`, in the rows that were used."""
        return self._by_row(self.record.residuals)

    @property
    def rmse(self) -> float:
        """The root mean square of `resid`."""
        return self.record.rmse

    def predict(
        self, new: Any = None, *, position: Any = None, level: Any = None, theory: bool = False
    ) -> pd.Series:
        """Predict the response.

        Parameters
        ----------
        new : DataFrame, or a vector of forces for a model built from arrays
            With the force and the position. If it has the level too, that level's shifts are
            added; otherwise only the initial bending is. By default, the fitting data.
        position, level : str or vector, optional
            By default, the columns that the model was built with.
        theory : bool
            Whether to give the theoretical curve alone.

        Returns
        -------
        Series
            NaN where an input is missing. Estimated curves are interpolated linearly.

        Examples
        --------
        >>> import pandas as pd
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
        >>> model = hd.ProfileModel.from_formula(
        ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> new = pd.DataFrame({"force": [100, 200], "x": 625})
        >>> model.fit([3]).predict(new, theory=True).round(1).tolist()
        [-5.0, -10.1]
        """
        check_flag("theory", theory)
        if new is None:
            return (
                self._by_row(self.record.bending[self._scans.level])
                if theory
                else self.fittedvalues
            )
        design, names = self.record.design, self.record.names
        table = design.table(new)
        if level is None and names.level in table:
            level = names.level
        labels = {} if level is None or theory else {"(level)": level}
        columns = {"(position)": names.position if position is None else position}
        rows = design.encode(table, columns=columns, labels=labels)
        x = as_numbers(rows.sample.columns["(position)"], names.position)
        values = self._beta[0] * rows.X[:, design.names.index(names.force)]
        values *= evaluate_shape(self.record.shape, x)
        if not theory and len(x):
            values += self._interpolate(x, rows.sample.labels.get("(level)"))
        return rows.series(values)

    def _interpolate(self, x: np.ndarray, level: Any) -> np.ndarray:
        grid, names = self._scans.position, self.record.names
        which = np.zeros(len(x), int) if level is None else level.positions(self._scans.levels)
        if (which < 0).any():
            unseen = [level.levels[code] for code in np.unique(level.codes[which < 0])]
            raise InputError(
                f"The fit knows no shifts for {names.level!r} {listing(unseen)}. Leave that "
                "column out, or pass theory=True."
            )
        slack = 0.1 * np.diff(grid).min()
        if x.min() < grid[0] - slack or x.max() > grid[-1] + slack:
            raise InputError(
                f"The initial bending and the shifts are known only for {names.position!r} from "
                f"{grid[0]:g} to {grid[-1]:g}. Stay within that, or pass theory=True."
            )
        place = np.interp(x, grid, np.arange(len(grid)))
        left = np.minimum(place.astype(int), len(grid) - 2)
        before, after = (
            self.record.adjustments[which, left],
            self.record.adjustments[which, left + 1],
        )
        return before + (place - left) * (after - before)

    # Reports

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fit, with an interval at level 1 - `alpha`."""
        tables = [*report.modulus_tables(self.record, alpha), *report.shift_table(self.record)]
        notes = [report.LEAST_SQUARES, *report.data_notes(self.record, alpha)]
        return self._summary(report.title(self.record), report.facts(self.record), tables, notes)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a row for the slope and one for the modulus, at level 1 - `alpha`.

        Examples
        --------
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
        >>> model = hd.ProfileModel.from_formula(
        ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> model.fit([3]).tidy()[["term", "estimate", "lower", "upper"]].round(3)
              term  estimate   lower    upper
        0    force     0.010   0.010    0.010
        1  modulus    98.421  96.328  100.607
        """
        table = super().tidy(alpha)
        table[["lower", "upper"]] = [self.record.limits(alpha)]
        table.loc[1] = pd.Series({"term": "modulus", **report.modulus_row(self.record, alpha)})
        return table.infer_objects()

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        first = results[0].record.scans.values
        for result, name in zip(results, names, strict=True):
            if not np.array_equal(result.record.scans.values, first):
                raise InputError(
                    f"{name!r} was fitted to other profiles than the first fit, or in another "
                    "order of levels. Fits can be compared only on the same data."
                )
        return comparison(results, names)

    def plot_diagnostics(self) -> Figure:
        """Draw the profiles, the shape, the initial bending, the shifts and the residuals."""
        names = ["profiles", "shape", "initial_bending", "shifts", "residuals", "qq"]
        drawn = [getattr(self, f"plot_{name}", None) for name in names]
        return plotting.panels([plot for plot in drawn if plot])

    def plot_profiles(self, ax: Axes | None = None) -> Axes:
        """Draw the raw profiles, coloured by force."""
        return plots.profiles(self.record, ax)

    def plot_shape(self, ax: Axes | None = None) -> Axes:
        """Draw `measured_shape`, and for a beam the shape with the other kind of ends."""
        return plots.shape(self.record, ax)

    def plot_initial_bending(self, ax: Axes | None = None) -> Axes:
        """Draw the initial bending and the curve of each selected shift."""
        return plots.initial_bending(self.record, ax)

    def plot_adjusted(self, ax: Axes | None = None) -> Axes:
        """Draw `adjusted_profiles`, each less its level's offset, against the theory."""
        return plots.adjusted(self.record, ax)

    def plot_shifts(self, ax: Axes | None = None) -> Axes:
        """Draw the probability of a shift at each step; 0 or 1 unless sets were averaged."""
        return plots.shifts(self.record, ax)

    def plot_residuals(self, ax: Axes | None = None) -> Axes:
        """Draw the residuals along the profiles, each less its own mean."""
        return plots.residuals(self.record, ax)


def comparison(results: Sequence[ModulusResults], names: Sequence[str]) -> pd.DataFrame:
    """Tabulate several fits. The modulus is NaN for a fit that has no valid one."""
    rows = [
        {
            "correlation": getattr(result, "correlation", None),
            **report.modulus_row(result.record, 0.05),
            "slope": result.record.slope,
            "slope_se": result.bse.iloc[0],
            "rmse": result.rmse,
            **{key: getattr(result, key, math.nan) for key in ("llf", "aic", "bic")},
            "shifts": result.shifts,
        }
        for result in results
    ]
    return pd.DataFrame(rows, pd.Index(names, name="method"))
