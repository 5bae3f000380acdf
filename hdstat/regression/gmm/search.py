"""FGMM's search: the best-fitting support whose members pass their moment checks.

The members are the columns in the support S. A move adds, drops or swaps members so as to lower ``n
log RSS + (log n + 2 log p) |S|``. A member's siblings are the columns outside S that could replace
it with a similar gain in fit.

A column that fails a check is banned, or vetoed. Adding the test statistic to the criterion would
not do, because an endogenous column gains far more in fit than that statistic would cost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hdstat.core.linalg import Aliasing, triangle
from hdstat.core.progress import progress
from hdstat.regression.gmm.moments import (
    NEGLIGIBLE,
    Function,
    moment_products,
    pooled_pvalue,
    second_instruments,
)
from hdstat.regression.refit import PERFECT

GROUP_LEVEL, SINGLE_LEVEL = 0.01, 1e-4
SHARE_SLACK, LEAST_EXPLAINED = 0.1, 0.25
MAX_MOVES, MAX_POOL, PASSES = 200, 100, 3


class Veto(NamedTuple):
    """Why a column was banned: the check, the member that failed it, and its p-value."""

    check: str
    member: int
    pvalue: float


@dataclass(frozen=True)
class ColumnSelection:
    """A support, forced columns included, and how the search for it ended."""

    support: np.ndarray
    iterations: int
    converged: bool
    full: bool = False
    vetoes: dict[int, Veto] = field(default_factory=dict)
    curved: tuple[int, ...] = ()  # the members that fail their own check


def entry_price(n: int, p: int) -> float:
    """Return the gain in ``n log RSS`` that a column must beat."""
    return math.log(n) + 2 * math.log(max(p, 1))


def size_limit(n: int, n_forced: int) -> int:
    """Return the most columns that a search may add to the forced ones."""
    return max(0, min(int(n / math.log(n)), n - n_forced - 3))


def error_is_common_cause(e: np.ndarray, V: np.ndarray) -> bool:
    """Tell whether the residual `e` explains the correlations among the rows of `V`.

    If columns are the error plus independent noise, the correlation of two of them is the product
    of their correlations with the error. Columns that are correlated for another reason do not
    follow this rule.
    """
    lengths = np.sqrt(np.einsum("ij,ij->i", V, V))
    r = V @ e / (lengths * np.linalg.norm(e))
    total = (np.sign(r) / lengths) @ V
    likeness = total @ total - len(V)
    return bool(abs(np.abs(r).sum() ** 2 - r @ r - likeness) <= SHARE_SLACK * likeness)


class _SupportFit:
    """Least squares on a support, with the effect of adding, dropping or swapping a column.

    `Z` and `y` need only have the same cross-products as the data, which have `n` rows. A member's
    `worth` is the rise in ``n log RSS`` if it is dropped.
    """

    def __init__(
        self, Z: np.ndarray, y: np.ndarray, n: int, support: list[int], previous: _SupportFit | None
    ) -> None:
        self.Z, self.y, self.support, self.n = Z, y, support, n
        Q, R = np.linalg.qr(Z[:, support])
        # Each member's products with all columns are computed once, while it stays.
        rows = previous.rows if previous else {}
        self.rows: dict[int, np.ndarray] = {
            j: rows[j] if j in rows else Z[:, j] @ Z for j in support
        }
        residual = y - Q @ (Q.T @ y)
        self.floor = PERFECT * self.n
        self.rss = max(float(residual @ residual), self.floor)
        self.inverse = np.linalg.inv(R)
        cross = np.array(list(self.rows.values())).reshape(len(support), Z.shape[1])
        self.loadings = self.inverse.T @ cross
        self.left = self.n - np.einsum("ij,ij->j", self.loadings, self.loadings)
        self.pull = residual @ Z
        # Row i of `own` is, in Q's coordinates, the direction that only member i provides.
        self.own = self.inverse / np.linalg.norm(self.inverse, axis=1, keepdims=True)
        self.share = self.own @ (Q.T @ y)
        self.worth = self.n * np.log1p(self.share**2 / self.rss) * (self.share**2 > self.floor)

    def _saving(self, pull: np.ndarray, left: np.ndarray) -> np.ndarray:
        return pull * pull / np.where(left > NEGLIGIBLE * self.n, left, np.inf)

    def gain(self, rss: float, saving: np.ndarray) -> np.ndarray:
        """Return the fall in ``n log RSS``."""
        return self.n * np.log(rss / np.maximum(rss - saving, max(self.floor, 1e-14 * rss)))

    @cached_property
    def saving(self) -> np.ndarray:
        """The fall in RSS from adding each column."""
        return self._saving(self.pull, self.left)

    def without(self, i: int, columns: np.ndarray | slice) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the RSS without member i, and two values for each of `columns` in that fit.

        They are the fall in RSS from adding the column, and its squared partial correlation with
        member i.
        """
        along = self.own[i] @ self.loadings[:, columns]
        left = self.left[columns] + along * along
        saving = self._saving(self.pull[columns] + self.share[i] * along, left)
        return self.rss + self.share[i] ** 2, saving, self._saving(along, left)


class _ColumnSearch:
    """The state of one search. Its first `n_forced` columns are always in."""

    def __init__(
        self, Z: np.ndarray, y: np.ndarray, n_forced: int, function: Function | None
    ) -> None:
        n, p = Z.shape
        self.Z, self.y, self.n_forced, self.function = Z, y, n_forced, function
        self.price, self.limit = entry_price(n, p - n_forced), n_forced + size_limit(n, n_forced)
        self.allowed = np.ones(p, dtype=bool)
        self.vetoes: dict[int, Veto] = {}
        self._second: dict[int, np.ndarray] = {}
        self._taken: tuple[_SupportFit | None, np.ndarray] = None, Z  # the latest support's columns
        if n > 3 * p:  # Only the checks need the rows themselves.
            short = triangle(np.vstack([Z.T, y]).T)
            Z, y = short[:, :-1], short[:, -1]
        self.fit = _SupportFit(Z, y, n, list(range(n_forced)), None)

    def _refit(
        self, fit: _SupportFit, drop: int | None = None, add: int | None = None
    ) -> _SupportFit:
        support = [j for i, j in enumerate(fit.support) if i != drop]
        return _SupportFit(fit.Z, fit.y, fit.n, support if add is None else [*support, add], fit)

    def _members(self) -> list[int]:
        """Return the positions of the members that are not forced, by decreasing `worth`."""
        order = np.argsort(-self.fit.worth, kind="stable")
        return order[order >= self.n_forced].tolist()

    def _addition(self, counts: tuple[int, ...]) -> _SupportFit | None:
        """Add columns greedily, up to the first of `counts` at which the criterion is lower."""
        fit = self.fit
        for count in range(1, min(counts[-1], self.limit - len(fit.support)) + 1):
            best = int(np.argmax(fit.saving * self.allowed))
            if not self.allowed[best] or fit.saving[best] <= fit.floor:
                break
            total = self.fit.rss - fit.rss + fit.saving[best]
            if count in counts and fit.gain(self.fit.rss, total) > count * self.price:
                return self._refit(fit, add=best)
            if count < counts[-1]:
                fit = self._refit(fit, add=best)
        return None

    def _swap(self) -> _SupportFit | None:
        fit, outside = self.fit, self.allowed.copy()
        if fit.rss <= fit.floor:  # Among perfect fits, rounding would swap for ever.
            return None
        outside[fit.support] = False
        least, choice = fit.rss * (1 - 1e-9) - fit.floor, None
        for i in self._members():
            rss, saving, _ = fit.without(i, slice(None))
            best = int(np.argmax(saving * outside))
            if outside[best] and (after := rss * (1 + 1e-12) - saving[best]) < least:
                least, choice = after, (i, best)
        return self._refit(fit, *choice) if choice else None

    def move(self) -> bool:
        """Make the first move that applies: drop, add, swap, or add two or three."""
        members = self._members()
        if members and self.fit.worth[members[-1]] < self.price:
            found: _SupportFit | None = self._refit(self.fit, drop=members[-1])
        else:
            found = self._addition((1,)) or self._swap() or self._addition((2, 3))
        self.fit = found or self.fit
        return found is not None

    def _instruments(self, columns: Sequence[int]) -> list[np.ndarray]:
        """Return the second instruments of some columns. Each is computed once."""
        if new := [j for j in columns if j not in self._second]:
            assert self.function is not None
            found = second_instruments(self.Z[:, new], self.function)
            self._second.update(zip(new, found.T, strict=True))
        return [self._second[j] for j in columns]

    def _residuals(self, rows: list[np.ndarray], without: int | None = None) -> np.ndarray:
        """Regress y, then some `rows`, on the support, or on all of it but one member."""
        fit, V = self.fit, np.array([self.y, *rows])
        if self._taken[0] is not fit:
            self._taken = fit, self.Z.T[fit.support]
        members = self._taken[1]
        along = V @ members.T @ fit.inverse
        if without is not None:
            along -= np.outer(along @ fit.own[without], fit.own[without])
        V -= along @ fit.inverse.T @ members
        return V

    def _ban(self, i: int, check: str, pvalue: float, siblings: np.ndarray) -> None:
        member = self.fit.support[i]
        self.allowed[member] = self.allowed[siblings] = False
        for column in siblings.tolist():
            self.vetoes.setdefault(column, Veto("sibling", member, pvalue))
        self.vetoes[member] = Veto(check, member, pvalue)
        self.fit = self._refit(self.fit, drop=i)

    def _siblings(self, i: int, columns: np.ndarray) -> np.ndarray:
        """Return those `columns` that could stand in for member i, the best first."""
        fit = self.fit
        rss, saving, likeness = fit.without(i, columns)
        gain = fit.gain(rss, saving)
        close = (gain > max(self.price, fit.worth[i] / 2)) & (gain < 2 * fit.worth[i])
        found = np.flatnonzero(close & (likeness > -math.expm1(-self.price / fit.n)))
        return columns[found[np.argsort(-gain[found], kind="stable")]]

    def veto_group(self) -> bool:
        """Ban the first member that fails a joint moment check with its siblings, and ban them."""
        fit = self.fit
        # Once a true column is in, columns that resemble it no longer improve the fit. Columns
        # that resemble an endogenous one still do, since each carries more of the error.
        eager = np.flatnonzero(self.allowed & (fit.gain(fit.rss, fit.saving) > self.price))
        for i in self._members() if len(eager) > 1 else []:
            pool = np.append(fit.support[i], self._siblings(i, eager)[: MAX_POOL - 1])
            # If the other members explain little, their residual is nearly y. Any good predictor
            # would then look like a copy of the error, so the check is skipped.
            if len(pool) < 3 or fit.rss + fit.share[i] ** 2 > (1 - LEAST_EXPLAINED) * fit.n:
                continue
            V = self._residuals(list(self.Z.T[pool]), i)
            if not error_is_common_cause(V[0], V[1:]):
                continue
            U = self._residuals(self._instruments(pool.tolist()), i)[1:]
            products = moment_products(V[0], V[1:], U).T
            checkable = np.asarray(products.any(axis=0))
            if checkable[0] and checkable.sum() >= 3:
                pvalue = pooled_pvalue(products[:, checkable])
                if pvalue < GROUP_LEVEL:
                    outside = np.delete(np.arange(len(self.allowed)), fit.support)
                    self._ban(i, "group", pvalue, self._siblings(i, outside))
                    return True
        return False

    def single_checks(self) -> dict[int, float]:
        """Return the p-value of each checkable member's own moment check, keyed by position."""
        fit, members = self.fit, self._members()
        if not members or fit.rss <= fit.floor or self.function is None:
            return {}
        residual, *U = self._residuals(self._instruments([fit.support[i] for i in members]))
        pairs = ((i, u) for i, u in zip(members, U, strict=True) if u @ u >= NEGLIGIBLE * fit.n)
        return {i: pooled_pvalue((u * residual)[:, None]) for i, u in pairs}

    def veto_single(self, level: float) -> bool:
        """Ban the first member that fails its own check, at a Bonferroni-corrected `level`."""
        checks = self.single_checks()
        for i, pvalue in checks.items():
            if pvalue < level / len(checks):
                self._ban(i, "single", pvalue, np.empty(0, dtype=int))
                return True
        return False

    def run(self, max_iter: int, single_level: float) -> tuple[int, bool]:
        """Lift all bans and move until nothing applies; return the steps, and whether it ended."""
        self.allowed[:] = True
        for step in progress(range(max_iter), "Searching"):
            if self.move():
                while self.function is not None and self.veto_group():
                    pass
            elif not (single_level and self.veto_single(single_level)):
                return step, True
        return max_iter, False


def search(
    Z: np.ndarray,
    y: np.ndarray,
    n_forced: int,
    function: Function | None,
    max_iter: int,
    single_level: float = 0.0,
) -> ColumnSelection:
    """Select among the columns of `Z`, of which the first `n_forced` are always in.

    `Z` and `y` have mean square 1, and are centred if the model has an intercept. Without a
    `function` nothing is checked. A member that fails only its own check may have a nonlinear
    effect and yet be exogenous, so it is banned only if `single_level` is positive.
    """
    state, seen, steps = _ColumnSearch(Z, y, n_forced, function), [], 0
    # A true column can be banned while the model is still poor, so each pass lifts all bans.
    for _ in range(PASSES):
        used, ended = state.run(max_iter, single_level)
        support, steps = sorted(state.fit.support), steps + used
        if state.allowed.all() or support in seen:
            break
        seen.append(support)
    vetoes = {j: veto for j, veto in state.vetoes.items() if j not in support}
    full = state.limit <= len(support) < Z.shape[1]
    failed = (i for i, pvalue in state.single_checks().items() if pvalue < SINGLE_LEVEL)
    curved = tuple(sorted(state.fit.support[i] for i in failed))
    return ColumnSelection(np.array(support, dtype=int), steps, ended, full, vetoes, curved)


def search_part(
    Z: np.ndarray,
    y: np.ndarray,
    n_forced: int,
    function: Function | None,
    max_iter: int,
    single_level: float = 0.0,
) -> ColumnSelection:
    """Run `search` on some of the rows, in which a forced column may be constant or redundant."""
    if not n_forced or (own := Aliasing.of(Z[:, :n_forced]).kept).all():
        return search(Z, y, n_forced, function, max_iter, single_level)
    kept = np.delete(np.arange(Z.shape[1]), np.flatnonzero(~own))
    found = search(Z[:, kept], y, int(own.sum()), function, max_iter, single_level)
    vetoes = {int(kept[j]): v._replace(member=kept[v.member]) for j, v in found.vetoes.items()}
    curved = tuple(kept[list(found.curved)])
    return replace(found, support=kept[found.support], vetoes=vetoes, curved=curved)
