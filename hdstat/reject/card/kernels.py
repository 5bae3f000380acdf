"""Products with a one-hot matrix that is stored as cell numbers, a row for each feature."""

from __future__ import annotations

import numpy as np

from hdstat.core.jit import kernel

_BLOCK = 4096


@kernel
def add_effects(
    cells: np.ndarray, starts: np.ndarray, effects: np.ndarray, out: np.ndarray
) -> None:
    """Add ``X @ effects`` to `out`."""
    for j in range(len(cells)):
        own, codes = effects[starts[j] :], cells[j]
        for i in range(len(out)):
            out[i] += own[codes[i]]


@kernel
def add_totals(cells: np.ndarray, starts: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Add ``X.T @ values`` to `out`."""
    for j in range(len(cells)):
        own, codes = out[starts[j] :], cells[j]
        for i in range(len(values)):
            own[codes[i]] += values[i]


@kernel
def add_crossings(
    cells: np.ndarray, starts: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Add the blocks of ``X.T @ diag(weights) @ X`` below the diagonal to `out`."""
    for first in range(0, len(weights), _BLOCK):
        w = weights[first : first + _BLOCK]
        for j in range(len(cells)):
            down = cells[j][first:]
            # Successive rows often update the same entry, which stalls the processor. Updating two
            # blocks in one loop hides that delay.
            for k in range(0, j - 1, 2):
                left, one = cells[k][first:], out[starts[j] :, starts[k] :]
                right, other = cells[k + 1][first:], out[starts[j] :, starts[k + 1] :]
                for i in range(len(w)):
                    cell, weight = down[i], w[i]
                    one[cell, left[i]] += weight
                    other[cell, right[i]] += weight
            if j % 2:
                left, one = cells[j - 1][first:], out[starts[j] :, starts[j - 1] :]
                for i in range(len(w)):
                    one[down[i], left[i]] += w[i]
