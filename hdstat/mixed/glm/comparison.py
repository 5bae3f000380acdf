"""Make the likelihoods of generalised mixed models comparable."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hdstat.core.errors import InputError
from hdstat.mixed.glm.record import GLMRecord


def same_method(records: Sequence[GLMRecord]) -> list[GLMRecord]:
    """Refit where needed, so that no approximation's error is taken for a better model."""
    random = [record for record in records if record.terms]
    if len({r.n_nodes if r.method == "quadrature" else 1 for r in random}) <= 1:
        return list(records)
    n_nodes = "auto" if all(record.layout.integrable for record in random) else 1
    found = []
    for record in records:
        if record.terms and (record.n_nodes if record.method == "quadrature" else 1) != n_nodes:
            record = GLMRecord.fit(record.layout, n_nodes, record.max_iter)
            record.warn()
        found.append(record)
    return found


def check_same_measure(records: Sequence[GLMRecord]) -> None:
    """Refuse fits whose likelihoods are not of the same observations."""

    def totals(record: GLMRecord) -> list[float]:  # these do not depend on the rows' order
        y, prior = record.design.y, record.layout.prior
        weights = np.ones(len(y)) if prior is None else prior
        return [weights.mean(), weights @ y / y.sum()]

    first = records[0]
    trials = [np.mean(r.layout.trials) for r in records if r.family == "binomial"]
    for record in records:
        if len(record.design.y) == len(first.design.y) and not (
            np.allclose(totals(record), totals(first)) and np.allclose(trials, trials[:1])
        ):
            raise InputError(
                "The fits have different weights or trials. Likelihoods can be compared only on "
                "the same data."
            )
