"""A partition of a ledger with its design matrix, and the functions that prepare it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hdstat.core.linalg import Aliasing, triangle
from hdstat.reject.card.matrix import CellCodes
from hdstat.reject.fitting.woe import WoeTerm
from hdstat.reject.ledger.entries import (
    MIXED,
    RU,
    Entries,
    content_keys,
    draw,
    join_entries,
    tell_apart,
)
from hdstat.reject.ledger.evidence import EncodedRows
from hdstat.reject.partitions.parts import Parts

_ALIAS_ROWS = 4000


@dataclass(frozen=True)
class Batch(EncodedRows):
    """The rows on which a model is fitted and evaluated.

    Attributes
    ----------
    entries : Entries
        The rows of `X` come first. The others are below `min_amount`, and are accepted.
    X : ndarray
    cells : CellCodes
        The cells of the binned features.
    codes : ndarray
        A column for each ``woe()`` term.
    content : ndarray or None
        For rows without accounts, a hash of each row's values.
    """

    codes: np.ndarray
    content: np.ndarray | None = None

    @cached_property
    def key(self) -> np.ndarray:
        """The hash that assigns rows to folds: of the account, or else of the row's values."""
        return self.entries.key if self.content is None else tell_apart(self.content)

    def take(self, keep: np.ndarray) -> Batch:
        """Return the marked rows of `entries`."""
        rows = np.flatnonzero(keep[: len(self.X)])
        content = None if self.content is None else self.content[keep]
        own = self.entries[keep], self.X.T.take(rows, axis=1).T, self.codes[rows], content
        return Batch(*own, cells=self.cells.take(rows))

    def unweighted(self) -> tuple[Batch, np.ndarray]:
        """Subsample rows in proportion to their weights, for methods that take no weights.

        Return the subsample, and a mask of the rows that were kept.
        """
        if (weights := self.entries.weights) is None:
            return self, np.ones(len(self.entries), dtype=bool)
        keep = draw(self.key, "weights") * weights.max() < weights
        thinned = self.take(keep)
        return replace(thinned, entries=replace(thinned.entries, weights=None)), keep


def scored_rows(entries: Entries, size: int, min_amount: float) -> np.ndarray:
    """Mark the rows of the frame that are to be scored."""
    marks = np.zeros(size, dtype=bool)
    marks[entries.row[(entries.segment != MIXED) & (entries.amount >= min_amount)]] = True
    return marks


def make_batch(
    entries: Entries, complete: np.ndarray, X: np.ndarray, min_amount: float, woe: Sequence[int]
) -> Batch:
    """Join entries to the matrix of their frame's `complete` rows, with codes in columns `woe`."""
    screened = (entries.segment != MIXED) & (entries.amount < min_amount)
    if len(X) < len(entries):
        entries = entries[np.r_[np.flatnonzero(complete[entries.row]), np.flatnonzero(screened)]]
    return Batch(entries, X, X[:, list(woe)].astype(np.int32))


def _moments(batch: Batch) -> tuple[int, np.ndarray, np.ndarray]:
    n, columns = len(batch.X), [*batch.X.T, batch.scored.amount]
    sums = np.array([(column.mean(), column.var()) if n else (0, 0) for column in columns])
    return n, sums[:, 0], sums[:, 1]


def moments(batches: Parts[Batch]) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and variances of the columns, and last of the amount."""
    sizes, means, variances = map(np.array, zip(*batches.gather(_moments), strict=True))
    mean = np.average(means, axis=0, weights=sizes)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=sizes)
    return mean, np.where(variance > (1e-12 * mean) ** 2, variance, 0)


def key_by_content(batch: Batch, mean: np.ndarray, variance: np.ndarray) -> Batch:
    """Hash rows without accounts, independently of row order and of the columns' units."""
    distance = batch.cells.fingerprint(len(batch.X))
    for column, centre, spread in zip(
        [*batch.X.T, batch.scored.amount], mean, variance, strict=True
    ):
        if spread:
            distance += (column - centre) ** 2 / spread
    distance = np.r_[distance, batch.entries.amount[len(distance) :]]
    return replace(batch, content=content_keys(distance, batch.entries.segment))


def _triangle(batch: Batch, stride: int) -> np.ndarray:
    return triangle(batch.X[::stride])


def unaliased(batches: Parts[Batch], n_rows: int, n_columns: int) -> np.ndarray:
    """Mark the columns that are not aliased. All rows are read only if a subsample is singular."""
    for stride in dict.fromkeys([n_rows // max(_ALIAS_ROWS, 10 * n_columns) + 1, 1]):
        keep = Aliasing.of(np.vstack(batches.gather(_triangle, stride))).kept
        if keep.all():
            break
    return keep


def keep_columns(batch: Batch, keep: np.ndarray) -> Batch:
    """Keep only the marked columns of `X`."""
    return replace(batch, X=batch.X.T[keep].T)


def nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Tell whether rows that share an `inner` label all share an `outer` one."""
    _, first, codes = np.unique(inner, return_index=True, return_inverse=True)
    return np.array_equal(outer[first][codes], outer)


def _sampled(batch: Batch, share: float, seed: int) -> Batch:
    return batch if share >= 1 else batch.take(draw(batch.key, "sample", seed) < share)


def account_sample(batches: Parts[Batch], share: float, seed: int) -> Batch:
    """Bring a share of the accounts into one batch in memory."""
    found = batches.gather(_sampled, share, seed)
    if len(found) == 1:
        return found[0]
    screened = np.concatenate([np.arange(len(item.entries)) >= len(item.X) for item in found])
    order = np.argsort(screened, kind="stable")
    contents = [item.content for item in found if item.content is not None]
    return Batch(
        join_entries([item.entries for item in found])[order],
        np.concatenate([item.X.T for item in found], axis=1).T,
        np.concatenate([item.codes for item in found]),
        np.concatenate(contents)[order] if contents else None,
        cells=CellCodes.join([item.cells for item in found]),
    )


@dataclass(frozen=True)
class WoeEncoding:
    """The ``woe()`` terms, the `names` of the columns of `X`, and `gamma`.

    `gamma` is the good share of the never-accepted (RU) rows. If it is None, those rows are left
    out of the counts.
    """

    terms: Sequence[WoeTerm]
    names: Sequence[str]
    gamma: float | None
    mean_weight: float = 1.0

    def count(self, batch: Batch, train: np.ndarray | bool = True) -> np.ndarray:
        """Return each term's counts in the `train` rows. Each intent counts once."""
        rows, counts = batch.scored, np.empty(len(self.terms), dtype=object)
        y = np.where(rows.segment == RU, 1 - (self.gamma or 0), rows.fraud)
        counted = train & ((rows.segment != RU) | (self.gamma is not None))
        weights = counted * rows.weight / self.mean_weight / rows.attempts
        for j, term in enumerate(self.terms):
            counts[j] = term.count(batch.codes[:, j], batch.key[: len(y)], y, weights)
        return counts

    def tables(self, counts: np.ndarray) -> list[np.ndarray]:
        """Turn counts into each term's `WoeTerm.tables`."""
        return [term.tables(count) for term, count in zip(self.terms, counts, strict=True)]

    def fill(
        self, batch: Batch, tables: list[np.ndarray], train: np.ndarray | bool = True
    ) -> Batch:
        """Fill the ``woe()`` columns: out of fold in `train` rows, and from all folds elsewhere."""
        X = batch.X.copy(order="F")
        for j, (term, table) in enumerate(zip(self.terms, tables, strict=True)):
            if term.name in self.names:
                fold = np.where(train, term.folds(batch.key[: len(X)]), -1)
                X[:, self.names.index(term.name)] = table[fold, batch.codes[:, j]]
        return replace(batch, X=X)

    def without(self, batch: Batch, held_out: np.ndarray) -> tuple[Batch, list[np.ndarray]]:
        """Encode afresh, so that no value depends on the outcomes of the `held_out` rows."""
        if not self.terms:
            return batch, []
        train = ~held_out[: len(batch.X)]
        tables = self.tables(self.count(batch, train))
        return self.fill(batch, tables, train), tables
