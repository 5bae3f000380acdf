"""Textbook definitions with full matrices. The only constants are those of the literature."""

import numpy as np
from scipy import optimize


def lad(X, y):
    n, k = X.shape
    cost = np.r_[np.zeros(k), np.ones(2 * n)]
    bounds = [(None, None)] * k + [(0, None)] * (2 * n)
    return optimize.linprog(cost, A_eq=np.c_[X, np.eye(n), -np.eye(n)], b_eq=y, bounds=bounds).x[:k]


def scad(X, y):
    w = lad(X, y)
    cut = np.median(np.abs(y - X @ w)) / 0.6745
    for _ in range(300):
        r = np.abs(y - X @ w) + 1e-300
        pieces = [1, cut / r, (3.7 * cut - r) / (1.7 * r)]
        root = np.sqrt(np.select([r <= cut, r <= 2 * cut, r <= 3.7 * cut], pieces))
        w = np.linalg.lstsq(X * root[:, None], y * root)[0]
    return w


def kappa(values, k):
    d = len(values)
    q = np.full(d, d**-0.5)
    off = np.eye(d) - np.outer(q, q)
    r, w = (part[..., ::-1] for part in np.linalg.eigh(off @ np.diag(values) @ off))
    a = w[:, :k].T @ (values * q)
    held_out = (values.mean() - np.sum(a**2 / r[:k])) / (1 + np.sum(a**2 / r[:k] ** 2))
    return np.sqrt(max(held_out / (r[k:].sum() / (d - 1 - k)), 1))


def factor_model(Y, X, contrast, k):
    """Return least-squares effects and errors, and the residuals' loadings and eigenvalues."""
    coef, squares = np.linalg.lstsq(X, Y)[:2]
    se = np.sqrt(squares / (len(X) - X.shape[1]) * (contrast @ np.linalg.inv(X.T @ X) @ contrast))
    values, vectors = np.linalg.eigh(np.corrcoef((Y - X @ coef).T))
    values, vectors = values[::-1], vectors[:, ::-1]
    return contrast @ coef, se, vectors[:, :k] * np.sqrt(values[:k]), values
