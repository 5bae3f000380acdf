"""A table of residual models, and their covariance matrices from what a fit reports."""

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.tsa.arima_process import arma_acf

import hdstat as hd
from tests.mixed.dense import key, simulate

SERIES, PLACE = "subject:side", ["east", "north"]
MODELS = {
    "power by": {"variance": hd.PowerVariance("dose", by="arm"), "weights": "w"},
    "const power": {"variance": hd.ConstPowerVariance("dose"), "correlation": hd.AR1(SERIES, "t")},
    "exp of mean": {"variance": hd.ExpVariance(), "variance_by": "arm"},
    "arma": {"correlation": hd.ARMA(SERIES, "t", p=1, q=1), "variance_by": "arm"},
    "ma2": {"correlation": hd.ARMA(SERIES, "t", q=2), "weights": "w"},
    "antedependence": {"correlation": hd.Antedependence(SERIES, "t"), "variance_by": "t"},
    "separate": {"correlation": hd.Unstructured(SERIES, "t", by="arm")},
    "exponential": {"correlation": hd.Exponential(SERIES, coords=PLACE), "variance_by": "arm"},
    "spherical": {"correlation": hd.Spherical(SERIES, coords=PLACE, nugget=True)},
    "linear": {"correlation": hd.Linear(SERIES, "t")},
    "rational": {"correlation": hd.RationalQuadratic(SERIES, "t", nugget=True)},
    "matern": {"correlation": hd.Matern(SERIES, coords=PLACE, nugget=True)},
    "rough matern": {"correlation": hd.Matern(SERIES, coords=PLACE, nu=0.8)},
}


def frame_for(seed, **options):
    frame, rng = simulate(seed, **options), np.random.default_rng(seed)
    east, north = rng.uniform(0, 1, (2, len(frame)))
    return frame.assign(dose=np.exp(frame["x"] / 2), east=east + frame["t"], north=north)


def fit(name, frame, random=""):
    options = MODELS[name] if isinstance(name, str) else name
    result = hd.MixedModel.from_formula(f"y ~ x + t + arm {random}", frame, **options).fit()
    result.options = options
    return result


def same(frame, group):
    return np.equal.outer(*[pd.factorize(key(frame, group))[0]] * 2)


def correlation(structure, p, frame):
    kind, named, p = type(structure), p, p.to_numpy()
    where = frame[getattr(structure, "coords", None) or [structure.time]].to_numpy(float)
    d, t = np.linalg.norm(where[:, None] - where, axis=2), frame["t"].to_numpy()
    if kind is hd.AR1:
        return p[0] ** d
    if kind is hd.CompoundSymmetry:
        return np.full(d.shape, p[0])
    if kind is hd.Toeplitz:
        return np.r_[1, p][d.astype(int)]
    if kind is hd.ARMA:
        return arma_acf(np.r_[1, -p[: structure.p]], np.r_[1, p[structure.p :]], 30)[d.astype(int)]
    if kind is hd.Antedependence:
        return np.array([[p[min(a, b) : max(a, b)].prod() for a in range(5)] for b in range(5)])[
            t[:, None], t
        ]
    if kind is hd.Unstructured:
        found = np.zeros(d.shape)
        for arm in frame["arm"].unique():
            for a, b in zip(*np.triu_indices(5, 1), strict=True):
                cell = np.outer((frame["arm"] == arm) & (t == a), t == b)
                found[cell | cell.T] = named[f"arm[{arm}] corr({a}, {b})"]
        return found
    u, nu = np.maximum(d / p[0], 1e-12), getattr(structure, "nu", 1)
    shapes = {
        hd.Exponential: np.exp(-u),
        hd.Spherical: (1 - 1.5 * u + 0.5 * u**3) * (u < 1),
        hd.Linear: (1 - u) * (u < 1),
        hd.RationalQuadratic: 1 / (1 + u**2),
        hd.Matern: 2 ** (1 - nu) / special.gamma(nu) * u**nu * special.kv(nu, u),
    }
    return shapes[kind] * (1 - p[1:].sum())


def factor(function, p, frame, mean):
    v = frame[function.covariate].to_numpy() if function.covariate else mean
    if function.by:
        return v ** p[[f"power arm[{arm}]" for arm in frame["arm"]]].to_numpy()
    return np.exp(p["rate"] * v) if "rate" in p else p["constant"] + v ** p["power"]


def covariance(result, frame, effects=True):
    """Return the covariance of any rows, fitted or new."""
    options, variances = result.options, result.residual_variances
    sd = np.full(len(frame), np.sqrt(result.scale))
    if variances.index.name:
        sd = np.sqrt(variances.rename(str)[key(frame, variances.index.name)].to_numpy())
    if "weights" in options:
        sd = sd / np.sqrt(frame["w"].to_numpy())
    if "variance" in options:
        mean = result.predict(frame, level=list(result.cov_re)).to_numpy()
        sd = sd * factor(options["variance"], result.variance_params, frame, mean)
    C = np.eye(len(frame))
    if structure := options.get("correlation"):
        off = correlation(structure, result.correlation_params, frame)
        C = np.where(C == 1, 1, off * same(frame, structure.group))
    V = sd[:, None] * C * sd
    for group, G in result.cov_re.items() if effects else ():
        Z = frame.assign(Intercept=1.0)[G.columns].to_numpy(float)
        V += Z @ G.to_numpy() @ Z.T * same(frame, group)
    return V
