"""Score new rows: decisions, scores, points and reasons. Fits and scorecards share this."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from hdstat.core.checks import check_count
from hdstat.core.data.columns import as_numbers
from hdstat.core.data.labels import LabelIndex
from hdstat.core.data.numbers import as_written
from hdstat.core.data.table import Table, no_such_column
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design
from hdstat.core.formula.factors import unseen_levels
from hdstat.reject.fitting.rule import CutoffRule
from hdstat.reject.fitting.woe import WoeTerm, with_codes
from hdstat.reject.partitions.parts import is_dask, no_rows
from hdstat.reject.scorecard.expressions import columns_of, evaluate

ON_MISSING = ("undecided", "accept", "reject")
CUTOFFS = ("reject_at", "accept_below", "second_at")
MOST_REASONS = 20

_PLAIN_NUMBERS = {float, int, bool, np.float64, np.int64, np.bool_, type(None)}
_ONE = pd.RangeIndex(1)
_CHUNK = 16_384


@dataclass(frozen=True)
class CardSettings:
    """What a scorecard holds besides its factors and weights.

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
    rule: CutoffRule
    amount: str | None
    min_amount: float
    points: tuple[float, float, float]
    on_missing: str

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
    """The one evaluator of a scorecard's `document`, for fits and for stored cards alike.

    Given a `design`, the document's columns are those of the design matrix. `woe` then pairs each
    ``woe()`` term with its values by code.

    Scores are linear in the `features`, and `term_of` gives each feature's term, or -1.
    """

    def __init__(
        self,
        document: dict[str, Any],
        design: Design | None = None,
        woe: Sequence[tuple[WoeTerm, np.ndarray]] = (),
    ) -> None:
        self._document, self._design, self._woe = document, design, woe
        rule, scores = document["rule"], len(document["intercepts"])
        self.settings = CardSettings(
            np.array(document["intercepts"], dtype=float),
            [term["name"] for term in document["terms"]],
            np.array([term["baseline"] for term in document["terms"]], float).reshape(-1, scores),
            CutoffRule(**{k: float(rule[k]) for k in CUTOFFS}, margin=rule["margin"]),
            document["amount"]["column"],
            document["amount"]["minimum"],
            tuple(document["points"][name] for name in ("base", "odds", "double")),
            document["on_missing"],
        )
        self._factors = document["factors"]
        self._levels = [LabelIndex(factor["levels"]) for factor in self._factors]
        self._arrange(scores)

    def _arrange(self, scores: int) -> None:
        """Make a feature of each numeric column, and one for each score of each other part."""
        parts = [(i, p) for i, term in enumerate(self._document["terms"]) for p in term["parts"]]
        expressions = [e for _, part in parts for e in part["numbers"]]
        expressions += [factor.get("expression") for factor in self._factors]
        self._numeric = (
            self._design.names
            if self._design
            else list(dict.fromkeys(name for e in expressions for name in columns_of(e)))
        )
        place = {name: j for j, name in enumerate(self._numeric)}
        loadings, term_of = [np.zeros((len(place), scores))], [-1] * len(place)
        self._parts = []
        for i, part in parts:
            weights = np.array(part["weights"], dtype=float).T
            match part["factors"], part["numbers"]:
                case [], [["column", name]] if term_of[place[name]] < 0:
                    loadings[0][place[name]], term_of[place[name]] = weights[0], i
                case factors, numbers:
                    self._parts.append((factors, numbers, weights))
                    loadings.append(np.eye(scores))
                    term_of += [i] * scores
        computed = [e for _, numbers, _ in self._parts for e in numbers]
        computed += [factor.get("expression") for factor in self._factors]
        self._computed = list(dict.fromkeys(name for e in computed for name in columns_of(e)))
        self._loadings, self.term_of = np.vstack(loadings), np.array(term_of, dtype=np.intp)

    def _read(self, new: Any) -> Table | OneRow:
        if self._design:
            row = isinstance(new, pd.Series)
            return self._design.table(new.to_frame().T.infer_objects() if row else new)
        if isinstance(new, pd.Series):
            return OneRow(dict(zip(new.index, new.array, strict=True)), pd.Index([new.name]))
        if isinstance(new, pd.DataFrame) and len(new) == 1 and _survives_as_objects(new):
            values = new.to_numpy(dtype=object)[0]
            return OneRow(dict(zip(new.columns.tolist(), values, strict=True)), new.index)
        if isinstance(new, Mapping) and all(map(pd.api.types.is_scalar, new.values())):
            return OneRow(new, _ONE)
        return ManyRows(new)

    def _codes(self, i: int, rows: Any, columns: Any, live: np.ndarray) -> np.ndarray:
        """Return a factor's cell in each row, or -1 if it is missing."""
        factor, where = self._factors[i], self._levels[i]
        if "column" in factor:
            name, values = factor["column"], rows.array(factor["column"])
        else:
            values = evaluate(factor["expression"], columns) + np.zeros(len(live))
            name = ", ".join(dict.fromkeys(columns_of(factor["expression"])))
        labels, codes = where.read(values, name)
        if factor["open"]:
            return codes
        if (unseen := live & (codes > len(where))).any():
            if "column" not in factor:
                example = [float(columns[n][unseen][0]) for n in columns_of(factor["expression"])]
                raise InputError(
                    f"{name!r} holds {listing(list(dict.fromkeys(example)))}, which is in none of "
                    "the bins or levels that the model knows. Recode or drop those rows."
                )
            raise InputError(
                f"{name!r} holds {unseen_levels(labels, np.where(unseen, -1, 0))}, but the model "
                f"knows only the levels {listing(factor['levels'])}. Recode or drop those rows."
            )
        return np.where(codes < len(where), codes, -1)

    def features(self, rows: Any, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of the `live` rows that are complete, and mark those rows."""
        if self._design:
            return self._encode(self._design, rows, live)
        numbers = rows.numbers(self._numeric)
        live = live & ~np.isnan(numbers).any(axis=1)
        blocks = [numbers]
        with np.errstate(all="ignore"):
            # Read singly, a float32 column keeps its side of a threshold.
            columns = {name: rows.numbers([name])[:, 0] for name in self._computed}
            codes = [self._codes(i, rows, columns, live) for i in range(len(self._factors))]
            for factor_codes in codes:
                live &= factor_codes >= 0
            for factors, expressions, weights in self._parts:
                cell = np.zeros(len(live), dtype=np.intp)
                for i in factors:
                    size = len(self._levels[i]) + 2 * self._factors[i]["open"]
                    cell = cell * size + np.maximum(codes[i], 0)
                product = math.prod(evaluate(e, columns) for e in expressions)
                blocks.append(weights[cell] * np.reshape(product, (-1, 1)))
        features = np.hstack(blocks) if self._parts else numbers
        features = features if live.all() else features.T.compress(live, axis=1).T
        finite = np.isfinite(features).all(axis=0)
        if not finite.all():
            j = int(finite.argmin())
            if j < len(self._numeric):
                raise InputError(
                    f"Column {self._numeric[j]!r} holds infinite values. Correct them."
                )
            raise InputError(
                f"The term {self.settings.names[self.term_of[j]]!r} is infinite or undefined in "
                "some rows. Check its columns for values outside its domain."
            )
        return features, live

    def _encode(
        self, design: Design, rows: Table, live: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        table = with_codes(rows, [term for term, _ in self._woe])
        new = design.encode(table, columns={"rows to score": np.where(live, 0, np.nan)})
        for term, values in self._woe:
            column = new.X[:, design.names.index(term.name)]
            column[:] = values[column.astype(np.intp)]
        return new.X, new.sample.complete

    def amounts(self, rows: Any, given: Any) -> np.ndarray:
        """Return the `given` amounts or else the column's, where decisions need them."""
        name = self.settings.amount
        if name is None or not self.settings.needs_amount:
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
        rows, terms = self._read(new), self.settings
        amount = self.amounts(rows, amount)
        features, scored = self.features(rows, amount >= terms.min_amount)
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
        total = np.zeros((len(self.settings.names) + 1, len(features)))
        each = features * self._loadings.T[score]
        if len(features) == 1:
            np.add.at(total, self.term_of, each.T)
        else:
            places = self.term_of % len(total), np.arange(len(self.term_of))
            shape = len(total), len(self.term_of)
            total = sparse.csr_array((np.ones(shape[1]), places), shape) @ each.T
        return total[:-1].T - self.settings.baselines.T[score]

    def _reasons(self, features: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
        names = np.array([*self.settings.names, None])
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
        features, scored = self.features(rows, np.ones(len(rows), dtype=bool))
        score = np.full(len(rows), np.nan)
        score[scored] = features @ self._loadings[:, 0] + self.settings.intercepts[0]
        calibrated = self.settings.rule.margin is not None
        return pd.Series(special.expit(score) if calibrated else score, rows.index)

    def _by_partition(self, new: Any, amount: Any, job: Any) -> Any:
        if amount is not None:
            raise InputError("The amounts of a Dask frame must be one of its columns.")
        return new.map_partitions(job, meta=job(no_rows(new)))


def _nullable_decisions(frame: Any, scorer: Scorer) -> pd.Series:
    return scorer.decide(frame).astype("boolean")


def _nullable_scores(frame: Any, scorer: Scorer, reasons: int) -> pd.DataFrame:
    return scorer.score(frame, reasons=reasons).astype({"reject": "boolean"})


def _survives_as_objects(frame: pd.DataFrame) -> bool:
    """Tell whether a row's values are all there is to it: no named index, and no float32."""
    narrow = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in frame.dtypes.tolist())
    return frame.columns.is_unique and not any(frame.index.names) and not narrow
