"""The table of covariance parameters, with their intervals."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.hypotheses import t_quantile
from hdstat.core.progress import progress
from hdstat.mixed.inference.components import Component
from hdstat.mixed.inference.profile import Profile

#: The half-width, on the log or logit scale, below which Wald's interval is near the profile's.
NARROW = 0.25


def wald_table(found: list[Component], se: np.ndarray, alpha: float) -> pd.DataFrame:
    """Tabulate the components with Wald intervals, on the log or logit scale where bounded.

    The column `narrow` marks those that are so well determined that a profile adds little.
    """
    value, low, high = np.array([item.parameter[1:] for item in found], dtype=float).T
    value = np.clip(value, low, high)
    edge = np.array([item.kind == "correlation" for item in found]) & (np.abs(value) > 1 - 1e-10)
    value[edge] = np.sign(value[edge])
    se = np.where((value <= low) | (value >= high) | (se == 0), np.nan, se)
    with np.errstate(all="ignore"):  # each row takes one of the three forms
        plain = t_quantile(alpha, np.inf) * se * np.array([[-1], [1]])
        reach = plain * (1 / (value - low) + 1 / (high - value))
        logit = special.logit((value - low) / (high - low)) + reach
        lower, upper = np.select(
            [np.isinf(low), np.isinf(high)],
            [value + plain, low + (value - low) * np.exp(reach)],
            low + (high - low) * special.expit(logit),
        )
    index = [(item.group, item.parameter.name) for item in found]
    return pd.DataFrame(
        {"estimate": value, "se": se, "lower": lower, "upper": upper, "narrow": reach[1] < NARROW},
        pd.MultiIndex.from_tuples(index, names=["group", "parameter"]),
    )


def with_profiles(
    wald: pd.DataFrame, profile: Profile, alpha: float, rows: Iterable[int]
) -> pd.DataFrame:
    """Replace the intervals in some `rows` by the profile's, and add standard deviations."""
    values = wald[["estimate", "se", "lower", "upper"]].to_numpy(copy=True)
    root, rows = float(t_quantile(alpha, np.inf)), list(rows)
    for j in progress(rows, "Profiles", len(rows)):
        values[j, 2:] = profile.interval(j, root)
    variance = np.array([[item.kind == "variance"] for item in profile.components])
    roots = np.sqrt(np.where(variance, values[:, [0, 2, 3]], np.nan))
    names = ["estimate", "se", "lower", "upper", "sd", "sd_lower", "sd_upper"]
    return pd.DataFrame(np.hstack([values, roots]), wald.index, names)


def profile_curve(profile: Profile, j: int, alpha: float) -> pd.DataFrame:
    """Trace a component's profile to somewhat beyond its interval."""
    roots = float(t_quantile(alpha, np.inf)) * np.linspace(0.125, 1.25, 10)
    points = [(profile.components[j].parameter.value, 0.0)]
    points += [profile.end(j, side, root) for side in (-1, 1) for root in roots.tolist()]
    curve = pd.DataFrame(points, columns=["value", "deviance"])
    curve = curve[np.isfinite(curve["value"])].drop_duplicates("value")
    return curve.sort_values("value", ignore_index=True)
