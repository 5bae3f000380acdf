"""Sparse regression on simulated columns that share three factors and have unequal units."""

from functools import partial

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least, within


def expression(size, binary=False):
    """Simulate 30 effects of falling size."""
    n, p = size
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, 3)) @ rng.normal(0, 0.5, (3, p)) + rng.standard_normal((n, p))
    y = X[:, :30] @ (np.resize([2, -2], 30) / np.arange(1, 31)) + rng.logistic(size=n)
    X = X * rng.lognormal(size=p) + 8
    names = ["y", *(f"g{j}" for j in range(p))]
    return pd.DataFrame(np.column_stack([y > 0 if binary else y, X]), columns=names)


def job(name, sizes, model, options=None, peer=None, linear=True):
    options = options or {}

    def fit(frame):
        import hdstat as hd

        return getattr(hd, model).from_formula("y ~ .", frame, **options).fit(**folds(frame))

    def folds(frame):
        return {} if model == "FGMM" else {"folds": np.arange(len(frame)) % 10}

    def arrays(frame):
        import hdstat as hd

        y, X = frame["y"].to_numpy(), np.c_[np.ones(len(frame)), frame.to_numpy()[:, 1:]]
        return lambda: getattr(hd, model)(y, X, **options).fit(**folds(frame))

    def answer(result, frame):
        return [result.llf if model == "FGMM" else np.log(result.tuning["score"].min())]

    return Job(
        f"{model}, {name}",
        sizes,
        lambda size: expression(size, "family" in options),
        fit,
        answer=answer,
        arrays=arrays,
        predict=lambda result, frame: result.predict(frame),
        resample=(lambda result, frame: result.test_exogeneity(n_boot=199))
        if model == "FGMM"
        else None,
        peer=peer,
        linear=linear,
    )


def by_folds(frame, solve, binomial):
    """Cross-validate ``solve(X, y, alphas)``, which returns intercepts and rows of slopes."""
    y, X = frame["y"].to_numpy(), frame.to_numpy()[:, 1:]
    X, folds = (X - X.mean(axis=0)) / X.std(axis=0), np.arange(len(y)) % 10
    top = np.abs((y - y.mean()) @ X).max() / len(y)
    alphas, total = top * np.geomspace(1, 0.05 if X.shape[1] > len(y) else 0.001, 100), 0
    solve(np.asfortranarray(X), y, alphas)
    for out in (folds == fold for fold in range(10)):
        intercepts, slopes = solve(X.T.compress(~out, axis=1).T, y[~out], alphas)
        eta, seen = slopes @ X[out].T + intercepts[:, None], y[out]
        total += (2 * (np.logaddexp(0, eta) - seen * eta) if binomial else (seen - eta) ** 2).sum(1)
    return [np.log(total.min() / len(y))]


def adelie(frame, binomial):
    import adelie as ad

    def solve(X, y, alphas):
        glm = ad.glm.binomial(y) if binomial else ad.glm.gaussian(y)
        fit = ad.grpnet(X, glm, lmda_path=alphas, early_exit=False, progress_bar=False)
        return fit.intercepts, fit.betas

    return by_folds(frame, solve, binomial)


def scikit_learn(frame):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    y, X = frame["y"].to_numpy(), frame.to_numpy()[:, 1:]
    folds, eps = PredefinedSplit(np.arange(len(y)) % 10), 0.05 if X.shape[1] > len(y) else 0.001
    fit = LassoCV(eps=eps, cv=folds).fit((X - X.mean(axis=0)) / X.std(axis=0), y)
    return [np.log(fit.mse_path_.mean(axis=1).min())]


def skglm(frame):
    from skglm.datafits import Quadratic
    from skglm.penalties import SCAD
    from skglm.solvers import AndersonCD

    def solve(X, y, alphas):
        solver = AndersonCD(ws_strategy="subdiff")
        coef = solver.path(X, y, Quadratic(), SCAD(alphas[0], 3.7), alphas)[1]
        return coef[-1], coef[:-1].T

    return by_folds(frame, solve, False)


def lasso_peers(family):
    """Return the packages that cross-validate a lasso.

    glmnet has another grid of alphas, and the others do not standardise each fold afresh. So the
    least errors differ by up to a few percent on 60 rows.
    """
    folds = "foldid = 1 + (seq_len(nrow(d)) - 1) %% 10"
    glmnet = f'log(min(cv.glmnet(as.matrix(d[-1]), d$y, family = "{family}", {folds})$cvm))'
    peers = [
        Peer("glmnet", glmnet, within(0.01)),
        Peer("adelie", partial(adelie, binomial=family == "binomial"), within(0.05)),
    ]
    return peers + [Peer("scikit-learn", scikit_learn, within(0.05))] * (family == "gaussian")


def path_job(name, sizes, family):
    """Describe a path over given alphas. At the last, our objective must match the peer's."""

    def make(size):
        frame = expression(size, family == "binomial")
        X = frame.iloc[:, 1:]
        return pd.concat([frame["y"], (X - X.mean()) / X.std(ddof=0)], axis=1)

    def problem(frame):
        y, X = np.asarray(frame["y"]), np.asfortranarray(frame.to_numpy()[:, 1:])
        top = np.abs((y - y.mean()) @ X).max() / len(y)
        return X, y, top * np.geomspace(1, 0.05 if X.shape[1] > len(y) else 0.001, 100)

    def objective(X, y, alpha, intercept, slopes):
        used = np.flatnonzero(slopes)
        eta = intercept + X[:, used] @ slopes[used]
        loss = np.logaddexp(0, eta) - y * eta if family == "binomial" else (y - eta) ** 2 / 2
        return [-loss.mean() - alpha * np.abs(slopes).sum()]

    def fit(frame):
        import hdstat as hd

        return hd.PenalizedGLM.from_formula("y ~ .", frame, family=family).fit_path()

    def answer(result, frame):
        (X, y, alphas), last = problem(frame), result.params.to_numpy()[-1]
        return objective(X, y, alphas[-1], last[0], last[1:])

    def by_adelie(given):
        import adelie as ad

        X, y, alphas = given
        glm = getattr(ad.glm, family)(y)
        fit = ad.grpnet(X, glm, lmda_path=alphas, early_exit=False, progress_bar=False)
        return objective(X, y, alphas[-1], fit.intercepts[-1], fit.betas[-1].toarray()[0])

    def by_scikit_learn(given):
        from sklearn.linear_model import lasso_path

        X, y, alphas = given
        slopes = lasso_path(X, y - y.mean(), alphas=alphas)[1][:, -1]
        return objective(X, y, alphas[-1], y.mean(), slopes)

    loss = "log1p(exp(eta)) - y * eta" if family == "binomial" else "(y - eta)^2 / 2"
    glmnet = f"""{{
        fit <- glmnet(X, y, "{family}", lambda = alphas, standardize = FALSE)
        eta <- predict(fit, X, s = alphas[100])
        -mean({loss}) - alphas[100] * sum(abs(fit$beta[, ncol(fit$beta)]))
    }}"""
    agree = at_least(1e-9)
    peers = [Peer("glmnet", glmnet, agree, R_PROBLEM), Peer("adelie", by_adelie, agree, problem)]
    peers += [Peer("scikit-learn", by_scikit_learn, agree, problem)] * (family == "gaussian")
    return Job(f"PenalizedGLM, {name}", sizes, make, fit, answer, peer=peers, linear=False)


def counts_or_classes(size, family):
    """Simulate standardised columns, with a count or one of four classes."""
    frame, rng = expression(size), np.random.default_rng(0)
    X = frame.iloc[:, 1:]
    X = (X - X.mean()) / X.std(ddof=0)
    effects = rng.normal(0, 2, (30, 4)) / np.arange(2, 32)[:, None]
    eta = X.to_numpy()[:, :30] @ effects
    if family == "poisson":
        y = rng.poisson(np.exp(1 + 0.6 * eta[:, 0] / eta[:, 0].std()))
    else:
        y = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    return pd.concat([pd.Series(y, name="y"), X], axis=1)


def family_jobs(family, sizes):
    """Describe a path and its cross-validation, with every solver near a violation of 1e-5."""

    def model(frame):
        import hdstat as hd

        return hd.PenalizedGLM.from_formula("y ~ .", frame, family=family)

    def grid(frame):
        y, X = np.asarray(frame["y"]), np.asfortranarray(frame.to_numpy()[:, 1:])
        Y = np.eye(4)[y] if family == "multinomial" else 1.0 * y
        top = np.abs((Y - Y.mean(axis=0)).T @ X).max() / len(y)
        return X, Y, top * np.geomspace(1, 0.05 if X.shape[1] > len(y) else 0.001, 100)

    def by_adelie(given):
        import adelie as ad

        X, Y, alphas = given
        own = {"lmda_path": alphas, "tol": 1e-10, "irls_tol": 1e-10}
        fit = ad.grpnet(X, getattr(ad.glm, family)(Y), early_exit=False, progress_bar=False, **own)
        return [fit.devs[-1]]

    setup = f"""{{
        X <- as.matrix(d[-1]); y <- d$y
        Y <- if ("{family}" == "multinomial") diag(4)[y + 1, ] else as.matrix(y)
        top <- max(abs(crossprod(X, scale(Y, scale = FALSE)))) / length(y)
        alphas <- top * (if (ncol(X) > nrow(X)) 0.05 else 0.001)^seq(0, 1, length.out = 100)
    }}"""
    call = f'X, y, family = "{family}", lambda = alphas, thresh = 1e-10, maxit = 1e7'
    peers = [Peer("glmnet", f"tail(glmnet({call})$dev.ratio, 1)", within(1e-3), setup)]
    peers += [Peer("adelie", by_adelie, within(1e-3), grid)] * (family == "poisson")
    folds = "foldid = 1 + (seq_along(y) - 1) %% 10"
    make = partial(counts_or_classes, family=family)
    return [
        Job(
            f"PenalizedGLM, {family} path",
            sizes,
            make,
            lambda frame: model(frame).fit_path(tol=1e-5),
            lambda result, frame: [result.table["rsquared"].iloc[-1]],
            peer=peers,
            linear=False,
        ),
        Job(
            f"PenalizedGLM, {family} cross-validation",
            dict(list(sizes.items())[:2]),
            make,
            lambda frame: model(frame).fit(folds=np.arange(len(frame)) % 10, tol=1e-5),
            lambda result, frame: [np.log(result.tuning["score"].min())],
            peer=Peer("glmnet", f"log(min(cv.glmnet({call}, {folds})$cvm))", within(0.01), setup),
            linear=False,
        ),
    ]


def triplets(size):
    """Simulate a matrix with 100 entries in each column, as a frame whose first rows hold y."""
    (n, p), rng = size, np.random.default_rng(0)
    i = (rng.integers(0, n // 100, (p, 100)) + np.arange(0, n, n // 100)).ravel()
    j, x = np.repeat(np.arange(p), 100), rng.integers(1, 6, 100 * p)
    y = np.bincount(i, x * (j < 200) * rng.normal(0, 0.3, p)[j], n) + rng.standard_normal(n)
    return pd.DataFrame({"i": i, "j": j, "x": x, "y": np.pad(y.round(4), (0, len(i) - n))})


def sparse_path(frame):
    from scipy import sparse

    import hdstat as hd

    i, j, x, y = (np.asarray(frame[name]) for name in "ijxy")
    X = sparse.csc_array((x, i, np.arange(0, len(j) + 1, 100)))
    X = sparse.hstack([sparse.csc_array(np.ones((X.shape[0], 1))), X], format="csc")
    return hd.PenalizedGLM(y[: X.shape[0]], X).fit_path(min_ratio=0.01, tol=1e-5)


SPARSE = Job(
    "PenalizedGLM, sparse path",
    {"10,000 x 5,000": (10_000, 5000), "100,000 x 50,000": (100_000, 50_000)},
    triplets,
    sparse_path,
    lambda result, frame: [result.table["rsquared"].iloc[-1]],
    peer=Peer(
        "glmnet",
        "tail(glmnet(X, y, lambda.min.ratio = 0.01, thresh = 1e-10)$dev.ratio, 1)",
        within(1e-3),
        "{X <- Matrix::sparseMatrix(d$i + 1, d$j + 1, x = d$x); y <- d$y[seq_len(nrow(X))]}",
    ),
    linear=False,
)
R_PROBLEM = """{
    X <- as.matrix(d[-1]); y <- as.numeric(d$y)
    top <- max(abs(crossprod(X, y - mean(y)))) / length(y)
    alphas <- top * (if (ncol(X) > nrow(X)) 0.05 else 0.001)^seq(0, 1, length.out = 100)
}"""
SHAPES = {"200 x 300": (200, 300), "50,000 x 200": (50_000, 200), "1,000 x 10,000": (1000, 10_000)}
WIDE = {"60 x 200": (60, 200), "200 x 3,000": (200, 3000), "200 x 30,000": (200, 30_000)}
TALL = {"300 x 40": (300, 40), "10,000 x 60": (10_000, 60), "100,000 x 60": (100_000, 60)}
SQUARE = {"60 x 50": (60, 50), "300 x 250": (300, 250), "1,000 x 800": (1000, 800)}
MIXED = {"200 x 300": (200, 300), "200 x 3,000": (200, 3000), "5,000 x 100": (5000, 100)}
LOGISTIC = {"family": "binomial"}
JOBS = [
    path_job("lasso path", SHAPES, "gaussian"),
    path_job("logistic path", SHAPES, "binomial"),
    *family_jobs("poisson", MIXED),
    *family_jobs("multinomial", MIXED),
    SPARSE,
    job("wide lasso", WIDE, "PenalizedGLM", peer=lasso_peers("gaussian")),
    job("tall lasso", TALL, "PenalizedGLM", peer=lasso_peers("gaussian")),
    job("square lasso", SQUARE, "PenalizedGLM", peer=lasso_peers("gaussian"), linear=False),
    job("wide logistic lasso", WIDE, "PenalizedGLM", LOGISTIC, lasso_peers("binomial")),
    job("tall logistic lasso", TALL, "PenalizedGLM", LOGISTIC, lasso_peers("binomial")),
    job("wide SCAD", WIDE, "PenalizedGLM", {"penalty": "scad"}, Peer("skglm", skglm, within(0.05))),
    job("wide", WIDE, "FGMM"),
    job("tall", TALL, "FGMM"),
]
