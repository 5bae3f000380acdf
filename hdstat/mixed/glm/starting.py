"""Starting values, from the fit without random effects and the moments of its scores."""

from __future__ import annotations

import numpy as np

from hdstat.mixed.engine.rows import is_nested
from hdstat.mixed.glm.modes import Counts


def starting_point(data: Counts, beta: np.ndarray) -> np.ndarray:
    """Return all parameters, given the coefficients `beta` of the population's average."""
    rows, density, space = data.system.rows, data.density, data.space
    eta = beta @ rows.W + data.offset
    phi = density.start(data.y, density.mean(eta)) if density.bounds else []
    _, slope, w = density.derivatives(eta, data.y, sum(phi))
    scores = data.totals(rows.Z, data.weigh(slope)[None])[0]
    information = data.totals(rows.Z**2, data.weigh(w)[None])[0]
    excess, least = np.zeros((2, space.width))
    for t, (span, place, q) in enumerate(data.blocks):
        score, own = scores[place].reshape(-1, q), information[place].reshape(-1, q)
        excess[span] = (score**2 - own).sum(axis=0) / (own**2).sum(axis=0)
        least[span] = np.minimum(0.1 / own.mean(axis=0), 0.5)
        # The estimate for a nested term includes much of the other terms' variance.
        others = np.delete(rows.groups, t, axis=0) if len(rows.groups) > 1 else ()
        groups = rows.groups[t]
        excess[span] /= 1 + sum(is_nested(g, groups) or is_nested(groups, g) for g in others)
    if density.link == "log":
        variances = np.maximum(np.log1p(np.clip(excess, 0, 50)), least)
        beta = beta - rows.W.mean(axis=1) * variances.sum() / 2
    else:  # the outcomes' correlation gives that of the latent variables, by Sheppard's formula
        latent = density.latent_variance(0.5, 0.0)
        share = np.sin(np.pi / 2 * np.clip(excess * w.mean(), 0, 0.7))
        variances = np.maximum(latent * share / (1 - share), least)
        if density.link != "probit":  # rare events behave as counts do
            variances = np.maximum(variances, np.log1p(np.clip(excess, 0, 50)))
        beta = beta * np.sqrt(1 + variances.sum() / latent)
    return np.concatenate([space.entries(np.diag(variances)), phi, beta])
