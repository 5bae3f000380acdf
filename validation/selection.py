"""Coverage of Heckman's estimators with normal and skewed errors, clusters and weights.

Run as ``python validation/selection.py [runs]``. It fails if a limit is missed.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import hdstat as hd

# Rows, rho, the excluded variable's coefficient, and the shape of a gamma error or None.
DESIGNS = [
    (200, 0.5, 0.7, None),
    (1000, 0.8, 0.7, None),
    (200, 0.0, 0.2, None),
    (200, 0.5, 0.2, None),
    (500, 0.4, 0.7, 16),
    (500, 0.0, 0.3, 4),
    (500, 0.4, 0.7, 2),
]
LIMIT = 0.91


def arrays(x, z, u, error, strength=0.7):
    """Return the outcome, whose slope is 1, and the columns of both equations."""
    W = np.column_stack([np.ones(len(x)), x, z])
    return np.where(0.3 + 0.7 * x + strength * z + u > 0, 1 + x + error, np.nan), W[:, :2], W


def draws(rng, n, rho, shape):
    """Return both variables, the selection's error and the outcome's."""
    x, z, u, v = rng.normal(size=(4, n))
    v = (rng.gamma(shape, size=n) - shape) / shape**0.5 if shape else v
    return x, z, u, rho * u + (1 - rho**2) ** 0.5 * v


def covers(result):
    """Tell whether the slope's 95% interval holds the truth."""
    low, high = result.conf_int().iloc[1]
    return low < 1 < high


def estimators(rng, n, rho, strength, shape):
    """Fit one data set by the default and by maximum likelihood."""
    model = hd.Heckman(*arrays(*draws(rng, n, rho, shape), strength))
    default = model.fit()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ml = model.fit("ml")
        covered = covers(ml)
    return {
        "default covers": covers(default),
        "ML covers": covered,
        "ML warns": bool(caught),
        "default RMSE": (default.params.iloc[1] - 1) ** 2,
        "ML RMSE": (ml.params.iloc[1] - 1) ** 2,
    }


def two_classes(rng, n, rho, strength, shape):
    """Fit the probit family to whether the outcome is above 1.5, and predict that for everyone."""
    x, z, u, error = draws(rng, n, rho, shape)
    y, X, W = arrays(x, z, u, error, strength)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = hd.Heckman(np.where(np.isnan(y), y, y > 1.5), X, W, family="probit").fit()
        covered = float(covers(result)) if result.converged else np.nan
    return {
        "converges": float(result.converged),
        "covers if so": covered,
        "bias of the share": result.predict(X).mean() - np.mean(1 + x + error > 1.5),
    }


def clustered(rng):
    """Fit 50 clusters of 20 rows, which share half of the variance of each variable and error."""
    groups = np.repeat(np.arange(50), 20)
    x, z, u, v = (rng.normal(size=(4, 50))[:, groups] + rng.normal(size=(4, 1000))) / 2**0.5
    data = arrays(x, z, u, 0.5 * u + 0.75**0.5 * v)
    return both_ways(data, groups=groups)


def weighted(rng):
    """Fit a sample that keeps a quarter of the rows with an outcome above 1."""
    x, z, u, v = rng.normal(size=(4, 2000))
    y, X, W = arrays(x, z, u, 0.5 * u + 0.75**0.5 * v)
    chance = np.where(y > 1, 0.25, 1.0)
    kept = rng.random(len(y)) < chance
    return both_ways((y[kept], X[kept], W[kept]), weights=1 / chance[kept])


def both_ways(data, **roles):
    """Fit with and without the weights or groups."""
    model = hd.Heckman(*data, **roles)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ml = model.fit("ml")
    return {
        "ignored": covers(hd.Heckman(*data).fit()),
        "default covers": covers(model.fit()),
        "ML covers": covers(ml),
        "ML warns": bool(caught),
    }


def main(runs=400):
    """Print the tables, and check the default's coverage."""
    rng = np.random.default_rng(2024)
    first = pd.DataFrame(
        {str(d): pd.DataFrame(estimators(rng, *d) for _ in range(runs)).mean() for d in DESIGNS}
    ).T
    first[["default RMSE", "ML RMSE"]] **= 0.5
    cases = {"clusters": clustered, "weights": weighted}
    second = pd.DataFrame(
        {name: pd.DataFrame(run(rng) for _ in range(runs)).mean() for name, run in cases.items()}
    ).T
    third = pd.DataFrame(
        {str(d): pd.DataFrame(two_classes(rng, *d) for _ in range(runs)).mean() for d in DESIGNS}
    ).T
    print(*(table.round(3).to_string() for table in (first, second, third)), sep="\n\n")
    if min(first["default covers"].min(), second["default covers"].min()) < LIMIT:
        raise SystemExit(f"The default interval covers less than {LIMIT}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
