"""Compiled loops along series. Callers allocate the outputs: that compiles faster.

In the chain kernels, rows i < j have the correlation ``level * prod(decay[i + 1 : j + 1])``.
The decay is 0 where a series starts, and `slope` is its derivative.
"""

from __future__ import annotations

from numpy import ndarray, uintp

from hdstat.core.jit import kernel


@kernel
def chain_factor(decay: ndarray, slope: ndarray, level: float, out: ndarray) -> None:
    """Run the Kalman filter.

    `out` gets each innovation's precision, the gain, and the derivatives of its log variance
    along `slope` and in `level`.
    """
    explained = by_decay = by_level = 0.0  # the state's variance that the past explains
    for i in range(decay.shape[0]):
        a = decay[i]
        by_decay = a * a * by_decay + 2 * a * slope[i] * explained
        by_level *= a * a
        explained *= a * a
        precision = 1 / (1 - explained)
        gain = (level - explained) * precision
        out[0, i], out[1, i] = precision, gain
        out[2, i], out[3, i] = -by_decay * precision, -by_level * precision
        by_decay *= (1 - gain) * (1 - gain)
        by_level = by_level * (1 - gain) * (1 - gain) + 2 * gain
        explained += gain * (level - explained)


@kernel
def chain_filter(decay: ndarray, gain: ndarray, v: ndarray, inverse: bool, out: ndarray) -> None:
    """Turn values into innovations, or innovations into values if `inverse`."""
    sign, kept = (1.0, 0.0) if inverse else (-1.0, 1.0)
    for c in range(v.shape[0]):
        state = 0.0
        for i in range(v.shape[1]):
            out[c, i] = v[c, i] + sign * decay[i] * state
            state = decay[i] * (1 - kept * gain[i]) * state + gain[i] * v[c, i]


@kernel
def chain_smooth(decay: ndarray, gain: ndarray, precision: ndarray, v: ndarray) -> None:
    """Turn innovations into the inverse correlation times the values, in place."""
    n = v.shape[1]
    for c in range(v.shape[0]):
        state = 0.0
        for step in range(n):
            i = uintp(n - 1 - step)
            scaled = v[c, i] * precision[i]
            v[c, i] = scaled - gain[i] * state
            state = decay[i] * (1 - gain[i]) * state + decay[i] * scaled


@kernel
def chain_sums(decay: ndarray, slope: ndarray, v: ndarray, out: ndarray) -> None:
    """Add to ``out[1]`` the decayed sum of the other rows, and to ``out[0]`` its derivative."""
    n = v.shape[1]
    for c in range(v.shape[0]):
        past = by_past = future = by_future = 0.0
        for i in range(1, n):
            j = n - 1 - i
            past, future = past + v[c, i - 1], future + v[c, j + 1]
            by_past = slope[i] * past + decay[i] * by_past
            by_future = slope[j + 1] * future + decay[j + 1] * by_future
            past, future = past * decay[i], future * decay[j + 1]
            out[0, c, i] += by_past
            out[1, c, i] += past
            out[0, c, j] += by_future
            out[1, c, j] += future


@kernel
def chain_trace(
    decay: ndarray, slope: ndarray, left: ndarray, right: ndarray
) -> tuple[float, float]:
    """Return the inner products of `left` with the two `chain_sums` of `right`, storing neither."""
    by_decay = by_level = 0.0
    for c in range(left.shape[0]):
        a = b = by_a = by_b = 0.0
        for i in range(left.shape[1]):
            by_a, by_b = slope[i] * a + decay[i] * by_a, slope[i] * b + decay[i] * by_b
            by_decay += by_a * right[c, i] + by_b * left[c, i]
            by_level += decay[i] * (a * right[c, i] + b * left[c, i])
            a, b = decay[i] * a + left[c, i], decay[i] * b + right[c, i]
    return by_decay, by_level


@kernel
def invert_lower(roots: ndarray, out: ndarray) -> None:
    """Invert many small lower-triangular matrices into `out`, which holds zeros."""
    for k in range(roots.shape[0]):
        for i in range(roots.shape[1]):
            inverse = 1 / roots[k, i, i]
            out[k, i, i] = inverse
            for j in range(i):
                ratio = roots[k, i, j] * inverse
                for c in range(j + 1):
                    out[k, i, c] -= ratio * out[k, j, c]


@kernel
def invert_band(root: ndarray, widths: ndarray, out: ndarray) -> None:
    """Fill the zeros in `out` with the inverse, within the band (Takahashi's recurrence)."""
    for i in range(root.shape[0] - 1, -1, -1):
        width, reciprocal = widths[i], 1 / root[i, 0]
        for a in range(1, width):
            ratio = root[i, a]
            total = out[i + a, 0] * ratio
            later, own, ratios = out[i + a, 1:], out[i, a + 1 : width], root[i, a + 1 :]
            for c in range(own.shape[0]):
                total += later[c] * ratios[c]
                own[c] += later[c] * ratio
            out[i, a] += total
        diagonal = reciprocal
        for a in range(1, width):
            out[i, a] *= -reciprocal
            diagonal -= root[i, a] * out[i, a]
        out[i, 0] = diagonal * reciprocal
