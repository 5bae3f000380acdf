"""The corrected method written out with full matrices, for complete data and equal noise."""

import numpy as np
from scipy import optimize, special, stats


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


def corrected(Y, X, contrast, k, threshold=0.01):
    (n, p), d = Y.shape, len(X) - X.shape[1]
    rows, M = contrast @ np.linalg.pinv(X), np.eye(n) - X @ np.linalg.pinv(X)
    s = np.linalg.norm(M @ Y, axis=0) / np.sqrt(d)
    a, E = rows / np.linalg.norm(rows), M @ Y / (s * np.sqrt(d))
    t = a @ Y / s
    values, U = (part[..., ::-1] for part in np.linalg.eigh(E @ E.T))
    B, nu = E.T @ U[:, :k], d - k
    own = sigma = np.sqrt((1 - (B**2).sum(axis=1)) * d / nu)
    if nu < 20:
        e = np.log((sigma * s) ** 2) - special.digamma(nu / 2) + np.log(nu / 2)
        excess = max(e.var(ddof=1) - special.polygamma(1, nu / 2), 1e-4)
        half = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-3, 1e6)
        prior = np.exp(e.mean() + special.digamma(half) - np.log(half))
        sigma = np.sqrt((2 * half * prior + nu * (sigma * s) ** 2) / (2 * half + nu)) / s
        nu += 2 * half
    W = scad(B / sigma[:, None], t / sigma)
    m, G = np.linalg.eigh(d / p * (B.T / sigma**2) @ B)
    f = np.sqrt(1 + np.sum((W @ G) ** 2 / np.maximum(1 - 1 / m, 0.1)) / d)
    h, R = np.diag(B / sigma[:, None] @ np.linalg.pinv(B / sigma[:, None])), E.T @ E - B @ B.T
    dependence = (np.sum(R**2) - np.trace(R) ** 2 / (d - k)) / np.sum(np.diag(R) ** 2)
    extra = (1 - h * np.clip(dependence, 1, 4) ** (2 / 3)) ** -2 - 1
    few = np.sqrt(1 + extra * max(1 - 0.04 / extra.mean(), 0))
    c, N = a - U[:, :k] @ W / np.sqrt(d), M - U[:, :k] @ U[:, :k].T
    w, noise = c**2 / (c @ c) / N.diagonal(), N @ Y
    hc3 = (w / N.diagonal()) @ noise**2 / (np.sum(noise**2, axis=0) / (d - k))
    shape = w.sum() ** 2 / (w @ w) / 2
    odd = hc3 > stats.gamma.isf(0.01, shape, scale=w.sum() / shape)
    plain, sigma = sigma, np.where(odd, np.maximum(sigma, own * np.sqrt(hc3)), sigma)
    scaled, z = B / plain[:, None], t / plain
    H, common, variance = scaled @ np.linalg.pinv(scaled), scaled @ W, np.sum(scaled**2, axis=1)
    outlying, unusual = np.abs(z - common) > 2.5, common**2 > 2.5**2 * variance
    doubtful = (H**2 @ outlying / h > 0.2 + outlying.mean()) | (unusual & (unusual.mean() <= 0.2))
    if k / (h @ h) < p / 8:
        gain = np.clip((1 - common / z) ** 2 * (1 + variance), 1, 1 + common**2)
        few *= np.sqrt(np.where(doubtful, gain, 1))
    T = (t - B @ W) / (sigma * f * few * kappa(values[:d], k))

    M = M - U[:, : min(k, 5)] @ U[:, : min(k, 5)].T
    Z = M @ Y / np.linalg.norm(M @ Y, axis=0) * np.sqrt(np.trace(M))
    each = np.sum(Z**3, axis=0) / np.sum(M**3)
    gamma = np.median([0, each.mean(), 1.3 * np.median(each)])
    skew = gamma * np.sum(a**3)
    b = gamma * (a @ M.diagonal()) / (2 * np.trace(M)) - skew / 6
    T = T + b * T**2 + b**2 * T**3 / 3 + skew / 6

    c = stats.t.isf(threshold / 2, d)
    false = sum(stats.t.cdf((side * B @ W - c) / (own * f), d - k).sum() for side in (1, -1))
    return T, 2 * stats.t.sf(np.abs(T), nu), false
