"""Sparse regression on simulated columns that share three factors and have unequal units."""

from functools import partial

import numpy as np
import pandas as pd

from jobs import Job, Peer, _regression_paths, at_least, within
from jobs._regression_paths import expression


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


def lasso_peers(family, tall=False):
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
    # scikit-learn is the fastest on tall data, and otherwise behind adelie.
    return peers + [Peer("scikit-learn", scikit_learn, within(0.05))] * tall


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


def inference_job(name, sizes, family):
    """Describe a tuned fit with its tests. Its time is to be read against the fit's alone."""
    plain = job(name, sizes, "PenalizedGLM", {"family": family} if family != "gaussian" else {})
    return Job(
        f"PenalizedGLM, {name} with p-values",
        sizes,
        plain.make,
        lambda frame: plain.fit(frame).pvalues,
        lambda pvalues, frame: [pvalues.min()],
        linear=False,
    )


R_PROBLEM = """{
    X <- as.matrix(d[-1]); y <- as.numeric(d$y)
    top <- max(abs(crossprod(X, y - mean(y)))) / length(y)
    alphas <- top * (if (ncol(X) > nrow(X)) 0.05 else 0.001)^seq(0, 1, length.out = 100)
}"""
SHAPES = {"200 x 300": (200, 300), "20,000 x 200": (20_000, 200), "1,000 x 10,000": (1000, 10_000)}
WIDE = {"60 x 200": (60, 200), "200 x 3,000": (200, 3000), "200 x 30,000": (200, 30_000)}
TALL = {"300 x 40": (300, 40), "10,000 x 60": (10_000, 60), "100,000 x 60": (100_000, 60)}
SQUARE = {"60 x 50": (60, 50), "300 x 250": (300, 250), "1,000 x 800": (1000, 800)}
# Where the peers are slowest, the sizes are fewer or smaller.
LESS_WIDE = dict(list(WIDE.items())[:2])
LESS_TALL = {"300 x 40": (300, 40), "3,000 x 60": (3000, 60), "30,000 x 60": (30_000, 60)}
LOGISTIC = {"family": "binomial"}
JOBS = [
    path_job("lasso path", SHAPES, "gaussian"),
    path_job("logistic path", SHAPES, "binomial"),
    *_regression_paths.JOBS,
    job("wide lasso", WIDE, "PenalizedGLM", peer=lasso_peers("gaussian")),
    job("tall lasso", TALL, "PenalizedGLM", peer=lasso_peers("gaussian", tall=True)),
    job("square lasso", SQUARE, "PenalizedGLM", peer=lasso_peers("gaussian"), linear=False),
    job("wide logistic lasso", LESS_WIDE, "PenalizedGLM", LOGISTIC, lasso_peers("binomial")),
    job("tall logistic lasso", LESS_TALL, "PenalizedGLM", LOGISTIC, lasso_peers("binomial")),
    inference_job("wide lasso", WIDE, "gaussian"),
    inference_job("tall lasso", TALL, "gaussian"),
    inference_job("wide logistic lasso", LESS_WIDE, "binomial"),
    job(
        "wide SCAD",
        {"200 x 3,000": (200, 3000)},
        "PenalizedGLM",
        {"penalty": "scad"},
        Peer("skglm", skglm, within(0.05)),
    ),
    job("wide", WIDE, "FGMM"),
    job("tall", TALL, "FGMM"),
]
