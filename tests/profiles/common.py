"""Small models, and the likelihood by dense algebra."""

import numpy as np
from scipy.linalg import block_diag

import hdstat as hd

BEAM = hd.FreeFreeBeam(length=1250, width=115, thickness=95)
ROLES = {"position": "x", "level": "level", "replicate": "replicate"}
KINDS = ["independent", "ar1", "gaussian"]
simulate = hd.datasets.simulate_profiles


def build(data, correlation="independent", formula="deflection ~ force", **options):
    options = ROLES | {"shape": BEAM} | options
    return hd.ProfileModel.from_formula(formula, data, correlation=correlation, **options)


def small(seed=0, **options):
    sizes = {"n_levels": 8, "n_replicates": 4, "n_points": 12, "shifts": [3], "initial_sd": 1.0}
    return simulate(seed=seed, **sizes | options)


def untidy(seed=0, uneven=True, **options):
    """Simulate levels of 2 to 5 scans, in shuffled rows, on a grid with a hole or no pattern."""
    data = small(seed, **{"n_levels": 6, "n_replicates": 5, "n_points": 10} | options)
    rng, grid = np.random.default_rng(seed), np.unique(data["x"])
    data = data[(data["replicate"] <= 2 + data["level"] % 4) & (data["x"] != grid[3])]
    if uneven:
        moved = np.clip(grid + rng.uniform(-45, 45, len(grid)), 0, 1250)
        data = data.assign(x=moved[np.searchsorted(grid, data["x"])])
    return data.sample(frac=1, random_state=seed)


def design_matrix(data, shifts, baseline=True):
    points = (data["x"].to_numpy()[:, None] == np.unique(data["x"])).astype(float)
    later = [(data["level"] > h).to_numpy()[:, None] * points for h in [0] * baseline + shifts]
    return np.column_stack([data["force"] * BEAM(data["x"]), *later])


def dense_fit(data, result):
    """Return the log-likelihood, slope, its variance and the means at a fit's covariance."""
    data = data.sort_values(["level", "replicate", "x"])
    lag = np.abs(np.subtract.outer(*[np.unique(data["x"])] * 2)) / result.grid_step
    found, variances = result.correlation_params, result.variance_components
    R = np.eye(len(lag))
    if "rho" in found:
        R = found["rho"] ** lag.round(9)
    if "lambda" in found:
        R = R + (1 - R) * (1 - found.get("nugget", 0)) * np.exp(-found["lambda"] * lag**2)
    counts = result.model.levels["profiles"]
    V = block_diag(
        *(
            variances["level"] + np.kron(np.eye(m), variances["profile"] + point * R)
            for m, point in zip(counts, result.point_variances, strict=True)
        )
    )
    X, y = design_matrix(data, result.shifts, result.baseline), data["deflection"]
    cov = np.linalg.inv(X.T @ np.linalg.solve(V, X))
    beta = cov @ X.T @ np.linalg.solve(V, y)
    resid = y - X @ beta
    deviance = np.linalg.slogdet(2 * np.pi * V)[1] + resid @ np.linalg.solve(V, resid)
    return -deviance / 2, beta[0], cov[0, 0], y - resid
