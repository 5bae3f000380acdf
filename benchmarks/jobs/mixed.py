"""Mixed models on untidy simulated data at three sizes, and on standard workloads."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least, within
from jobs import _mixed_data as data
from jobs._gpboost import gpboost


def visits(n):
    """Simulate groups of very unequal sizes, with random slopes and serial correlation."""
    rng = np.random.default_rng(n)
    size = np.exp(0.7 * rng.standard_normal(n // 8))
    g = np.sort(rng.choice(len(size), n, p=size / size.sum()))
    t, x, noise = rng.uniform(0, 10, n), rng.standard_normal(n), rng.standard_normal(n)
    t = t[np.lexsort((t, g))]
    decay = np.exp(-np.diff(t, prepend=0).clip(0)) * (np.diff(g, prepend=-1) == 0)
    for i in np.flatnonzero(decay):
        noise[i] = decay[i] * noise[i - 1] + np.sqrt(1 - decay[i] ** 2) * noise[i]
    level, slope = rng.standard_normal((2, len(size)))[:, g]
    y = 0.5 * x + level + (0.2 + 0.3 * slope) * t + noise
    return pd.DataFrame({"y": y, "x": x, "t": t, "g": g}).sample(frac=1, random_state=0)


def long_series(n):
    """Simulate four AR(1) series with a tenth of the times missing."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(n)
    y = lfilter([1], [1, -0.8], rng.standard_normal((4, n * 10 // 36))) + rng.standard_normal(
        (4, 1)
    )
    g, t = np.indices(y.shape).reshape(2, -1)
    x = rng.standard_normal(y.size)
    return pd.DataFrame({"y": y.ravel() + x, "x": x, "t": t, "g": g}).sample(
        frac=0.9, random_state=0
    )


def smooth_series(n):
    """Simulate four irregularly timed series of smoothed noise, with some that is not."""
    from scipy.ndimage import gaussian_filter1d

    frame = long_series(n)
    rng = np.random.default_rng(n)
    fine = gaussian_filter1d(rng.standard_normal((4, 3 * n)), 15)
    tick = 10 * frame["t"] + rng.integers(0, 10, len(frame))
    y = frame["x"] + frame["g"] + 10 * fine[frame["g"], tick] + rng.normal(0, 0.6, len(frame))
    return frame.assign(t=tick / 10, y=y)


def many_levels(n):
    """Add a fixed factor of up to 300 levels."""
    frame = visits(n)
    codes = np.random.default_rng(0).integers(0, min(300, n // 10), n)
    return frame.assign(f=[f"f{code}" for code in codes], y=frame["y"] + np.sin(codes))


def ratings(raters):
    """Simulate six ratings a rater, on average, of 0.4 items a rater with skewed popularity."""
    rng, n, items = np.random.default_rng(raters), 6 * raters, raters * 2 // 5
    popularity = np.exp(1.5 * rng.standard_normal(items))
    g = np.r_[np.arange(raters), rng.integers(0, raters, n - raters)]
    item = rng.permutation(
        np.r_[np.arange(items), rng.choice(items, n - items, p=popularity / popularity.sum())]
    )
    x = rng.standard_normal(n)
    y = (
        x
        + rng.standard_normal(raters)[g]
        + 0.6 * rng.standard_normal(items)[item]
        + rng.standard_normal(n)
    )
    return pd.DataFrame({"y": y, "x": x, "g": g, "item": item})


def tested(model, structure=None):
    """Fit, with p-values on Satterthwaite's degrees of freedom wherever the peers give those."""
    result = model.fit()
    if structure is None:
        result.pvalues  # noqa: B018  (computed when first asked for)
    return result


def job(name, sizes, make, formula, peer, structure=None, linear=True, **options):
    def fit(frame):
        import hdstat as hd

        correlation = structure and getattr(hd, structure)("g", "t", **options)
        return tested(
            hd.MixedModel.from_formula(formula, frame, correlation=correlation), structure
        )

    def arrays(frame):
        import patsy

        import hdstat as hd

        X = np.asarray(patsy.dmatrix(formula.split("~")[1].split("+ (")[0], frame))
        groups = {name: frame[name].to_numpy() for name in ("g", "item") if name in frame}
        Z = np.c_[np.ones(len(X)), frame["t"]] if "(t |" in formula else None
        y, correlation = (
            frame["y"].to_numpy(),
            structure and getattr(hd, structure)(groups["g"], frame["t"].to_numpy(), **options),
        )
        return lambda: tested(hd.MixedModel(y, X, groups, Z, correlation=correlation), structure)

    return Job(
        f"MixedModel, {name}",
        sizes,
        make,
        fit,
        answer=lambda result, frame: [result.llf],
        arrays=arrays,
        predict=lambda result, frame: result.predict(frame, interval="prediction"),
        resample=(lambda result, frame: result.bootstrap(5)) if linear else None,
        peer=peer,
        linear=linear,
    )


def standard(name, make, formula, peer, correlation=(), **options):
    """Describe a workload of one size. `correlation` is a structure's name and arguments."""

    def fit(frame):
        import hdstat as hd

        structure = getattr(hd, correlation[0])(*correlation[1:]) if correlation else None
        model = hd.MixedModel.from_formula(formula, frame, correlation=structure, **options)
        return tested(model, structure)

    sizes, answer = {name: None}, lambda result, frame: [result.llf]
    return Job(f"MixedModel, {name}", sizes, lambda _: make(), fit, answer, peer=peer)


def assay():
    """Simulate 2,400 readings in unequal groups, whose error grows with the dose and the mean."""
    frame, rng = visits(2400), np.random.default_rng(1)
    dose, level = np.exp(frame["x"]), rng.standard_normal(300)[frame["g"]]
    noise = 0.3 * (0.5 + dose**0.7) * rng.standard_normal(len(frame))
    return frame.assign(dose=dose, y=10 + 2 * dose + level + noise)


def diaries():
    """Simulate 80 ARMA(1, 1) series of 33 days, with a tenth of the days missing."""
    from scipy.signal import lfilter

    rng, (g, t) = np.random.default_rng(2), np.indices((80, 33)).reshape(2, -1)
    noise = lfilter([1, 0.3], [1, -0.6], rng.standard_normal((80, 83)))[:, 50:].ravel()
    x = rng.standard_normal(len(g))
    frame = pd.DataFrame({"y": x + rng.standard_normal(80)[g] + noise, "x": x, "t": t, "g": g})
    return frame.sample(frac=0.9, random_state=0).sort_index()


def fields():
    """Simulate 20 fields of 100 scattered plots, with a spherical correlation and a nugget."""
    rng = np.random.default_rng(3)
    places = rng.uniform(0, 10, (20, 100, 2))
    u = np.minimum(np.linalg.norm(places[:, None] - places[:, :, None], axis=3) / 3, 1)
    root = np.linalg.cholesky(0.7 * (1 - 1.5 * u + 0.5 * u**3) + 0.3 * np.eye(100))
    x, noise = rng.standard_normal(2000), (root @ rng.standard_normal((20, 100, 1))).ravel()
    east, north = places.reshape(-1, 2).T
    g = np.arange(2000) // 100
    return pd.DataFrame({"y": x + noise, "x": x, "east": east, "north": north, "g": g})


def residual_model(name, make, formula, peer, argument, kind, *given, **options):
    """Describe a workload for one correlation structure or variance function."""

    def fit(frame):
        import hdstat as hd

        model = {argument: getattr(hd, kind)(*given, **options)}
        return hd.MixedModel.from_formula(formula, frame, **model).fit()

    sizes, answer = {name: None}, lambda result, frame: [result.llf]
    return Job(f"MixedModel, {name}", sizes, lambda _: make(), fit, answer, peer=peer)


def variance_job(name, kind, call, *covariate):
    llf = f"as.numeric(logLik(lme(y ~ dose, d, ~ 1 | g, weights = {call})))"
    peer = Peer("nlme", llf, at_least(1e-5 if covariate else 1e-2))  # nlme stops short of the mean
    return residual_model(name, assay, "y ~ dose + (1 | g)", peer, "variance", kind, *covariate)


def spatial_job(kind, call):
    peer = call and in_r("nlme", f"gls(y ~ x, d, {call}(c(3, 0.3), ~ east + north | g, TRUE))")
    options = {"coords": ["east", "north"], "nugget": True}
    name = f"{kind} correlation in space"
    return residual_model(name, fields, "y ~ x", peer, "correlation", kind, "g", **options)


def trial_job(name, kind, term, **options):
    formula = "y ~ base + arm * visit"
    peer, make = in_r("mmrm", f"mmrm({formula} + {term}, d)"), lambda: data.trial(4)
    return residual_model(name, make, formula, peer, "correlation", kind, "id", "t", **options)


def to_polars(frame):
    import polars

    return polars.DataFrame({name: frame[name].tolist() for name in frame})


def compiled(fixed, *random):
    """Return the packages in Rust that fit a model with independent residuals.

    Only glmm computes Satterthwaite's degrees of freedom in its fit, as our side does.
    """
    formula = " + ".join([fixed, *random])

    def glmm(frame):
        import glmm

        return [glmm.fit(frame, formula).loglik]

    def mixedlm_rs(frame):
        from mixedlm_rs import mixedlm

        slopes, group = random[0].strip("()").split(" | ")
        return [mixedlm(fixed, frame, groups=group, re_formula="~" + slopes).fit().llf]

    def mixedlm(frame):
        import mixedlm

        return [mixedlm.lmer(formula, frame).logLik().value]

    def lme_python(frame):
        import lme_python

        return [lme_python.lmer(formula, data=frame, reml=True).reml_criterion / -2]

    agree = at_least(1e-5)
    peers = [Peer("mixedlm", mixedlm, agree), Peer("lme-python", lme_python, agree, to_polars)]
    peers += [Peer("mixedlm-rs", mixedlm_rs, agree)] * (len(random) == 1)
    return [Peer("glmm", glmm, agree), *peers]


def many_job(count):
    """Describe `count` responses on 200 rows, each with its p-values."""

    def make(count):
        frame, rng = visits(200), np.random.default_rng(count)
        level, slope, noise = rng.standard_normal((3, count, 200))
        g, t = frame["g"].to_numpy(), frame["t"].to_numpy()
        Y = pd.DataFrame((level[:, g] + 0.3 * slope[:, g] * t + noise).T, frame.index)
        return pd.concat([frame.drop(columns="y"), Y.add_prefix("y")], axis=1)

    def fit(frame):
        import hdstat as hd

        model = hd.MixedModel.from_formula("~ x + t + (t | g)", frame)
        fits = model.fit_many(list(frame.columns[3:]))
        fits.qvalues  # noqa: B018
        return fits

    sizes, answer = {f"{count:,} responses": count}, lambda fits, frame: fits.llf.tolist()
    peer = Peer("glmm", glmm_each, at_least(1e-5))
    return Job("MixedModel, many responses", sizes, make, fit, answer, peer=peer)


def glmm_each(frame):
    import glmm

    columns = {name: frame[name].to_numpy() for name in frame}
    design = {name: columns.pop(name) for name in ("x", "t", "g")}
    return [glmm.fit(design | {"y": y}, "y ~ x + t + (1 + t | g)").loglik for y in columns.values()]


def in_r(package, call):
    return Peer(package, f"as.numeric(logLik({call}))", at_least(1e-5))


CROSSED = "y ~ x + (1 | g) + (1 | item)"
GPBOOST = gpboost("y", ["x"], ["g", "item"], lambda a, b: abs(a[0] / b[0] - 1) < 1e-3)
ROWS = {"400 rows": 400, "20,000 rows": 20_000, "200,000 rows": 200_000}
JOBS = [
    job(
        "slopes",
        {"200 rows": 200, "20,000 rows": 20_000, "200,000 rows": 200_000},
        visits,
        "y ~ x + t + (t | g)",
        compiled("y ~ x + t", "(1 + t | g)"),
    ),
    standard(
        "slopes, 600,000 rows",
        lambda: visits(600_000),
        "y ~ x + t + (t | g)",
        compiled("y ~ x + t", "(1 + t | g)"),
    ),
    standard(
        "unequal groups, 30,000 rows",
        lambda: visits(30_000),
        "y ~ x + t + (1 | g)",
        compiled("y ~ x + t", "(1 | g)"),
    ),
    many_job(2000),
    job(
        "slopes and continuous AR(1)",
        ROWS,
        visits,
        "y ~ x + t + (t | g)",
        in_r("nlme", "lme(y ~ x + t, d, ~ t | g, corCAR1(form = ~ t | g))"),
        "ContinuousAR1",
    ),
    job(
        "four long AR(1) series",
        ROWS,
        long_series,
        "y ~ x + (1 | g)",
        in_r("nlme", "lme(y ~ x, d, ~ 1 | g, corAR1(form = ~ t | g))"),
        "AR1",
    ),
    job(
        "four long Gaussian series",
        {"400 rows": 400, "4,000 rows": 4000, "40,000 rows": 40_000},
        smooth_series,
        "y ~ x + (1 | g)",
        in_r("nlme", "lme(y ~ x, d, ~ 1 | g, corGaus(form = ~ t | g, nugget = TRUE))"),
        "Gaussian",
        nugget=True,
    ),
    job(
        "a factor of 300 levels",
        {"400 rows": 400, "6,000 rows": 6000, "60,000 rows": 60_000},
        many_levels,
        "y ~ f + x + (1 | g)",
        compiled("y ~ f + x", "(1 | g)"),
    ),
    job(
        "crossed",
        {"100 x 40 levels": 100, "10,000 x 4,000": 10_000},
        ratings,
        CROSSED,
        [*compiled("y ~ x", "(1 | g)", "(1 | item)"), GPBOOST],
        linear=False,
    ),
    standard(
        "huge crossed, 50,000 x 20,000",
        lambda: ratings(50_000),
        CROSSED,
        GPBOOST,
    ),
    standard(
        "sleepstudy",
        data.sleepstudy,
        "Reaction ~ Days + (Days | Subject)",
        compiled("Reaction ~ Days", "(1 + Days | Subject)"),
    ),
    standard(
        "Ovary",
        data.ovary,
        "follicles ~ s + c + (1 | Mare)",
        in_r("nlme", "lme(follicles ~ s + c, d, ~ 1 | Mare, corAR1(form = ~ t | Mare))"),
        ("AR1", "Mare", "t"),
    ),
    standard(
        "nested scans",
        data.gaussian_scans,
        "y ~ cond + s + c + (1 | subject/trial)",
        None,
        ("Gaussian", "subject:trial", "t", True),
        variance_by="cond",
    ),
    standard(
        "trial with dropout",
        lambda: data.trial(4),
        "y ~ base + arm * visit",
        in_r("mmrm", "mmrm(y ~ base + arm * visit + us(visit | id), d)"),
        ("Unstructured", "id", "t"),
    ),
    variance_job("power variance", "PowerVariance", "varPower(form = ~ dose)", "dose"),
    variance_job("variance as a power of the mean", "PowerVariance", "varPower()"),
    variance_job("exponential variance", "ExpVariance", "varExp(form = ~ dose)", "dose"),
    variance_job(
        "constant plus power variance", "ConstPowerVariance", "varConstPower(form = ~ dose)", "dose"
    ),
    residual_model(
        "ARMA(1, 1)",
        diaries,
        "y ~ x + (1 | g)",
        in_r("nlme", "lme(y ~ x, d, ~ 1 | g, corARMA(form = ~ t | g, p = 1, q = 1))"),
        *("correlation", "ARMA", "g", "t", 1, 1),
    ),
    trial_job("antedependence", "Antedependence", "ad(visit | id)"),
    trial_job("unstructured by arm", "Unstructured", "us(visit | arm / id)", by="arm"),
    spatial_job("Exponential", "corExp"),
    spatial_job("Gaussian", "corGaus"),
    spatial_job("Spherical", "corSpher"),
    spatial_job("Linear", "corLin"),
    spatial_job("RationalQuadratic", "corRatio"),
    spatial_job("Matern", None),
    standard(
        "million rows",
        lambda: data.untidy(data.growth(8, 125_000, 0.0), 0.4),
        "y ~ t + x + (t | id)",
        compiled("y ~ t + x", "(1 + t | id)"),
    ),
    standard(
        "InstEval",
        data.insteval,
        "y ~ service + (1 | s) + (1 | d) + (1 | dept)",
        compiled("y ~ service", "(1 | s)", "(1 | d)", "(1 | dept)"),
    ),
]


def profiled(frame):
    import hdstat as hd

    result = hd.MixedModel.from_formula("y ~ x + t + (1 | g)", frame).fit(reml=False)
    result.variance_components  # noqa: B018  (computed when first asked for)
    return result


def sandwiched(frame):
    import hdstat as hd

    series = hd.Unstructured("id", "t")
    model = hd.MixedModel.from_formula("y ~ base + arm * visit", frame, correlation=series)
    result = model.fit(cov_type="cr2")
    result.df  # noqa: B018
    return result


JOBS += [
    Job(
        "MixedModel, profile intervals",
        {"400 rows": 400},
        visits,
        profiled,
        lambda result, frame: result.variance_components.iloc[-1, -2:].tolist(),
        peer=Peer(
            "lme4",
            'confint(lmer(y ~ x + t + (1 | g), d, REML = FALSE), "theta_", quiet = TRUE)[2, ]',
            within(1e-3),
        ),
    ),
    Job(
        "MixedModel, empirical errors",
        {"100 subjects": 100},
        lambda people: data.trial(4, people, 4),
        sandwiched,
        lambda result, frame: sorted(result.df),
        peer=Peer(
            "mmrm",
            "sort(unname(coef(summary(mmrm(y ~ base + arm * visit + us(visit | id), d, "
            'vcov = "Empirical-Bias-Reduced")))[, 3]))',
            within(0.05),
        ),
    ),
]
