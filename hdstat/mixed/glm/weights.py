"""Weights that are counts: a proportion's number of trials, or a row's frequency."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hdstat.core.checks import check_memory
from hdstat.core.data.columns import check_counts, read_weights
from hdstat.core.errors import InputError
from hdstat.core.formula.design import TRIALS, Design


def with_trials(design: Design, key: str) -> Design:
    """Turn a proportion, and its trials in the column `key`, into successes out of trials."""
    trials, name = read_weights(design.sample.columns, key), design.response
    assert trials is not None
    check_counts(trials, f"The weights {key!r} are the trials of the proportion {name!r}, so they")
    successes = design.y * trials
    # Allow for proportions that were rounded to three decimals.
    wrong = np.abs(successes - np.rint(successes)) > np.clip(5.01e-4 * trials, 0, 0.1)
    if wrong.any():
        raise InputError(
            f"The proportion {name!r} times its trials {key!r} must give whole successes, but "
            f"{np.count_nonzero(wrong):,} rows do not, such as {design.y[wrong][0]:g} of "
            f"{trials[wrong][0]:g}. Check the weights, or write 'cbind(successes, failures) ~ x'."
        )
    sample = replace(design.sample, columns=design.sample.columns | {TRIALS: np.rint(trials)})
    return replace(design, y=np.rint(successes), sample=sample)


def repeated_rows(design: Design, weights: np.ndarray, key: str | None) -> np.ndarray:
    """List each row as often as its weight says."""
    counts = np.rint(weights)
    if not np.allclose(weights, counts, rtol=1e-7, atol=0):
        raise InputError(
            f"The weights {key!r} are not whole, so there is no number of observations to "
            "simulate for a row. For unequal exposures, use an offset instead."
        )
    size = counts.sum() * (40 + 4 * len(design.names))
    check_memory(size, f"Repeating each row {key!r} times", "Use cbind(successes, failures).")
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))
