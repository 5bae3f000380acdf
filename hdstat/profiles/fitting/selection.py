"""Choose one set of shifts by an information criterion: by GFoBa, or among all sets."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from hdstat.core.errors import InputError
from hdstat.core.progress import progress
from hdstat.profiles.fitting.likelihood import Likelihood, ShiftFit
from hdstat.profiles.fitting.segments import Cuts, SegmentSums, identified

_REFITTED = 10
_MOST_BRANCHES = 1_000_000


class Move(NamedTuple):
    """One line of a search's trace."""

    action: str
    cut: int | None
    fit: ShiftFit
    criterion: float


def penalty(criterion: str, n: int) -> float:
    """Return the cost of one parameter among `n` observations."""
    return 2.0 if criterion == "aic" else math.log(n)


def toggled(cuts: Cuts, cut: int) -> Cuts:
    """Add a cut that is absent, or drop one that is present."""
    return tuple(sorted(set(cuts) ^ {cut}))


def gfoba(
    likelihood: Likelihood, fixed: Cuts, candidates: Sequence[int], cost: float
) -> tuple[ShiftFit, list[Move]]:
    """Run the group forward-backward selection; `cost` is the `penalty`."""
    now = _move("start", None, likelihood.fit(fixed), cost)
    trace = [now]
    for _ in progress(count(), "GFoBa"):
        absent = [cut for cut in candidates if cut not in now.fit.cuts]
        added = _best_move("add", likelihood, now.fit.cuts, absent, cost)
        if added is None:
            break
        gain = now.criterion - added.criterion
        if gain <= 1e-6:
            trace.append(added._replace(action="reject"))
            break
        trace.append(now := added)
        while len(present := [cut for cut in now.fit.cuts if cut not in fixed]) > 1:
            dropped = _best_move("drop", likelihood, now.fit.cuts, present, cost)
            assert dropped is not None
            loss = dropped.criterion - now.criterion
            if loss >= gain / 2:
                break
            gain -= 2 * max(loss, 0)
            trace.append(now := dropped)
    return now.fit, trace


def _move(action: str, cut: int | None, fit: ShiftFit, cost: float) -> Move:
    return Move(action, cut, fit, fit.deviance + cost * fit.n_params)


def _best_move(
    action: str, likelihood: Likelihood, cuts: Cuts, options: Sequence[int], cost: float
) -> Move | None:
    rough = {
        cut: likelihood.rough(toggled(cuts, cut)).value
        for cut in options
        if identified(toggled(cuts, cut), likelihood.curves.force)
    }
    # A rough deviance is off by at most about the deviance of one coarse step.
    limit = min(rough.values(), default=0) + 5 + likelihood.curves.values.size / 2000
    close = [cut for cut, value in rough.items() if value <= limit]
    moves = [_move(action, cut, likelihood.fit(toggled(cuts, cut)), cost) for cut in close]
    return min(moves, key=lambda move: move.criterion, default=None)


def exhaustive(
    likelihood: Likelihood, baselines: Sequence[bool], cost: float
) -> tuple[ShiftFit, list[Move]]:
    """Rank all sets by their shapes' sum of squares plus the penalty, and refit the best."""
    shapes = likelihood.statistics(likelihood.noise.theta).shapes
    sums = SegmentSums(shapes, 1 / likelihood.mean_variances(likelihood.noise.theta))
    ranked = ranked_sets(sums, baselines, cost * len(likelihood.curves.theory))
    moves = [_move("refit", None, likelihood.fit(cuts), cost) for cuts in islice(ranked, _REFITTED)]
    moves.sort(key=lambda move: move.criterion)
    return moves[0].fit, moves


def ranked_sets(sums: SegmentSums, baselines: Sequence[bool], cost: float) -> Iterator[Cuts]:
    """Yield every identified set, by increasing sum of squares plus `cost` for each cut.

    The search is a best-first branch and bound. Giving each later segment a slope of its own yields
    a lower bound on its sum of squares, so most sets are never visited.
    """
    table, last = sums.table, sums.table.shape[1] - 1
    least, rest = _residual(table), np.zeros(last + 1)
    for cut in range(last - 1, -1, -1):
        rest[cut] = cost + (least[cut + 1, cut + 1 :] + rest[cut + 1 :]).min()
    heap: list[tuple[float, Cuts, list[float]]] = []

    def branch(cuts: Cuts, totals: np.ndarray, stops: range) -> None:
        bounds = _residual(totals) + cost * len(cuts) + rest[stops]
        for bound, stop, total in zip(bounds.tolist(), stops, totals.T.tolist(), strict=True):
            heapq.heappush(heap, (bound, (*cuts, stop), total))

    first = range(0 if True in baselines else 1, last + 1 if False in baselines else 1)
    branch((), table[:, 0, first], first)
    while heap:
        _, cuts, total = heapq.heappop(heap)
        start = cuts[-1] + 1
        if start <= last:
            branch(cuts, np.array(total)[:, None] + table[:, start, start:], range(start, last + 1))
        elif total[0] > 0:
            yield cuts[:-1]
        if len(heap) > _MOST_BRANCHES:
            raise InputError(
                f"Too many sets of shifts among these {last} levels fit about equally well to "
                "search them all. Use shifts='average' or shifts='gfoba'."
            )


def _residual(sums: np.ndarray) -> np.ndarray:
    xx, xy, yy = sums
    return yy - np.divide(xy * xy, xx, out=np.zeros_like(xx), where=xx > 0)
