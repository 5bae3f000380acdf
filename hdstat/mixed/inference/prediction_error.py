"""Predictions at a level of grouping, with the variance of their error and its uncertainty."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import NewRows
from hdstat.core.linalg import undetermined
from hdstat.mixed.engine.likelihood import Deviance, evaluate
from hdstat.mixed.engine.rows import is_nested
from hdstat.mixed.fitting.estimation import MixedEstimate
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.inference.forecast import ENTRIES, Forecast, forecasts
from hdstat.mixed.inference.new_rows import Places, ResidualInputs, Spread, own_spread
from hdstat.mixed.inference.prediction import Predictor, Targets, new_targets, own_targets
from hdstat.mixed.inference.small_sample import Curvature

_STEP = 1e-5  # in standard errors
_AMPLE = 1000  # groups or rows, with which degrees of freedom hardly matter


def terms_at(layout: Layout, level: Any) -> np.ndarray:
    """Mark the random terms that a level of grouping includes: its own, and those it lies in."""
    groupings = {term.grouping.name: term.grouping for term in layout.terms}
    if isinstance(level, Integral) and not isinstance(level, bool):
        names = sorted(groupings, key=lambda name: groupings[name].size)
        if not 0 <= int(level) <= len(names):
            raise InputError(f"level must be from 0 to {len(names)}, or the name of a grouping.")
        level = names[: int(level)]
        if 0 < len(level) < len(names) and layout.innermost() is None:
            raise InputError(f"The groupings {listing(names)} are crossed: give level= by name.")
    chosen = level if isinstance(level, list | tuple) else [level]
    if unknown := [name for name in chosen if not isinstance(name, str) or name not in groupings]:
        raise InputError(
            f"level is {unknown[0]!r}, but the groupings are {listing(list(groupings))}."
        )
    inner = [groupings[name].codes for name in chosen]
    found = [any(is_nested(codes, term.grouping.codes) for codes in inner) for term in layout.terms]
    return np.array(found, dtype=bool)


class Predictions(NamedTuple):
    """Rows to predict.

    Attributes
    ----------
    spread : Spread or None
        Needed for `places`, and if the error is `noisy`: that of one more observation.
    places : Places or None
        Where the rows lie in fitted series, on which they are then conditioned.
    """

    targets: Targets
    spread: Spread | None
    places: Places | None
    noisy: bool

    def _chunks(self) -> Iterator[tuple[slice, Predictions]]:
        """Split the rows, so that working memory does not grow with their number."""
        n, p = self.targets.X.shape
        size = max(1000, ENTRIES // (p + 4))
        for rows in (slice(start, start + size) for start in range(0, n, size)):
            places = self.places and Places(self.places.series[rows], self.places.where[:, rows])
            spread = self.spread and self.spread.take(rows)
            yield rows, Predictions(self.targets.take(rows), spread, places, self.noisy)

    def _forecasts(self, predictor: Predictor) -> Iterator[Forecast]:
        if self.places and self.spread and (self.places.series >= 0).any():
            scale = np.sqrt(self.spread.variance(predictor.estimate) / predictor.estimate.sigma2)
            yield from forecasts(predictor.layout, predictor.at, self.places, scale)

    def residuals(self, predictor: Predictor) -> np.ndarray:
        """Return the rows' expected residuals, given their series."""
        found, fitted = np.zeros(len(self.targets.X)), predictor.estimate.residuals(predictor.at)
        for rows, part in self._chunks():
            for forecast in part._forecasts(predictor):  # noqa: SLF001
                found[rows][forecast.rows] = forecast.weights @ fitted
        return found

    def variance(self, predictor: Predictor, inflation: np.ndarray | None = None) -> np.ndarray:
        """Return the variance of each prediction's error, with the coefficients' part inflated."""
        found, fit = np.empty(len(self.targets.X)), predictor.estimate
        cover = predictor.cover(self.targets.groups)
        for rows, part in self._chunks():
            loads, seen, unseen = predictor.error(part.targets, cover)
            for forecast in part._forecasts(predictor):  # noqa: SLF001
                own = forecast.rows
                loads[own] -= np.transpose(
                    [forecast.weights @ v for v in predictor.at.normal.rest[:-1]]
                )
                unseen[own] -= forecast.explained
                if predictor.layout.terms:
                    seen[own] = _through_effects(predictor, part.targets.take(own), forecast)
            inflated = loads if inflation is None else loads @ inflation
            found[rows] = fit.sigma2 * (np.einsum("ij,ij->i", inflated, loads) + seen)
            if self.noisy and part.spread:
                found[rows] += fit.sigma2 * unseen + part.spread.variance(fit)
        return np.maximum(found, 0.0)

    def df(
        self,
        predictor: Predictor,
        curvature: Curvature,
        of_fixed: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Return Satterthwaite's degrees of freedom for each `variance`.

        `of_fixed` gives the degrees of freedom of contrasts of the coefficients. They are used if
        only the coefficients contribute to the error, or if the sample is large.
        """
        layout, optimum = predictor.layout, predictor.estimate.optimum
        groupings = [term.grouping for term in layout.terms] + [layout.series_grouping] * bool(
            layout.series
        )
        counts = [grouping.size if grouping else 1 for grouping in groupings]
        counts.append(
            np.bincount(layout.strata.codes).min() if layout.strata else len(layout.design.y)
        )
        only_fixed = not (self.noisy or self.places or (self.targets.groups >= 0).any())
        if only_fixed or min(counts) >= _AMPLE:
            return np.concatenate([[], *(of_fixed(part.targets.X) for _, part in self._chunks())])
        base, total = self.variance(predictor), np.zeros(len(self.targets.X))
        for direction in curvature.observed_root.T:  # independent, and of one standard error each
            move, slope = optimum.chart.basis @ direction[:-1], direction[-1]
            step = _STEP / max(1.0, np.abs(move[layout.space.n_random :]).max(initial=0))
            if move.any() and (
                at := evaluate(optimum.at.system, optimum.at.point.theta + step * move)
            ):
                moved = self.variance(Predictor(MixedEstimate(layout, optimum._replace(at=at))))
                slope = (
                    slope
                    + (np.divide(moved, base, out=np.ones_like(base), where=base > 0) - 1) / step
                )
            total += slope**2
        return np.maximum(2 / total, 1.0)


def prepare(
    predictor: Predictor, new: Any, known: bool | np.ndarray, noisy: bool, vectors: dict[str, Any]
) -> tuple[np.ndarray, Predictions, NewRows | None]:
    """Predict new or fitted rows with the `known` terms' effects; if True, with the series too."""
    layout = predictor.layout
    if new is None:
        if given := [name for name, vector in vectors.items() if vector is not None]:
            raise InputError(
                f"{given[0]}= is one of the vectors that describe new rows: pass those too."
            )
        targets = own_targets(layout, known)
        return predictor.mean(targets), Predictions(targets, own_spread(layout), None, noisy), None
    targets, rows = new_targets(layout, new, known, noisy, vectors)
    mean, inputs = predictor.mean(targets), ResidualInputs(layout, rows, vectors)
    places = inputs.places(targets.groups) if known is True else None
    spread = inputs.spread(mean, noisy) if noisy or places else None
    wanted = Predictions(targets, spread, places, noisy)
    if places:
        mean += wanted.residuals(predictor)
    mean[undetermined(layout.design.X, layout.kept, layout.design.names, rows.X)] = np.nan
    return mean, wanted, rows


def _through_effects(predictor: Predictor, targets: Targets, forecast: Forecast) -> np.ndarray:
    """Return the part of a forecast's error variance that is due to the predicted effects."""
    at, system = predictor.at, predictor.at.system
    groups, term = targets.groups, system.space.term
    z = predictor.root.T @ targets.Z * (groups >= 0)[term]
    cols = system.columns(np.maximum(groups, 0))
    if system.wide is None and (groups == system.rows.groups[:, forecast.first]).all():
        z -= predictor.root.T @ np.array([forecast.weights @ v for v in system.rows.Z])
        return predictor.quadratic(at, cols, z)
    # The series meets other levels than the new row's, so whole vectors of effects are solved for.
    fitted = _spread_out(at, system.cols, predictor.root.T @ system.rows.Z)
    loads, found = _spread_out(at, cols, z) - forecast.weights @ fitted, np.empty(z.shape[1])
    size = max(1, ENTRIES // system.pattern.size)
    for rows in (slice(start, start + size) for start in range(0, len(found), size)):
        dense = loads[rows].toarray()
        solved = dense.copy()
        at.factor.solve(solved)
        found[rows] = np.vecdot(dense, solved)
    return found


def _spread_out(at: Deviance, cols: np.ndarray, z: np.ndarray) -> sparse.csr_array:
    """Return rows of the whole Z."""
    starts = np.arange(0, z.size + 1, len(z))
    return sparse.csr_array(
        (z.T.ravel(), cols.T.ravel(), starts), (z.shape[1], at.system.pattern.size)
    )
