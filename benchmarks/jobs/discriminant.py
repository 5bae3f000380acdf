"""Classifiers and the graphical lasso on simulated columns with factors, skew and mixed units."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, within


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


def classifier(name):
    def kind():
        import hdstat as hd

        return getattr(hd.discriminant, name)

    def arrays(frame):
        y, X = frame["label"].to_numpy(), frame.drop(columns="label").to_numpy()
        return lambda: kind()(y, X).fit()

    return Job(
        name,
        {"60 x 15": (60, 15), "150 x 2,000": (150, 2000), "150 x 20,000": (150, 20_000)},
        classes,
        lambda frame: kind().from_formula("label ~ .", frame).fit(),
        answer=lambda result, frame: [result.error],
        arrays=arrays,
        predict=lambda result, frame: result.predict_proba(frame),
    )


def graph(frame):
    import hdstat as hd

    return hd.GraphicalLasso(frame).fit(0.4, tol=1e-6)


def graph_from_arrays(frame):
    X = frame.to_numpy()
    return lambda: graph(X)


GLASSO_FAST = (
    "{ S <- crossprod(scale(as.matrix(d), scale = FALSE)) / nrow(d); C <- glassoFast(S, 0.4)$wi; "
    "(sum(C * S) + 0.4 * sum(abs(C)) - 2 * sum(log(diag(chol(C))))) / ncol(S) }"
)

KINDS = ["SparseLDA", "Quadro", "Scout", "GLDA", "FAIR", "LPD", "ROAD", "SparseLogistic"]
JOBS = [
    *map(classifier, KINDS),
    Job(
        "GraphicalLasso",
        {"20 columns": 20, "200 columns": 200, "2,000 columns": 2000},
        lambda p: columns(150, p),
        graph,
        answer=lambda result, frame: [result.objective / frame.shape[1]],
        arrays=graph_from_arrays,
        peer=Peer("glassoFast", GLASSO_FAST, within(1e-5)),
        linear=False,
    ),
]
