"""The mixed model for replicated profiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_flag
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, array_design, formula_design
from hdstat.core.formula.program import portable
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.profiles.beam import Beam, evaluate_shape
from hdstat.profiles.fitting import baselines
from hdstat.profiles.fitting.covariance import KINDS
from hdstat.profiles.fitting.estimation import (
    Baseline,
    ShiftOptions,
    best_noise,
    compare_noise,
    estimate,
    fixed_and_free,
)
from hdstat.profiles.fitting.likelihood import Curves, Likelihood
from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.segments import Cuts, identified
from hdstat.profiles.fitting.selection import penalty
from hdstat.profiles.fitting.shape import ShapeTest, examine_shape
from hdstat.profiles.inputs import force_column, read_scans, role_inputs
from hdstat.profiles.modulus import ModulusResults, comparison
from hdstat.profiles.record import ModulusRecord, ProfileRecord
from hdstat.profiles.results import ProfileResults
from hdstat.profiles.wide import lengthen

_METHODS = {
    "average": "average",
    "given": "given shifts",
    "gfoba": "GFoBa by {}",
    "exhaustive": "exhaustive by {}",
}


class ProfileModel(Model):
    r"""Curves that are scanned several times at each of several loads, on a drifting instrument.

    Scan i of level k, whose force is :math:`F_k`, reads at position x

    .. math::

        v_{ki}(x) = \beta F_k f(x) + \delta_0(x) + \sum_{h \in S, h < k} \delta_h(x)
        + \alpha_k + \gamma_{ki} + \epsilon_{ki}(x)

    f is the known `shape`, and the modulus is :math:`1 / \beta`. The initial bending
    :math:`\delta_0` and the shifts :math:`\delta_h` are free curves, and the set S of steps with a
    shift is unknown. The last three terms are random. This is equation 4.2 of Zhang's
    dissertation (2015). Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
        The deflection at each point of each scan.
    exog : vector
        The force at each point.
    position, level, replicate : vector
    shape, correlation, nugget, order, fit_edges, despike
        As in `from_formula`.

    Examples
    --------
    >>> import hdstat as hd
    >>> scans = hd.datasets.simulate_profiles(shifts=[3, 12])  # the modulus is 100 GPa
    >>> result = hd.ProfileModel.from_formula(
    ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
    ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
    ... ).fit()
    >>> lower, upper = result.modulus_conf_int()
    >>> result.shifts, lower < 100 < upper
    ([3, 12], True)
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        position: Any,
        level: Any,
        replicate: Any,
        shape: Callable[[np.ndarray], Any],
        correlation: str = "auto",
        nugget: bool | None = None,
        order: Any = None,
        fit_edges: bool = False,
        despike: bool = True,
    ) -> None:
        table = Table.from_matrix(exog, "exog", ["force"] if np.ndim(exog) == 1 else None)
        roles = position, level, replicate
        design = array_design(endog, table, **role_inputs(*roles))
        self._setup(design, table, roles, shape, correlation, nugget, order, fit_edges, despike)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        *,
        position: Any,
        level: Any,
        replicate: Any,
        shape: Callable[[np.ndarray], Any],
        correlation: str = "auto",
        nugget: bool | None = None,
        order: Any = None,
        fit_edges: bool = False,
        despike: bool = True,
    ) -> ProfileModel:
        """Build the model from a frame with one row for each point of each scan.

        Parameters
        ----------
        formula : str or formulaic.Formula
            The response and one numeric term, as in ``"deflection ~ force"``.
        data : DataFrame
            From pandas or polars, in any order. A scan may lack some readings.
        position : str or vector
            Where the point lies. Grids may be uneven, and may differ between scans.
        level : str or vector
            The setting of the force. Its sorted values are taken as the order of measurement, so
            use numbers, times, numbered labels such as ``"L9"``, or an ordered Categorical.
        replicate : str or vector
            The scan within its level. Levels may have different numbers of them.
        shape : FreeFreeBeam, ClampedBeam or function
            The response at an array of positions, for a unit force and a modulus of 1.
        correlation : {"auto", "independent", "ar1", "gaussian"}
            Of the points along a profile. The Gaussian has a variance for each level. "auto"
            takes the one with the lowest BIC for the scatter among replicates.
        nugget : bool, optional
            Whether a Gaussian correlation leaves a share of the variance independent. By
            default it does where it would otherwise be singular, or where "auto" prefers that.
        order : list, optional
            The labels of `level` in the order measured, if that is not their own order.
        fit_edges : bool
            Whether to estimate where a beam's trench starts and how long it is, from the shape.
        despike : bool
            Whether to leave out single readings that lie 5.5 standard deviations from the
            level's other scans and from their own neighbours.

        Returns
        -------
        ProfileModel

        Raises
        ------
        InputError
            If the data cannot be used; the message names the cause and the remedy.

        Examples
        --------
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
        >>> model = hd.ProfileModel.from_formula(
        ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> model.levels.head(2)
               number  force  profiles
        level
        1           1   78.0        10
        2           2   92.0        10
        """
        table, roles = Table(data), (position, level, replicate)
        named = [role for role in roles if isinstance(role, str)]
        design = formula_design(
            formula, table, caller_namespace(), exclude=named, **role_inputs(*roles)
        )
        return cls._from_design(
            design, table, roles, shape, correlation, nugget, order, fit_edges, despike
        )

    @classmethod
    def from_wide(
        cls, sheet: Any, *, position: Any, force: Any, level: Any = None, **options: Any
    ) -> ProfileModel:
        """Build the model from a sheet with a column for each scan.

        Parameters
        ----------
        sheet : DataFrame or ndarray
            The deflections, with a row for each point. Blank cells are gaps.
        position : str, vector or list of str
            The positions' column or values, or the name of a column for each scan.
        force : list, dict or str
            Each scan's force: in the order of the columns, by the column's name, or in the
            header row of this name. A dict leaves out the columns that it does not name.
        level : list, dict or str, optional
            Each scan's level. By default the columns are in the order measured, and neighbours
            with the same force are one level.
        **options
            `shape` and the other arguments of `from_formula`.

        Returns
        -------
        ProfileModel

        Examples
        --------
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3])
        >>> sheet = scans.pivot(index="x", columns=["force", "replicate"], values="deflection")
        >>> model = hd.ProfileModel.from_wide(
        ...     sheet, position="x", force="force",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> model.fit().shifts
        [3]
        """
        data = lengthen(sheet, position, force, level)
        roles: dict[str, Any] = {"position": "position", "level": "level", "replicate": "scan"}
        return cls.from_formula("deflection ~ force", data, **roles, **options)

    def _setup(
        self,
        design: Design,
        table: Table,
        roles: tuple[Any, Any, Any],
        shape: Callable[[np.ndarray], Any],
        correlation: str,
        nugget: bool | None,
        order: Any,
        fit_edges: bool,
        despike: bool,
    ) -> None:
        self.design, self.shape = design, shape
        self.correlation = check_choice("correlation", correlation, ("auto", *KINDS))
        self.nugget = None if nugget is None else check_flag("nugget", nugget)
        self.fit_edges, despike = check_flag("fit_edges", fit_edges), check_flag("despike", despike)
        if fit_edges and not isinstance(shape, Beam):
            raise InputError("fit_edges=True needs hd.FreeFreeBeam or hd.ClampedBeam as the shape.")
        if nugget and correlation not in ("auto", "gaussian"):
            raise InputError("nugget=True goes with correlation='gaussian' or 'auto'.")
        self._column = force_column(design)
        self._scans, self._names = scans, names = read_scans(design, table, roles, order, despike)
        if isinstance(shape, Beam):
            shape.check_positions(scans.position, names.position, fit_edges)
        if fit_edges and len(scans.position) < 6:
            raise InputError("fit_edges=True needs at least 6 positions.")
        theory = evaluate_shape(shape, scans.position)
        if np.ptp(theory) <= 1e-10 * np.abs(theory).max():
            raise InputError(
                "The modulus is not identified: shape is constant over the positions, so it "
                "cannot be told from the levels' offsets. Use hd.MixedModel for a flat response."
            )
        self._curves = Curves(
            scans.values, scans.means, scans.counts, scans.force, theory, scans.inflation
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | portable({"shape": self.shape})

    @property
    def exog(self) -> np.ndarray:
        """The force in the complete rows, as one column."""
        return self.design.X[:, [self._column]]

    @property
    def exog_names(self) -> list[str]:
        """The force's name."""
        return [self._names.force]

    @property
    def levels(self) -> pd.DataFrame:
        """The levels in the order measured: number, force and number of profiles."""
        scans = self._scans
        columns = {"number": scans.numbers, "force": scans.force, "profiles": scans.counts}
        return pd.DataFrame(columns, pd.Index(scans.levels, name=self._names.level))

    @property
    def left_out(self) -> list[tuple[Any, Any]]:
        """The (level, replicate) of each profile that lacks most of the grid, and is left out."""
        return list(self._scans.left_out)

    def fit(
        self,
        shifts: Any = "average",
        criterion: str = "aic",
        baseline: Baseline = True,
        *,
        seed: int = 0,
        max_iter: int = 200,
    ) -> ProfileResults:
        """Estimate the modulus.

        Parameters
        ----------
        shifts : {"average", "gfoba", "exhaustive"} or list of int
            "average" weighs every set of shifts by its probability, so its interval allows for
            not knowing them. "gfoba" is the published forward-backward selection, and
            "exhaustive" searches all sets. In a list, shift h moves the levels after the h-th.
        criterion : {"aic", "bic"}
            What "gfoba" and "exhaustive" minimise.
        baseline : bool or "select"
            Whether the specimen may be bent or rough before any force. False is more precise
            only if it is truly flat. "select" lets "gfoba" or "exhaustive" decide, as published.
        seed : int
            For the average over more than 18 levels, which samples the sets.
        max_iter : int
            The most scoring steps for the variances.

        Returns
        -------
        ProfileResults

        Raises
        ------
        InputError
            If the modulus is not identified, or a beam's is negative or physically impossible.
            If the other kind of beam fits decisively better, the fit warns, and it is asking
            for the modulus that raises the error.

        See Also
        --------
        fit_spar, fit_mw : The earlier least-squares methods.
        compare_methods : Every method, in one table.

        Examples
        --------
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3])  # the modulus is 100 GPa
        >>> model = hd.ProfileModel.from_formula(
        ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> result = model.fit()
        >>> result.shifts, round(result.modulus, 1), round(result.modulus_se, 1)
        ([3], 98.3, 1.3)
        """
        method, cuts = "given", self._cuts(shifts)
        if isinstance(shifts, str) and shifts.lower() in ("spar", "mw"):
            raise InputError(f"{shifts.upper()} fits no mixed model. Call fit_{shifts.lower()}().")
        if isinstance(shifts, str):
            method = check_choice("shifts", shifts, ("average", "gfoba", "exhaustive"))
        baseline = self._check_baseline(baseline, cuts)
        if baseline == "select" and method in ("average", "given"):
            raise InputError("baseline='select' needs shifts='gfoba' or shifts='exhaustive'.")
        options = ShiftOptions(
            method,
            cuts,
            check_choice("criterion", criterion, ("aic", "bic")),
            baseline,
            check_count("seed", seed, 0),
            check_count("max_iter", max_iter),
        )
        tried = self._candidates(self.correlation, options.max_iter)
        return ProfileResults(self, self._fit(tried, self._examine(tried), options).checked())

    def _candidates(self, correlation: str, max_iter: int = 200) -> list[Likelihood]:
        position = self._scans.position
        return compare_noise(self._curves, position, correlation, self.nugget, max_iter)

    def _examine(self, tried: list[Likelihood] | None = None) -> ShapeTest:
        noise = best_noise(tried or self._candidates(self.correlation))
        return examine_shape(noise, self.shape, self._scans.position, self.fit_edges)

    def _fit(
        self, tried: list[Likelihood], shape: ShapeTest, options: ShiftOptions
    ) -> ProfileRecord:
        found = estimate(tried, shape, self._scans.position, self.nugget, options)
        fit, method = found.fit, _METHODS[options.method].format(options.criterion.upper())
        return ProfileRecord(
            **self._fields(method, shape, found.mixture, found.adjustments),
            converged=fit.converged,
            iterations=fit.iterations,
            objective=fit.deviance,
            boundary=fit.level == 0 or fit.profile == 0 or found.covariance.at_limit(fit.theta),
            message="Raise max_iter, or try another correlation.",
            estimate=found,
            options=options,
            correlation=self.correlation,
            nugget=self.nugget,
        )

    def _fields(
        self, method: str, shape: ShapeTest, mixture: Mixture, adjustments: np.ndarray
    ) -> dict[str, Any]:
        """Return the fields that the records of all methods share."""
        data: dict[str, Any] = {"design": self.design, "scans": self._scans, "names": self._names}
        data |= {"shape_test": shape}
        return data | {"method": method, "mixture": mixture, "adjustments": adjustments}

    def _cuts(self, shifts: Any) -> Cuts:
        """Translate given shifts, which count all the data's levels, to the levels in use."""
        if isinstance(shifts, str):
            return ()
        if not pd.api.types.is_list_like(shifts):
            raise InputError(
                f"shifts must be 'average', 'gfoba', 'exhaustive' or a list such as [3, 12], not "
                f"{shifts!r:.60}."
            )
        numbers = self._scans.numbers
        steps = [check_count("Each of shifts", h, numbers[0], numbers[-1] - 1) for h in shifts]
        return tuple(np.unique(np.searchsorted(numbers, steps, side="right")).tolist())

    def _check_baseline(self, baseline: Any, cuts: Cuts = ()) -> Baseline:
        if not isinstance(baseline, bool | np.bool_):
            check_choice("baseline", baseline, (True, False, "select"))
        checked: Baseline = "select" if isinstance(baseline, str) else bool(baseline)
        force = self._scans.force
        if identified(fixed_and_free(checked, len(force))[0] + cuts, force):
            return checked
        if np.ptp(force) == 0:
            raise InputError(
                f"The modulus is not identified: {self._names.force!r} is the same at every "
                "level, so bending cannot be told from the initial shape. Measure at more forces."
            )
        raise InputError(
            "The modulus is not identified: there is a shift at every change of force, and the "
            "shifts can absorb all the bending. Leave at least one change without a shift."
        )

    def fit_spar(self, criterion: str = "bic", baseline: Baseline = "select") -> ModulusResults:
        """Fit SPAR (Deng et al. 2009): least squares on level means, with shifts chosen forwards.

        Parameters
        ----------
        criterion : {"bic", "aic"}
            AIC selects many false shifts here.
        baseline : "select" or bool
            As in `fit`.

        Returns
        -------
        ModulusResults
            For comparison only: its interval ignores the level effects and the selection.
        """
        return ModulusResults(self, self._spar(self._examine(), criterion, baseline).checked())

    def _spar(self, shape: ShapeTest, criterion: str, baseline: Baseline) -> ModulusRecord:
        curves = self._curves._replace(theory=shape.theory)
        cost = penalty(check_choice("criterion", criterion, ("aic", "bic")), curves.means.size)
        cuts = fixed_and_free(self._check_baseline(baseline), len(curves.force))
        found = baselines.spar(curves, *cuts, cost)
        return ModulusRecord(**self._fields(f"SPAR by {criterion.upper()}", shape, *found))

    def fit_mw(self) -> ModulusResults:
        """Fit by Mai and Wang's (2006) method: subtract the first level's mean, and regress.

        Returns
        -------
        ModulusResults
            For comparison only: it takes any shift for bending, and its interval is too short.
        """
        return ModulusResults(self, self._mai_wang(self._examine()).checked())

    def _mai_wang(self, shape: ShapeTest) -> ModulusRecord:
        self._check_baseline(True)
        found = baselines.mai_wang(self._curves._replace(theory=shape.theory))
        return ModulusRecord(**self._fields("MW", shape, *found))

    def compare_methods(
        self, criterion: str = "aic", baseline: bool = True, *, seed: int = 0
    ) -> pd.DataFrame:
        """Estimate the modulus by every method.

        Parameters
        ----------
        criterion, baseline, seed
            As in `fit`. SPAR keeps the defaults of `fit_spar`.

        Returns
        -------
        DataFrame
            Rows for the average, GFoBa under each correlation, the exhaustive search, SPAR and
            MW. `estimate`, `se`, `lower` and `upper` (95%) describe the modulus.

        Examples
        --------
        >>> import hdstat as hd
        >>> scans = hd.datasets.simulate_profiles(shifts=[3], n_levels=8)  # modulus 100 GPa
        >>> model = hd.ProfileModel.from_formula(
        ...     "deflection ~ force", scans, position="x", level="level", replicate="replicate",
        ...     shape=hd.FreeFreeBeam(length=1250, width=115, thickness=95),
        ... )
        >>> model.compare_methods()[["estimate", "se"]].round(1)
                                   estimate   se
        method
        average                       101.8  4.6
        GFoBa by AIC, independent     102.1  4.0
        GFoBa by AIC, ar1             102.1  4.0
        GFoBa by AIC, gaussian        102.0  4.0
        exhaustive by AIC             102.1  4.0
        SPAR by BIC                    94.5  1.5
        MW                             60.3  0.9
        """
        first = self.fit("average", criterion, baseline, seed=seed)
        options, shape = first.record.options, first.record.shape_test
        searches = [*((kind, "gfoba") for kind in KINDS), (self.correlation, "exhaustive")]
        others = [
            self._fit(self._candidates(kind), shape, options._replace(method=method))
            for kind, method in searches
        ]
        for record in others:
            record.warn()
        fits: list[ModulusResults] = [first, *(ProfileResults(self, r) for r in others)]
        earlier = self._spar(shape, "bic", "select"), self._mai_wang(shape)
        fits += [ModulusResults(self, r) for r in earlier]
        names = [fit.method for fit in fits]
        names[1:4] = [f"{name}, {kind}" for name, kind in zip(names[1:4], KINDS, strict=True)]
        return comparison(fits, names)
