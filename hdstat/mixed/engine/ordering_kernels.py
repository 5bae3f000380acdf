"""A minimum-degree order of elimination, on a graph that is held as rows of bits."""

from __future__ import annotations

from numpy import intp, ndarray, uint64

from hdstat.core.jit import kernel


@kernel
def _ones(word: uint64) -> intp:
    word -= (word >> uint64(1)) & uint64(0x5555555555555555)
    word = (word & uint64(0x3333333333333333)) + ((word >> uint64(2)) & uint64(0x3333333333333333))
    word = (word + (word >> uint64(4))) & uint64(0x0F0F0F0F0F0F0F0F)
    return intp((word * uint64(0x0101010101010101)) >> uint64(56))


@kernel
def _join(bits: ndarray, i: int, j: int) -> None:
    bits[i, j >> 6] |= uint64(1) << uint64(j & 63)
    bits[j, i >> 6] |= uint64(1) << uint64(i & 63)


@kernel
def connect(
    ends: ndarray, earlier: ndarray, start: ndarray, rows: ndarray, first: int, bits: ndarray
) -> None:
    """Fill in the graph that is left once the columns before `first` are eliminated.

    The other arguments are those of `sparse_kernels.fill`, and the factor that it listed.
    """
    for i in range(first, ends.shape[0]):
        _join(bits, i - first, i - first)
        for t in range(ends[i - 1] if i else 0, ends[i]):
            if earlier[t] >= first:
                _join(bits, i - first, earlier[t] - first)
    for j in range(first):
        low, high = start[j] + 1, start[j + 1]
        if low < high and rows[low] >= first:  # otherwise its parent's column covers it
            for a in range(low, high):
                for b in range(low, a):
                    _join(bits, rows[a] - first, rows[b] - first)


@kernel
def minimum_degree(bits: ndarray, degree: ndarray, step: ndarray) -> None:
    """Record the `step` at which each node is eliminated, until the remaining graph is dense."""
    size, words = bits.shape
    for count in range(size):
        best = degree.argmin()
        if 8 * degree[best] > size - count:
            return
        step[best], degree[best] = count, 2 * size
        bits[best, best >> 6] ^= uint64(1) << uint64(best & 63)
        for w in range(words):
            word = bits[best, w]
            while word:
                rest = word & (word - uint64(1))
                other, word = 64 * w + _ones((word ^ rest) - uint64(1)), rest
                bits[other, best >> 6] ^= uint64(1) << uint64(best & 63)
                total = intp(0)
                for k in range(words):
                    bits[other, k] |= bits[best, k]
                    total += _ones(bits[other, k])
                degree[other] = total
