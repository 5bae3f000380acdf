"""Classifiers and covariance estimators on simulated columns with factors, skew and mixed units."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least, within


def columns(n, p):
    rng = np.random.default_rng(n + p)
    loadings = rng.standard_normal((5, p)) * (rng.random((5, p)) < 0.3)
    X = rng.standard_normal((n, 5)) @ loadings + rng.gamma(4, 0.5, (n, p))
    return pd.DataFrame(X).add_prefix("v")


def classes(shape):
    """Shift eight columns and widen four in a class that holds about a third of the rows."""
    X, rng = columns(*shape), np.random.default_rng(0)
    rare = rng.random(len(X)) < 0.35
    X.iloc[rare, :8] += 0.8
    X.iloc[rare, 8:12] *= 1.5
    labels = pd.Series(np.where(rare, "case", "control"), name="label")
    return pd.concat([labels, X * 10 ** rng.uniform(-2, 2, shape[1])], axis=1)


WIDE = {"60 x 15": (60, 15), "150 x 2,000": (150, 2000), "150 x 20,000": (150, 20_000)}
GENES = {"80 x 400": (80, 400), "80 x 2,000": (80, 2000), "80 x 20,000": (80, 20_000)}
TALL = {"100 x 20": (100, 20), "5,000 x 20": (5000, 20), "50,000 x 20": (50_000, 20)}


def classifier(model, sizes=WIDE, answer=None, peer=None):
    def kind():
        import hdstat as hd

        return getattr(hd.discriminant, model)

    def arrays(frame):
        y, X = frame["label"].to_numpy(), frame.drop(columns="label").to_numpy()
        return lambda: kind()(y, X).fit()

    return Job(
        model,
        sizes,
        classes,
        lambda frame: kind().from_formula("label ~ .", frame).fit(),
        answer=answer or (lambda result, frame: [result.error]),
        arrays=arrays,
        predict=lambda result, frame: result.predict_proba(frame),
        peer=peer,
    )


def scikit_learn_lda(frame):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    X = frame.drop(columns="label")
    fitted = LinearDiscriminantAnalysis(solver="lsqr").fit(X, frame["label"])
    return fitted.decision_function(X.head(5).to_numpy())


def logistic_scores(result, frame):
    """Return scores at the grid's sixth alpha: the folds, and so the choice, are not the peer's."""
    return result.model.fit(result.tuning["alpha"][5]).decision_function()[:5]


CV_GLMNET = """{
    X <- as.matrix(d[-1]); y <- as.numeric(d$label == "control")
    top <- glmnet(X, y, "binomial", nlambda = 3, lambda.min.ratio = 0.99)$lambda[1]
    grid <- top * exp(seq(log(0.95), log(0.005), length.out = 25))
    cv <- cv.glmnet(X, y, family = "binomial", lambda = grid, nfolds = 5, type.measure = "class")
    predict(cv$glmnet.fit, X[1:5, ], s = grid[6])
}"""


def tumours(shape):
    """Give each of K unequal classes ten shifted genes."""
    *size, K = shape
    X = columns(*size)
    codes = np.random.default_rng(0).choice(K, len(X), p=np.arange(2, K + 2) / (K * (K + 3) / 2))
    X.iloc[:, : 10 * K] += 1.5 * np.eye(K)[codes].repeat(10, axis=1)
    return pd.concat([pd.Series(np.array(list("ABCD"))[codes], name="label"), X], axis=1)


def signature(name, sizes):
    """Time a tuned fit beside cv.glmnet's defaults, whose own error is not nested."""
    call = """{
        cv <- cv.glmnet(X, y, family = if (nlevels(y) > 2) "multinomial" else "binomial",
                        type.measure = "class")
        1 - min(cv$cvm)
    }"""
    setup = "{ X <- as.matrix(d[-1]); y <- factor(d$label); set.seed(1) }"
    return classifier("SparseLDA")._replace(
        name=name,
        sizes=sizes,
        make=tumours,
        answer=lambda result, frame: [1 - result.error_by_size["cv_error"].min()],
        peer=Peer("glmnet", call, at_least(0.05), setup),
    )


def comparison(frame):
    import hdstat as hd

    return hd.discriminant.compare_classifiers("label ~ .", frame)


def estimator(name, sizes, make, fit, answer, peer=None, linear=False):
    """Describe a function of one matrix; `fit` takes the package and the matrix."""

    def call(matrix):
        import hdstat as hd

        return fit(hd, matrix)

    def arrays(frame):
        X = frame.to_numpy()
        return lambda: call(X)

    return Job(name, sizes, make, call, answer, arrays, peer=peer, linear=linear)


def widths(n, *counts):
    return {f"{n:,} x {p:,}": (n, p) for p in counts}


def heights(p, *counts):
    return {f"{n:,} x {p:,}": (n, p) for n in counts}


def rows(shape):
    return columns(*shape)


def banded(shape):
    import hdstat as hd

    X = hd.datasets.simulate_classes("ar2", *shape, zeros=1).iloc[:, 1:]
    return (X - X.mean()) / X.std(ddof=0)


def correlations(shape):
    return columns(*shape).corr()


def indefinite(shape):
    """Return correlations over the pairs of values that are left when a fifth go missing."""
    X = columns(*shape)
    return X.mask(np.random.default_rng(0).random(shape) < 0.2).corr()


def mean_square(result, frame):
    return [np.square(np.asarray(result)).mean()]


GLASSO_FAST = """{
    S <- crossprod(scale(as.matrix(d), scale = FALSE)) / nrow(d)
    C <- glassoFast(S, 0.4)$wi
    (sum(C * S) + 0.4 * sum(abs(C)) - 2 * sum(log(diag(chol(C))))) / ncol(S)
}"""


def statsmodels_clip(frame):
    from statsmodels.stats.correlation_tools import corr_clipped

    return mean_square(corr_clipped(frame.to_numpy()), frame)


JOBS = [
    signature("SparseLDA", {label: (*shape, 2) for label, shape in GENES.items()}),
    signature("SparseLDA, 4 classes", {"120 x 2,000": (120, 2000, 4)}),
    classifier("Quadro", TALL),
    classifier("Scout", TALL),
    *map(classifier, ["FAIR", "LPD", "ROAD"]),
    classifier(
        "GLDA",
        TALL,
        answer=lambda result, frame: result.decision_function()[:5],
        peer=Peer("scikit-learn", scikit_learn_lda, within(1e-5)),
    ),
    classifier(
        "SparseLogistic", answer=logistic_scores, peer=Peer("glmnet", CV_GLMNET, within(5e-3))
    ),
    Job(
        "compare_classifiers",
        {"60 x 15": (60, 15), "150 x 200": (150, 200)},
        classes,
        comparison,
        answer=lambda result, frame: [len(result)],
    ),
    estimator(
        "GraphicalLasso",
        widths(150, 20, 100, 1000),
        rows,
        lambda hd, X: hd.GraphicalLasso(X).fit(0.4, tol=1e-6),
        lambda result, frame: [result.objective / frame.shape[1]],
        Peer("glassoFast", GLASSO_FAST, within(1e-5)),
    ),
    estimator(
        "GraphicalLasso, AR(2)",
        widths(100, 200, 500, 1000),
        banded,
        lambda hd, X: hd.GraphicalLasso(X).fit(0.1, tol=1e-6),
        lambda result, frame: [result.objective / frame.shape[1]],
        Peer("glassoFast", GLASSO_FAST.replace("0.4", "0.1"), within(1e-5)),
    ),
    estimator(
        "GraphicalLasso, EBIC",
        widths(150, 20, 100, 1000),
        rows,
        lambda hd, X: hd.GraphicalLasso(X).fit(),
        lambda result, frame: [result.alpha],
    ),
    estimator(
        "GraphicalLasso, edge stability",
        widths(150, 20, 100, 300),
        rows,
        lambda hd, X: hd.GraphicalLasso(X).fit().edge_stability(),
        lambda result, frame: [len(result)],
    ),
    estimator(
        "GraphicalLasso, CV",
        widths(150, 10, 30, 300),
        rows,
        lambda hd, X: hd.GraphicalLasso(X).fit("cv"),
        lambda result, frame: [result.alpha],
    ),
    estimator(
        "kendall_tau",
        heights(30, 100, 2000, 20_000),
        lambda shape: rows(shape).round(2),
        lambda hd, X: hd.covariance.kendall_tau(X),
        mean_square,
        Peer("pcaPP", "mean(cor.fk(as.matrix(d))^2)", within(1e-10)),
        linear=True,
    ),
    estimator(
        "robust_covariance",
        widths(150, 20, 100, 1000),
        rows,
        lambda hd, X: hd.covariance.robust_covariance(X),
        mean_square,
    ),
    estimator(
        "catoni_variance",  # it calls catoni_mean twice
        heights(50, 100, 10_000, 100_000),
        rows,
        lambda hd, X: hd.covariance.catoni_variance(X),
        mean_square,
        linear=True,
    ),
    estimator(
        "nearest_psd",
        widths(30, 20, 100, 1000),
        indefinite,
        lambda hd, S: hd.covariance.nearest_psd(S),
        mean_square,
        Peer("statsmodels", statsmodels_clip, within(1e-10)),
    ),
    estimator(
        "nearest_psd, sup-norm",
        widths(30, 20, 60, 200),
        indefinite,
        lambda hd, S: hd.covariance.nearest_psd(S, "sup"),
        mean_square,
    ),
    estimator(
        "clime",
        widths(150, 20, 100, 1000),
        correlations,
        lambda hd, S: hd.covariance.clime(S, 0.3),
        mean_square,
    ),
]
