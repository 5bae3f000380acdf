"""Score new rows: decisions, scores, points and reasons. Fits and scorecards share this."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from hdstat.core.checks import check_count
from hdstat.core.data.columns import as_numbers
from hdstat.core.data.numbers import as_written
from hdstat.core.data.table import Table, no_such_column
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.reject.parts import is_dask
from hdstat.reject.rule import Rule
from hdstat.reject.woe import WoeTerm, with_codes

ON_MISSING = ("undecided", "accept", "reject")
MOST_REASONS = 20

_PLAIN_NUMBERS = {float, int, bool, np.float64, np.int64, np.bool_, type(None)}
_CHUNK = 16_384


@dataclass(frozen=True)
class Terms:
    """What a scorer needs besides its features.

    Attributes
    ----------
    intercepts : ndarray
        One for each score.
    names : list of str
        The terms that can be reasons.
    baselines : ndarray
        Each term's mean contribution to each score in the fitting data.
    amount : str or None
        The amount's column. Without one, every amount is 1.
    points : tuple
        So many points at such odds of good to bad, and so many more to double the odds.
    """

    intercepts: np.ndarray
    names: list[str]
    baselines: np.ndarray
    rule: Rule
    amount: str | None
    min_amount: float
    points: tuple[float, float, float] = (600.0, 50.0, 20.0)
    on_missing: str = "undecided"

    @property
    def needs_amount(self) -> bool:
        """Whether decisions depend on the amount, other than as a feature."""
        return self.amount is not None and (self.min_amount > 0 or self.rule.margin is not None)

    @property
    def scale(self) -> tuple[float, float]:
        """The points at a score of 0, and those lost for each unit of score."""
        base, odds, double = self.points
        return base - double * math.log2(odds), double / math.log(2)


class OneRow:
    """A single row, read as a `Table` would read it but without building a frame."""

    def __init__(self, values: Mapping[Any, Any], index: pd.Index) -> None:
        self.values, self.index = {str(name): value for name, value in values.items()}, index

    def __len__(self) -> int:
        return 1

    def _get(self, names: Sequence[str]) -> list[Any]:
        try:
            values = [self.values[name] for name in names]
        except KeyError as error:
            raise no_such_column(error.args[0], list(self.values)) from None
        return [as_written(np.array([v]))[0] if type(v) is np.float32 else v for v in values]

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Return columns as a matrix of one row."""
        values = self._get(names)
        if set(map(type, values)) <= _PLAIN_NUMBERS:
            return np.array([values], dtype=float)
        return ManyRows(pd.DataFrame([values], columns=list(names))).numbers(names)

    def array(self, name: str) -> np.ndarray:
        """Return a column as it came."""
        return np.fromiter(self._get([name]), dtype=object)


class ManyRows(Table):
    """A scorecard's batch. A scorecard holds no dates, so they cannot stand for its numbers."""

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Return columns as a float matrix."""
        numeric = set(self.numeric(names))
        for name in (name for name in names if name not in numeric):
            as_numbers(self.column(name), name)
        return super().numbers(names)


class Scorer:
    """Decisions from scores that are linear in some features, which a subclass builds.

    `_loadings` has a row for each feature and a column for each score. `_term_of` gives each
    feature's place in the terms' names, or -1.
    """

    _terms: Terms
    _loadings: np.ndarray
    _term_of: np.ndarray

    def _read(self, new: Any) -> Any:
        """Wrap new data."""
        raise NotImplementedError

    def _features(self, rows: Any, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of the `live` rows that are complete, and mark those rows."""
        raise NotImplementedError

    def _amounts(self, rows: Any, given: Any) -> np.ndarray:
        name = self._terms.amount
        if name is None or not self._terms.needs_amount:
            return np.full(len(rows), 1.0 if name is None else np.inf)
        if given is None:
            amount = rows.numbers([name])[:, 0]
        else:
            table = rows if isinstance(rows, Table) else Table(pd.DataFrame(index=rows.index))
            given = np.full(len(rows), given) if np.ndim(given) == 0 else given
            amount = as_numbers(table.column(given, "amount"), "amount")
        if np.isinf(amount).any():
            raise InputError(f"Column {name!r} holds infinite values. Correct them.")
        return amount

    def _run(self, new: Any, amount: Any, reasons: int) -> tuple[dict[str, Any], pd.Index]:
        rows, terms = self._read(new), self._terms
        amount = self._amounts(rows, amount)
        features, scored = self._features(rows, amount >= terms.min_amount)
        scores = np.full((len(rows), len(terms.intercepts)), np.nan)
        scores[scored] = features @ self._loadings + terms.intercepts
        reject, band = terms.rule.apply(scores, amount)
        undecided = ~scored & ~(amount < terms.min_amount)
        stage = pd.arrays.IntegerArray(scored.astype(np.int8) + band, undecided)
        found: dict[str, Any] = {"reject": reject, "stage": stage}
        if terms.on_missing == "reject":
            found["reject"] = reject | undecided
        elif terms.on_missing == "undecided" and undecided.any():
            found["reject"] = pd.arrays.BooleanArray(reject, undecided)
        found |= {f"score{k + 1}": score for k, score in enumerate(scores.T)}
        if terms.rule.margin is not None:
            found["probability"] = special.expit(scores[:, 0])
            found["expected_loss"] = terms.rule.first_value(scores, amount)
        found["points"] = terms.scale[0] - terms.scale[1] * scores[:, 0]
        if reasons:
            named = np.full((len(rows), reasons), None)
            named[reject] = self._reasons(features[reject[scored]], band[reject], reasons)
            found |= {f"reason{k + 1}": column for k, column in enumerate(named.T)}
        return found, rows.index

    def _contributions(self, features: np.ndarray, score: Any) -> np.ndarray:
        """Return what each term adds to each row's `score`, over its baseline."""
        total = np.zeros((len(self._terms.names) + 1, len(features)))
        each = features * self._loadings.T[score]
        if len(features) == 1:
            np.add.at(total, self._term_of, each.T)
        else:
            places = self._term_of % len(total), np.arange(len(self._term_of))
            shape = len(total), len(self._term_of)
            total = sparse.csr_array((np.ones(shape[1]), places), shape) @ each.T
        return total[:-1].T - self._terms.baselines.T[score]

    def _reasons(self, features: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
        names = np.array([*self._terms.names, None])
        found = np.full((len(features), count), None)
        for part in (slice(i, i + _CHUNK) for i in range(0, len(features), _CHUNK)):
            excess = self._contributions(features[part], second[part].astype(np.intp))
            top = np.argsort(-excess, axis=1, kind="stable")[:, :count]
            raises = np.take_along_axis(excess, top, axis=1) > 0
            found[part, : top.shape[1]] = names[np.where(raises, top, -1)]
        return found

    def decide(self, new: Any, amount: Any = None) -> pd.Series:
        """Decide new rows, each by itself, at the frozen cut-offs.

        Parameters
        ----------
        new : DataFrame, or a dict or Series for one row
            It needs the features and the amount only. A Dask frame gives a Dask Series.
        amount : vector, optional
            The amounts, if they are not a column of `new`.

        Returns
        -------
        Series of bool
            True rejects. A row with a missing value is NA, unless its amount is screened.
        """
        if is_dask(new):
            return self._by_partition(new, amount, partial(_nullable_decisions, scorer=self))
        found, index = self._run(new, amount, 0)
        return pd.Series(found["reject"], index, name="reject")

    def score(self, new: Any, amount: Any = None, *, reasons: int = 3) -> pd.DataFrame:
        """Decide new rows, and say why.

        Parameters
        ----------
        new, amount
            As in `decide`.
        reasons : int
            How many to give for each rejection.

        Returns
        -------
        DataFrame
            reject; the deciding stage (0 if the amount is screened); each score, in log-odds;
            probability and expected_loss, for that model; points; and the terms that raise the
            deciding score most above its mean.
        """
        check_count("reasons", reasons, 0, MOST_REASONS)
        if is_dask(new):
            job = partial(_nullable_scores, scorer=self, reasons=reasons)
            return self._by_partition(new, amount, job)
        found, index = self._run(new, amount, reasons)
        for k in range(reasons):  # one dtype, whether or not any row has a reason
            found[f"reason{k + 1}"] = pd.Series(found[f"reason{k + 1}"], index, object, copy=False)
        return pd.DataFrame(found, index, copy=False)

    def predict(self, new: Any) -> pd.Series:
        """Return the first score: a probability of fraud if the model has one, else log-odds."""
        if is_dask(new):
            return self._by_partition(new, None, self.predict)
        rows = self._read(new)
        features, scored = self._features(rows, np.ones(len(rows), dtype=bool))
        score = np.full(len(rows), np.nan)
        score[scored] = features @ self._loadings[:, 0] + self._terms.intercepts[0]
        calibrated = self._terms.rule.margin is not None
        return pd.Series(special.expit(score) if calibrated else score, rows.index)

    def _by_partition(self, new: Any, amount: Any, job: Any) -> Any:
        if amount is not None:
            raise InputError("The amounts of a Dask frame must be one of its columns.")
        return new.map_partitions(job, meta=job(new._meta))


def _nullable_decisions(frame: Any, scorer: Scorer) -> pd.Series:
    return scorer.decide(frame).astype("boolean")


def _nullable_scores(frame: Any, scorer: Scorer, reasons: int) -> pd.DataFrame:
    return scorer.score(frame, reasons=reasons).astype({"reject": "boolean"})


def term_groups(design: Design) -> dict[str, list[str]]:
    """Join terms of the same columns, such as x and I(x^2): neither is a reason by itself."""
    sources, groups = design.encoder.term_sources, defaultdict(list)
    for name in design.encoder.term_columns:
        if sources[name]:
            groups[frozenset(sources[name])].append(name)
    return {" + ".join(members): members for members in groups.values()}


class FormulaScorer(Scorer):
    """Scores through the formula itself. `values` holds each ``woe()`` term's, by code."""

    def __init__(
        self,
        design: Design,
        terms: Terms,
        loadings: np.ndarray,
        woe: Sequence[WoeTerm],
        values: Sequence[np.ndarray],
    ) -> None:
        self._design, self._terms, self._loadings = design, terms, loadings
        self._woe = list(zip(woe, values, strict=True))
        self._term_of = np.full(len(loadings), -1)
        spans = design.encoder.term_columns
        for i, members in enumerate(term_groups(design).values()):
            self._term_of[[j for name in members for j in spans[name]]] = i

    def _read(self, new: Any) -> Table:
        if isinstance(new, pd.Series):
            new = new.to_frame().T.infer_objects()
        return self._design.table(new)

    def _features(self, rows: Table, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = with_codes(rows, [term for term, _ in self._woe])
        new = self._design.encode(table, columns={"rows to score": np.where(live, 0, np.nan)})
        for term, values in self._woe:
            column = new.X[:, self._design.names.index(term.name)]
            column[:] = values[column.astype(np.intp)]
        return new.X, new.sample.complete
