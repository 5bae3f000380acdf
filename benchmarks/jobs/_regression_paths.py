"""Paths and their cross-validation for counts, classes, ridge, groups and sparse columns.

Every solver gets the same 100 alphas, and must meet the optimality conditions at each to 2e-5 of
the response's spread. A peer's tolerance is the loosest power of ten that was found to do so,
except that no ridge is asked for more than 1e-11, which leaves it less exact. On dense columns
that overshoots, so we ask 1e-5 of ourselves. adelie has no multinomial lasso by single
coefficients. skglm is timed on the sparse path alone: it compiles for ten seconds in each process,
and on the dense Poisson, ridge and group paths it was several times slower than adelie.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse, special

from jobs import Job, Peer, within

GROUP, TRIALS = 5, 8
COMPARED = [33, 66, 99]  # the steps at which the shares of deviance explained must agree
# The family, then the tolerances of glmnet and adelie.
KINDS = {
    "Poisson": ("poisson", 1e-10, 1e-9),
    "multinomial": ("multinomial", 1e-11, None),
    "binomial counts": ("binomial", 1e-9, 1e-10),
    "ridge": ("gaussian", 1e-11, 1e-11),
    "group lasso": ("gaussian", None, 1e-11),
    "sparse": ("gaussian", 1e-9, 1e-9),
}
TOL = dict.fromkeys(KINDS, 1e-5) | {"sparse": 2e-5}


def expression(size, binary=False):
    """Simulate 30 effects of falling size."""
    n, p = size
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, 3)) @ rng.normal(0, 0.5, (3, p)) + rng.standard_normal((n, p))
    y = X[:, :30] @ (np.resize([2, -2], 30) / np.arange(1, 31)) + rng.logistic(size=n)
    X = X * rng.lognormal(size=p) + 8
    names = ["y", *(f"g{j}" for j in range(p))]
    return pd.DataFrame(np.column_stack([y > 0 if binary else y, X]), columns=names)


def dense_data(size, kind):
    """Simulate standardised columns, orthonormal within any groups, and a response."""
    frame, rng = expression(size), np.random.default_rng(0)
    frame = (frame - frame.mean()) / frame.std(ddof=0)
    X = frame.to_numpy()[:, 1:]
    eta = X[:, :30] @ (rng.normal(0, 2, (30, 4)) / np.arange(2, 32)[:, None])
    index = eta[:, 0] / eta[:, 0].std()
    if kind == "Poisson":
        frame["y"] = rng.poisson(np.exp(1 + 0.6 * index))
    elif kind == "multinomial":
        frame["y"] = (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    elif kind == "binomial counts":
        frame["y"] = rng.binomial(TRIALS, 1 / (1 + np.exp(-index)))
    elif kind == "group lasso":
        parts = [np.linalg.qr(part)[0] for part in np.split(X, X.shape[1] // GROUP, axis=1)]
        frame = pd.DataFrame(np.c_[frame["y"], np.hstack(parts) * len(X) ** 0.5], columns=[*frame])
    return frame


def triplets(size):
    """Simulate a matrix with 100 entries in each column, as a frame whose first rows hold y."""
    (n, p), rng = size, np.random.default_rng(0)
    i = (rng.integers(0, n // 100, (p, 100)) + np.arange(0, n, n // 100)).ravel()
    j, x = np.repeat(np.arange(p), 100), rng.integers(1, 6, 100 * p)
    y = np.bincount(i, x * (j < 200) * rng.normal(0, 0.3, p)[j], n) + rng.standard_normal(n)
    return pd.DataFrame({"i": i, "j": j, "x": x, "y": np.pad(y.round(4), (0, len(i) - n))})


def compressed(frame, ones):
    """Return the matrix of `triplets`, after a column of `ones` or none, and y."""
    i, x, y = (np.asarray(frame[name]) for name in "ixy")
    n = (i.max() // 100 + 1) * 100
    starts = np.append([0] * ones, n * ones + np.arange(0, len(i) + 1, 100))
    rows, values = np.r_[np.arange(n * ones), i].astype(np.int32), np.r_[np.ones(n * ones), x]
    return sparse.csc_matrix((values, rows, starts.astype(np.int32)), (n, len(starts) - 1)), y[:n]


def model(kind, frame):
    import hdstat as hd

    if kind == "sparse":
        return hd.PenalizedGLM(*compressed(frame, True)[::-1])
    formula = f"cbind(y, {TRIALS} - y) ~ ." if kind == "binomial counts" else "y ~ ."
    groups = np.arange(frame.shape[1] - 1) // GROUP if kind == "group lasso" else None
    penalty = "ridge" if kind == "ridge" else "lasso"
    return hd.PenalizedGLM.from_formula(
        formula, frame, penalty, KINDS[kind][0], column_groups=groups
    )


def prepare(kind, frame):
    """Return standardised columns, the response and the alphas of our default path."""
    if kind == "sparse":
        X, y = compressed(frame, False)
        X.data /= np.sqrt(X.power(2).mean(axis=0).A1 - X.mean(axis=0).A1 ** 2).repeat(100)
    else:
        X, y = np.asfortranarray(frame.to_numpy()[:, 1:]), frame["y"].to_numpy(float)
    y = y / TRIALS if kind == "binomial counts" else y
    pulls = (X.T @ (y - y.mean()) / len(y)).reshape(-1, GROUP if kind == "group lasso" else 1)
    first, last = 1000 if kind == "ridge" else 1, 0.05 if X.shape[1] > len(y) else 0.001
    return X, y, np.sqrt((pulls**2).mean(axis=1).max()) * np.geomspace(first, last, 100)


def deviance(kind, eta, y):
    if kind == "Poisson":
        return 2 * special.kl_div(y, np.exp(eta))
    if kind == "binomial counts":
        return 2 * (np.logaddexp(0, eta) - y * eta - special.entr(y) - special.entr(1 - y))
    return (y - eta) ** 2


def adelie(kind, X, y, alphas):
    import adelie as ad

    family, _, tol = KINDS[kind]
    fit = ad.grpnet(
        ad.matrix.sparse(X) if kind == "sparse" else X,
        getattr(ad.glm, family)(y),
        groups=np.arange(0, X.shape[1], GROUP if kind == "group lasso" else 1),
        alpha=1.0 * (kind != "ridge"),
        lmda_path=alphas,
        tol=tol,
        irls_tol=tol,
        early_exit=False,
        progress_bar=False,
    )
    return fit.intercepts, fit.betas


def skglm(kind, X, y, alphas):
    from skglm import datafits, penalties, solvers

    solver = solvers.AndersonCD(tol=TOL[kind] * y.std())
    coef = solver.path(X, y, datafits.Quadratic(), penalties.L1(1.0), alphas)[1]
    return coef[-1], coef[:-1].T


def predictor(intercepts, slopes, X):
    eta = slopes @ X.T
    return (eta.toarray() if sparse.issparse(eta) else eta) + intercepts[:, None]


def explained(solve, kind, given):
    (X, y, _), (intercepts, slopes) = given, solve(kind, *given)
    slopes = slopes[COMPARED].toarray() if sparse.issparse(slopes) else slopes[COMPARED]
    link = {"Poisson": np.log, "binomial counts": special.logit}.get(kind, np.positive)
    left = deviance(kind, predictor(intercepts[COMPARED], slopes, X), y).sum(axis=1)
    return 1 - left / deviance(kind, link(y.mean()), y).sum()


def least_error(solve, kind, given):
    (X, y, alphas), total = given, 0
    solve(kind, X, y, alphas)
    for out in (np.arange(len(y)) % 10 == fold for fold in range(10)):
        rest = X[~out] if kind == "sparse" else X.T.compress(~out, axis=1).T
        eta = predictor(*solve(kind, rest, y[~out], alphas), X[out])
        total += deviance(kind, eta, y[out]).sum(axis=1)
    return [np.log(total.min() / len(y))]


def glmnet(kind):
    """Return R code that prepares the data, and the arguments of a fit."""
    family, tol = KINDS[kind][:2]
    data = "X <- as.matrix(d[-1]); y <- d$y; s <- 1"
    if kind == "sparse":
        data = """n <- (max(d$i) %/% 100 + 1) * 100; y <- d$y[1:n]
        X <- Matrix::sparseMatrix(d$i + 1, d$j + 1, x = d$x, dims = c(n, max(d$j) + 1))
        s <- sqrt(Matrix::colMeans(X^2) - Matrix::colMeans(X)^2)"""
    Y = {"multinomial": "diag(4)[y + 1, ]", "binomial": f"y <- cbind({TRIALS} - y, y) / {TRIALS}"}
    setup = f"""{{
        {data}; Y <- ({Y.get(family, "y")})
        top <- max(abs(Matrix::crossprod(X, scale(Y, scale = FALSE)) / s)) / nrow(X)
        ends <- c({1000 if kind == "ridge" else 1}, if (ncol(X) > nrow(X)) 0.05 else 0.001)
        alphas <- top * exp(seq(log(ends[1]), log(ends[2]), length.out = 100))
    }}"""
    own = f"alpha = {int(kind != 'ridge')}, lambda = alphas, thresh = {tol}, maxit = 1e7"
    return setup, f'X, y, family = "{family}", {own}'


def jobs(kind, sizes):
    """Describe a path and its cross-validation at the first of the `sizes`.

    The Python peers do not standardise each fold afresh, so their least errors differ a little.
    """
    _, by_glmnet, by_adelie = KINDS[kind]
    path, tuning, ready = [], [], partial(prepare, kind)
    if by_glmnet:
        (setup, call), steps = glmnet(kind), ", ".join(str(k + 1) for k in COMPARED)
        least = f"log(min(cv.glmnet({call}, foldid = 1 + (seq_len(nrow(X)) - 1) %% 10)$cvm))"
        path.append(Peer("glmnet", f"glmnet({call})$dev.ratio[c({steps})]", within(1e-3), setup))
        tuning.append(Peer("glmnet", least, within(0.01), setup))
    if by_adelie:
        path.append(Peer("adelie", partial(explained, adelie, kind), within(1e-3), ready))
        tuning.append(Peer("adelie", partial(least_error, adelie, kind), within(0.05), ready))
    if kind == "sparse":
        path.append(Peer("skglm", partial(explained, skglm, kind), within(1e-3), ready))
    make = triplets if kind == "sparse" else partial(dense_data, kind=kind)

    def tuned(frame):
        own = model(kind, frame)
        return own.fit(folds=np.arange(len(own.design.y)) % 10, tol=TOL[kind])

    return [
        Job(
            f"PenalizedGLM, {kind} path",
            sizes,
            make,
            lambda frame: model(kind, frame).fit_path(tol=TOL[kind]),
            lambda result, frame: result.table["rsquared"].iloc[COMPARED],
            peer=path,
            linear=False,
        ),
        Job(
            f"PenalizedGLM, {kind} cross-validation",
            dict(list(sizes.items())[:1]),
            make,
            tuned,
            lambda result, frame: [np.log(result.tuning["score"].min())],
            peer=tuning,
            linear=False,
        ),
    ]


DENSE = {"200 x 3,000": (200, 3000), "5,000 x 100": (5000, 100)}
SPARSE = {"10,000 x 5,000": (10_000, 5000), "100,000 x 50,000": (100_000, 50_000)}
JOBS = [job for kind in KINDS for job in jobs(kind, SPARSE if kind == "sparse" else DENSE)]
