"""The textbook's formulas on n x n matrices, built from what a fit reports and nothing else."""

import numpy as np
import pandas as pd
import patsy
import scipy.linalg

import hdstat as hd


def simulate(seed, subjects=8, visits=5, keep=0.85, jitter=0.0):
    """Simulate subjects in two arms and some sites, with two sides, crossed raters and weights."""
    rng = np.random.default_rng(seed)
    subject, side, t = np.indices((subjects, 2, visits)).reshape(3, -1)
    n, sites = len(t), max(3, subjects // 3)
    rater = rng.integers(0, 5, n)
    noise = rng.standard_normal((2 * subjects, visits))
    for j in range(1, visits):
        noise[:, j] = 0.5 * noise[:, j - 1] + 0.87 * noise[:, j]
    level, slope = rng.standard_normal((2, subjects))[:, subject]
    x = rng.standard_normal(n)
    y = 1 + 0.5 * x + 0.3 * t + 1.5 * level + 0.5 * slope * t + (1 + subject % 2) * noise.ravel()
    for codes in (2 * subject + side, rater, subject % sites, t // 2 + visits * subject):
        y += rng.standard_normal(codes.max() + 1)[codes]
    frame = pd.DataFrame(
        {
            "y": y + 0.4 * rng.standard_normal(n),
            "x": x,
            "t": t + jitter * rng.uniform(-1, 1, n) if jitter else t,
            "w": rng.uniform(0.5, 2, n),
            "subject": [f"s{i}" for i in subject],
            "side": np.array(["left", "right"])[side],
            "arm": np.array(["control", "treated"])[subject % 2],
            "site": subject % sites,
            "rater": rater,
            "phase": t // 2,
        }
    )
    return frame.sample(frac=keep, random_state=seed)


def key(frame, group):
    return frame[group.split(":")].astype(str).agg(":".join, axis=1).to_numpy()


class Dense:
    """A fitted model as a function of `theta`: each G's entries, the variances, the correlation."""

    def __init__(self, result, frame, weights=None):
        self.result, self.frame = result, frame
        self.structure = result.model.correlation
        self.X, self.y = result.model.exog, result.model.endog
        self.weights = np.ones(len(frame)) if weights is None else frame[weights].to_numpy()
        self.terms, parts = [], []
        for group, G in result.cov_re.items():
            free = np.tril(G.to_numpy() != 0) | np.eye(len(G), dtype=bool)
            self.terms.append((group, list(G.columns), free))
            parts.append(G.to_numpy()[free])
        variances = result.residual_variances
        self.stratum = np.zeros(len(frame), dtype=int)
        if variances.index.name:
            self.stratum = variances.index.astype(str).get_indexer(key(frame, variances.index.name))
        parts += [variances.to_numpy(), result.correlation_params.to_numpy()]
        self.theta, self.cuts = np.concatenate(parts), np.cumsum([len(p) for p in parts])[:-1]
        self._same = {
            group: np.equal.outer(*[pd.factorize(key(frame, group))[0]] * 2)
            for group in [*result.cov_re, *([self.structure.group] if self.structure else [])]
        }

    def z(self, frame, names):
        return np.column_stack(
            [
                np.ones(len(frame)) if n == "Intercept" else patsy.dmatrix(f"0 + {n}", frame)[:, 0]
                for n in names
            ]
        )

    def covariances(self, theta):
        for (group, names, free), entries in zip(
            self.terms, np.split(theta, self.cuts), strict=False
        ):
            G = np.zeros(free.shape)
            G[free] = entries
            yield group, names, G + np.tril(G, -1).T

    def correlation(self, p):
        kind, identity = type(self.structure), np.eye(len(self.y))
        if self.structure is None:
            return identity
        t = self.frame[self.structure.time].to_numpy()
        d = np.abs(t[:, None] - t)
        if kind in (hd.AR1, hd.ContinuousAR1):
            off = p[0] ** d
        elif kind in (hd.Exponential, hd.Gaussian):
            off = np.exp(-((d / p[0]) ** (1 + (kind is hd.Gaussian)))) * (1 - p[1:].sum())
        elif kind is hd.CompoundSymmetry:
            off = p[0]
        elif kind is hd.Toeplitz:
            off = np.r_[1, p][d]
        else:
            table = np.zeros((t.max() + 1,) * 2)
            table[np.tril_indices(len(table), -1)] = p
            off = (table + table.T)[t[:, None], t]
        return np.where(identity == 1, 1, off * self._same[self.structure.group])

    def R(self, theta):
        variances, p = np.split(theta, self.cuts)[-2:]
        sd = np.sqrt(variances[self.stratum] / self.weights)
        return sd[:, None] * self.correlation(p) * sd

    def V(self, theta):
        V = self.R(theta)
        for group, names, G in self.covariances(theta):
            Z = self.z(self.frame, names)
            V += Z @ G @ Z.T * self._same[group]
        return V

    def solve(self, theta):
        """Return the log-likelihood, the coefficients and their covariance."""
        V, (n, p), reml = self.V(theta), self.X.shape, self.result.reml
        solved = np.linalg.solve(V, np.column_stack([self.X, self.y]))
        cov = np.linalg.inv(self.X.T @ solved[:, :p])
        beta = cov @ self.X.T @ solved[:, p]
        deviance = np.linalg.slogdet(V)[1] + (self.y - self.X @ beta) @ solved[:, p]
        deviance += (n - p * reml) * np.log(2 * np.pi) - reml * np.linalg.slogdet(cov)[1]
        return -deviance / 2, beta, cov

    def derivatives(self):
        """Return the derivative of V in each parameter."""
        steps = np.diag(1e-6 * np.maximum(np.abs(self.theta), 0.01))
        return [(self.V(self.theta + h) - self.V(self.theta - h)) / (2 * h.sum()) for h in steps]

    def score(self, theta):
        """Return the log-likelihood's gradient."""
        saved, self.theta = self.theta, theta
        slopes, self.theta = self.derivatives(), saved
        inverse = np.linalg.inv(self.V(theta))
        P = inverse - inverse @ self.X @ self.solve(theta)[2] @ self.X.T @ inverse
        u, M = P @ self.y, P if self.result.reml else inverse
        return np.array([(u @ D @ u - np.sum(M * D)) / 2 for D in slopes])

    def parameter_cov(self):
        """Invert the observed information."""
        steps = np.diag(1e-3 * np.maximum(np.abs(self.theta), 0.05))
        rows = [
            (self.score(self.theta - h) - self.score(self.theta + h)) / (2 * h.sum()) for h in steps
        ]
        return np.linalg.inv((np.array(rows) + np.array(rows).T) / 2)

    def effects(self, frame):
        """Return the whole Z of `frame`, over the levels that were fitted, and the whole G."""
        blocks, covs = [np.zeros((len(frame), 0))], []
        for group, names, G in self.covariances(self.theta):
            for level in self.result.random_effects[group].index.astype(str):
                blocks.append(self.z(frame, names) * (key(frame, group) == level)[:, None])
                covs.append(G)
        return np.hstack(blocks), scipy.linalg.block_diag(np.zeros((0, 0)), *covs)
