"""Compiled counts of concordant less discordant pairs of rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from hdstat.core.jit import kernel


def _count_bits(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, words: builder.ctpop(words[0])


_popcount: Any = intrinsic(_count_bits)


@kernel
def pack_signs(
    X: np.ndarray, i: int, j: int, greater: np.ndarray, unequal: np.ndarray
) -> tuple[int, int]:
    """Write a bit for each pair of rows from (i, j) on into zeroed words; return the next pair."""
    n, p = X.shape
    for at in range(64 * len(greater)):
        if i >= n:
            break
        word, bit, zero = at // 64, np.uint64(1) << np.uint64(at % 64), np.uint64(0)
        for c in range(p):
            greater[word, c] |= bit if X[i, c] > X[j, c] else zero
            unequal[word, c] |= bit if X[i, c] != X[j, c] else zero
        j += 1
        if j == i:
            i, j = i + 1, 0
    return i, j


@kernel
def add_by_bits(greater: np.ndarray, unequal: np.ndarray, n_pairs: int, scores: np.ndarray) -> None:
    """Add the packed pairs' scores to the lower triangle. The words have a row per variable."""
    p, n_words = greater.shape
    untied = np.empty(p, np.int64)
    for a in range(p):
        total = 0
        for w in range(n_words):
            total += _popcount(unequal[a, w])
        untied[a] = total
        for b in range(a + 1):
            both, discordant = min(untied[a], untied[b]), 0
            if both == n_pairs:
                for w in range(n_words):
                    discordant += _popcount(greater[a, w] ^ greater[b, w])
            elif max(untied[a], untied[b]) == n_pairs:
                tied = a if untied[a] == both else b
                for w in range(n_words):
                    discordant += _popcount((greater[a, w] ^ greater[b, w]) & unequal[tied, w])
            else:
                both = 0
                for w in range(n_words):
                    mask = unequal[a, w] & unequal[b, w]
                    both += _popcount(mask)
                    discordant += _popcount((greater[a, w] ^ greater[b, w]) & mask)
            scores[a, b] += both - 2 * discordant


@kernel
def score_by_tree(order: np.ndarray, ranks: np.ndarray, a: int, scores: np.ndarray) -> None:
    """Fill row `a` of the lower triangle, in n log n steps for each entry.

    `order` sorts variable `a`. `ranks` has a row for each variable; they start at 1, and ties
    share one. A Fenwick tree counts the earlier rows below each rank.
    """
    n = len(order)
    tree, seen = np.empty(n + 1, np.int32), np.empty(n + 1, np.int32)
    for b in range(a + 1):
        for r in range(n + 1):
            tree[r], seen[r] = 0, 0
        total, entered = 0, 0
        for at in range(n):
            if ranks[a, order[at]] != ranks[a, order[entered]]:
                for earlier in range(entered, at):
                    r = ranks[b, order[earlier]]
                    seen[r] += 1
                    while r <= n:
                        tree[r] += 1
                        r += r & -r
                entered = at
            r = ranks[b, order[at]]
            total += seen[r] - entered
            r -= 1
            while r > 0:
                total += 2 * tree[r]
                r &= r - 1
        scores[a, b] = total
