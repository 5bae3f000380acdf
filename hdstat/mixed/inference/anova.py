"""The hypotheses of type III tests, which weight the levels of each factor equally."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from hdstat.core.formula.design import Design
from hdstat.core.linalg import independent_columns, triangle


def type3_hypotheses(design: Design, kept: np.ndarray, basis: str) -> dict[str, np.ndarray]:
    """Return for each term the rows that test it, with levels weighted equally.

    With empty cells, only the part of a hypothesis that the data can test is returned.
    """
    spans = {k: v for k, v in design.encoder.term_columns.items() if k != "Intercept"}
    p = len(kept)
    r = triangle(np.hstack([design.balanced_matrix(basis), design.X[:, kept]]))
    # A term that earlier ones explain in full is no part of the model.
    present, independent = np.ones(p, dtype=bool), independent_columns(r[:p, :p])
    for span in spans.values():
        present[span] = independent[span].any()
    balanced, X = r[:, :p], r[:, p:]
    norms = np.maximum(np.linalg.norm(balanced, axis=0), 1e-300)
    scaled = (balanced / norms)[:, present]
    rows, null = np.zeros((p, X.shape[1])), np.zeros((p, present.sum() - independent.sum()))
    own = (balanced / norms)[:, independent]
    rows[independent] = np.linalg.lstsq(own, X, rcond=1e-15)[0]
    if null.size:
        null[present] = np.linalg.svd(scaled)[2][independent.sum() :].T
    found = {}
    for name, span in spans.items():
        if not present[span].any():
            found[name] = rows[:0]
        elif np.abs(null[span]).max(initial=0) < 1e-7:
            found[name] = rows[span] / norms[span, None]
        else:
            left, values, _ = linalg.svd(null[span])
            found[name] = left[:, np.count_nonzero(values > 1e-7) :].T @ rows[span]
    return found
