"""The covariance parameters as users read them, with standard errors and intervals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdstat.core.checks import check_memory
from hdstat.core.data.labels import Factor, match_labels
from hdstat.core.errors import InputError, suggestion
from hdstat.mixed.correlation import Parameter
from hdstat.mixed.engine.correlated.blocks import factoriser
from hdstat.mixed.fitting.estimation import MixedEstimate
from hdstat.mixed.fitting.layout import Term
from hdstat.mixed.inference.small_sample import Curvature

RESIDUAL = "Residual"


class Component(NamedTuple):
    """A reported parameter, with its grouping factor and its kind, such as "variance"."""

    group: str
    kind: str
    parameter: Parameter


def label(group: str, name: str) -> str:
    """Name a component in one string."""
    return group if (group, name) == (RESIDUAL, "variance") else f"{group}: {name}"


def random_components(terms: Sequence[Term], covariances: Sequence[np.ndarray]) -> list[Component]:
    """List the variances and correlations of the random terms; as arrays, for stacks of each G."""
    found = []
    for term, G in zip(terms, covariances, strict=True):
        group, sd = term.grouping.name, np.sqrt(np.abs(G.diagonal(0, -2, -1))).T
        sd[sd == 0] = math.nan
        for j, name in enumerate(term.names):
            found.append(Component(group, "variance", Parameter(name, G.T[j, j], 0, math.inf)))
        for i, j in combinations(range(len(sd)), 2):
            value = G.T[j, i] / (sd[i] * sd[j])
            name = f"corr({term.names[i]}, {term.names[j]})"
            found.append(Component(group, "correlation", Parameter(name, value, -1, 1)))
    return found


def components(estimate: MixedEstimate, theta: np.ndarray, sigma2: float) -> list[Component]:
    """List the reported parameters at a value of `theta` and sigma2."""
    layout = estimate.layout
    found = random_components(layout.terms, estimate.covariances(theta, sigma2))
    strata = layout.strata
    names = [f"{strata.name}[{label}]" for label in strata.labels] if strata else ["variance"]
    for name, value in zip(names, estimate.variances(theta, sigma2), strict=True):
        found.append(Component(RESIDUAL, "variance", Parameter(name, value, 0, math.inf)))
    for parameter in function_parameters(estimate, theta) + correlation_parameters(estimate, theta):
        found.append(Component(RESIDUAL, "structure", parameter))
    return found


def function_parameters(estimate: MixedEstimate, theta: np.ndarray) -> list[Parameter]:
    """List the parameters of the variance function."""
    space = estimate.layout.space
    return space.function.describe(theta[space.variance]) if space.function else []


def correlation_parameters(estimate: MixedEstimate, theta: np.ndarray) -> list[Parameter]:
    """List the parameters of the residual correlation."""
    layout = estimate.layout
    if layout.structure is None or layout.series is None:
        return []
    return layout.structure.describe(theta[layout.space.correlation], layout.series.timing)


def values(estimate: MixedEstimate, theta: np.ndarray, sigma2: float) -> np.ndarray:
    """Return the values of the `components`."""
    return np.array([item.parameter.value for item in components(estimate, theta, sigma2)])


def standard_errors(
    estimate: MixedEstimate, curvature: Curvature, step: float = 1e-6
) -> np.ndarray:
    """Apply the delta method, along independent directions of one standard error each."""
    optimum, total = curvature.optimum, 0.0
    for direction in curvature.observed_root.T:
        move = optimum.chart.basis @ direction[:-1]
        growth = direction[-1] + optimum.at.rss_slope @ move
        # Where a standard error is huge, shorten the step so that the parameters stay in range.
        h = step / max(
            1.0, abs(growth), np.abs(move[optimum.at.system.space.n_random :]).max(initial=0)
        )
        up, down = (
            values(estimate, estimate.theta + m * move, estimate.sigma2 * math.exp(m * growth))
            for m in (h, -h)
        )
        total += ((up - down) / (2 * h)) ** 2
    return np.sqrt(total)


def series_covariance(estimate: MixedEstimate, label: Any) -> pd.DataFrame:
    """Build the matrix of `MixedResults.residual_covariance`."""
    layout, grouping = estimate.layout, estimate.layout.series_grouping
    if layout.series is None:
        raise InputError("The residuals are independent; residual_variances gives their variance.")
    index = np.arange(len(layout.series.order))
    if grouping:
        code = np.bincount(grouping.codes).argmax()
        if label is not None:
            code = match_labels([label], grouping.labels.tolist())[0]
        if code < 0:
            hint = suggestion(str(label), map(str, grouping.labels))
            raise InputError(f"{grouping.name!r} has no series {label!r}. {hint}")
        index = index[layout.sort(grouping.codes) == code]
    check_memory(4 * len(index) ** 2, "This series' covariance matrix", "See correlation_params.")
    rows, theta = layout.response.rows[index], estimate.theta
    factorise = factoriser(layout.structure, rows.first, rows.time, rows.share, rows.coords)
    matrix = factorise(theta[layout.space.correlation]).multiply(np.eye(len(index)))
    sd = np.sqrt(estimate.row_variances(layout.stratum_rank[rows.stratum], rows.covariate))
    times = pd.RangeIndex(1, len(index) + 1)
    if keys := layout.roles.coords:
        places = [layout.design.sample.columns[key][layout.series.order[index]] for key in keys]
        times = pd.MultiIndex.from_arrays(places, names=keys)
    elif key := layout.roles.time:
        sample = layout.design.sample
        column = (sample.columns | sample.labels)[key][layout.series.order[index]]
        times = pd.Index(np.asarray(column.to_pandas() if isinstance(column, Factor) else column))
        if key in sample.clocks and not isinstance(column, Factor):
            times = sample.clocks[key].stamps(column)
        times = times.rename(key)
    return pd.DataFrame(matrix * sd * sd[:, None], times, times)
