"""Score new rows: decisions, scores, points and reasons. Fits and scorecards share this."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from hdstat.core.checks import check_count
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design
from hdstat.reject.cells import Cells
from hdstat.reject.fitting.woe import WoeTerm
from hdstat.reject.partitions.parts import is_dask, no_rows
from hdstat.reject.scorecard.design_rows import design_matrix
from hdstat.reject.scorecard.expressions import LIMIT, evaluate, leaves_of
from hdstat.reject.scorecard.rows import FEW_ROWS, OneRow, read_numbers, read_rows
from hdstat.reject.scorecard.settings import CardSettings

MOST_REASONS = 20

_CHUNK = 16_384


class Encoded(NamedTuple):
    """Rows as `features`, in which scores are linear, and as the `codes` of each factor.

    A feature that a row cannot supply is NaN, and the row is then not `complete`.
    """

    features: np.ndarray
    codes: dict[int, np.ndarray]
    complete: np.ndarray


class Scorer:
    """The one evaluator of a scorecard's `document`, for fits and for stored cards alike.

    Given a `design`, the document's columns are those of the design matrix. `woe` then pairs each
    ``woe()`` term with its values by code.
    """

    def __init__(
        self,
        document: dict[str, Any],
        design: Design | None = None,
        woe: Sequence[tuple[WoeTerm, np.ndarray]] = (),
    ) -> None:
        self._document, self._design, self._woe = document, design, woe
        self.settings = card = CardSettings(document)
        self._used = card.used_factors
        self._among = leaves_of(card.expressions, ["among"])
        self._arrange(len(card.intercepts))

    def _arrange(self, scores: int) -> None:
        """Lay out the features: one per plain numeric part, and one per score for other parts."""
        card, plain, computed = self.settings, [], []
        self._plain: list[str] = []
        self._parts = []
        for i, term in enumerate(card.terms):
            for part in term["parts"]:
                weights = np.array(part["weights"], dtype=float)
                match part["factors"], part["numbers"]:
                    case [], [["column", name]]:
                        self._plain.append(name)
                        plain.append((i, weights[:, 0]))
                    case factors, numbers:
                        own = card.expressions_of({"parts": [part]})
                        reads = leaves_of(own), leaves_of(own, ["column"])
                        self._parts.append((factors, numbers, weights, *reads))
                        computed += [(i, row) for row in np.eye(scores)]
        self._computed = list(dict.fromkeys(name for part in self._parts for name in part[3]))
        self._term_of = np.array([i for i, _ in plain + computed], dtype=np.intp)
        self._loadings = np.reshape([row for _, row in plain + computed], (-1, scores))

    def _read(self, new: Any) -> Table | OneRow:
        if not self._design:
            return read_rows(new)
        if isinstance(new, dict) and all(map(pd.api.types.is_scalar, new.values())):
            new = pd.DataFrame([new])
        row = isinstance(new, pd.Series)
        return self._design.table(new.to_frame().T.infer_objects() if row else new)

    def _numbers(self, rows: Any, names: Sequence[str]) -> np.ndarray:
        """Read columns, with infinity for each value that cannot be scored."""
        reading = self.settings.reading
        numbers = read_numbers(rows, names, reading.as_written)
        if reading.check_ranges and numbers.size:
            low, high = np.fmin.reduce(numbers, axis=None), np.fmax.reduce(numbers, axis=None)
            if max(-low, high) >= LIMIT:
                numbers[np.abs(numbers) >= LIMIT] = np.inf
        return numbers

    def _leaves(self, rows: Any) -> tuple[dict[Any, np.ndarray], dict[int, np.ndarray]]:
        """Return the values of the expressions' leaves, and the cells of the factors."""
        card, codes = self.settings, {}
        numbers = self._numbers(rows, self._computed)
        if card.reading.check_ranges:
            np.copyto(numbers, np.sign(numbers) / LIMIT, where=np.abs(numbers) < 1 / LIMIT)
        leaves: dict[Any, np.ndarray] = dict(zip(self._computed, numbers.T, strict=True))
        for i in self._used:
            factor = card.factors[i]
            if factor.expression is not None:
                values = evaluate(factor.expression, leaves) + np.zeros(len(rows))
            elif factor.cells.numeric:
                values = self._numbers(rows, [factor.cells.column])[:, 0]
            else:
                values = rows.array(factor.cells.column)
            codes[i] = factor.codes(values, card.reading.spellings)
            if not factor.open and factor.expression is None and len(rows) >= FEW_ROWS:
                self._check_levels(factor.cells, values, codes[i])
            if factor.cells.numeric:
                codes[i][np.isinf(values)] = factor.size
            if i in self._among:
                leaves[i] = np.r_[np.ones(factor.cells.ordinary), np.nan, 0.0][codes[i]]
        return leaves, codes

    def _check_levels(self, cells: Cells, values: Any, codes: np.ndarray) -> None:
        """Refuse a column with no known level in any row, since it is probably miscoded."""
        if codes.min() > cells.missing:
            raise InputError(
                f"{cells.column!r} holds only levels such as {values[0]!r}, but the model knows "
                f"{listing(cells.levels)}. Recode the column."
            )

    def _encode(self, rows: Any) -> Encoded:
        card, n = self.settings, len(rows)
        if self._design:
            plain = design_matrix(self._design, self._woe, rows, self._plain)
        else:
            plain = self._numbers(rows, self._plain)
        if not self._parts:
            return Encoded(plain, {}, np.isfinite(plain).all(axis=1))
        features = np.empty((len(self._term_of), n))
        features[: len(self._plain)] = plain.T
        blocks = features[len(self._plain) :].reshape(len(self._parts), len(card.intercepts), n)
        limit = LIMIT if card.reading.check_ranges else np.inf
        with np.errstate(all="ignore"):
            leaves, codes = self._leaves(rows)
            for out, (factors, numbers, weights, reads, needs) in zip(
                blocks, self._parts, strict=True
            ):
                cell, odd = np.zeros(n, dtype=np.intp), np.zeros(n, dtype=bool)
                for k, i in enumerate(factors):
                    cell = cell * card.factors[i].size + codes[i] if k else codes[i]
                    odd |= codes[i] >= card.factors[i].size
                weights.take(cell, axis=1, out=out, mode="clip")
                if numbers:
                    product = math.prod(evaluate(e, leaves) for e in numbers)
                    odd |= ~(np.abs(product) < limit)
                    out *= product
                for name in reads:  # these count even in a branch that is not taken
                    odd |= ~np.isfinite(leaves[name]) if name in needs else np.isinf(leaves[name])
                out[:, odd] = np.nan
        return Encoded(features.T, codes, np.asarray(np.isfinite(features).all(axis=0)))

    def _contributions(self, features: np.ndarray, score: Any) -> np.ndarray:
        """Return what each term adds to each row's `score`."""
        card, each = self.settings, features * self._loadings.T[score]
        if len(features) == 1:
            total = np.bincount(self._term_of, each[0], len(card.names))[None]
        else:
            size = len(self._term_of)
            adds = np.ones(size), (self._term_of, np.arange(size))
            total = (sparse.csr_array(adds, (len(card.names), size)) @ each.T).T
        return card.rounded(-card.slope * total) / -card.slope if card.integer else total

    def _scores(self, encoded: Encoded, scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and the points of the first, with NaN outside the `scored` rows."""
        card, features = self.settings, encoded.features
        with np.errstate(all="ignore"):
            if card.integer:
                sums = [
                    self._contributions(features, k).sum(1) for k in range(len(card.intercepts))
                ]
                points = card.base_points + np.rint(-card.slope * np.transpose(sums))
                points[~scored] = np.nan
                return (card.base - points) / card.slope, points[:, 0]
            scores = features @ self._loadings + card.intercepts
            scores[~scored] = np.nan
            return scores, card.base - card.slope * scores[:, 0]

    def _amounts(self, rows: Any, given: Any) -> np.ndarray:
        """Return the `given` amounts or else the column's, with NaN for one that is not valid."""
        card = self.settings
        if card.amount is None or not card.needs_amount:
            return np.ones(len(rows))
        if given is not None:
            table = rows if isinstance(rows, Table) else Table(pd.DataFrame(index=rows.index))
            given = np.full(len(rows), given) if np.ndim(given) == 0 else given
            rows = Table(pd.DataFrame({card.amount: table.array(given, "amount")}))
        amount = self._numbers(rows, [card.amount])[:, 0]
        amount[np.isinf(amount) | ((amount < 0) & card.reading.check_ranges)] = np.nan
        return amount

    def _stakes(self, rows: Any) -> dict[str, np.ndarray]:
        """Return the columns of the margin and the loss, with NaN for a value that is not valid."""
        names = self.settings.stakes
        values = self._numbers(rows, names)
        values[np.isinf(values) | (values < 0)] = np.nan
        return dict(zip(names, values.T, strict=True))

    def _run(self, new: Any, amount: Any, reasons: int) -> tuple[dict[str, Any], pd.Index]:
        rows, card = self._read(new), self.settings
        amount, stakes, encoded = (
            self._amounts(rows, amount),
            self._stakes(rows),
            self._encode(rows),
        )
        scored = encoded.complete & (amount >= card.min_amount)
        for values in stakes.values():
            scored &= ~np.isnan(values)
        scores, points = self._scores(encoded, scored)
        value, extra = scores[:, 0], {}
        if card.margin is not None:
            chance = special.expit(value)
            margin, loss = (stakes.get(item, item) for item in (card.margin, card.loss))
            value = amount * (chance * (1.0 if loss is None else loss + margin) - margin)
            extra = {"probability": chance, "expected_loss": value}
        if card.min_points is None:
            reject, band = card.rule.apply(np.array([value, scores[:, -1]]).T, amount)
        else:
            reject, band = points < card.min_points, np.zeros(len(rows), dtype=bool)
        undecided = ~scored & ~(amount < card.min_amount)
        stage = pd.arrays.IntegerArray(scored.astype(np.int8) + band, undecided)
        found: dict[str, Any] = {"reject": reject, "stage": stage}
        if card.on_missing == "reject":
            found["reject"] = reject | undecided
        elif card.on_missing == "undecided" and undecided.any():
            found["reject"] = pd.arrays.BooleanArray(reject, undecided)
        found |= {f"score{k + 1}": score for k, score in enumerate(scores.T)} | extra
        found["points"] = points
        if reasons:
            named = self._reasons(encoded, np.flatnonzero(reject), band, reasons)
            found |= {f"reason{k + 1}": column for k, column in enumerate(named.T)}
        return found, rows.index

    def _reasons(
        self, encoded: Encoded, rejected: np.ndarray, band: np.ndarray, count: int
    ) -> np.ndarray:
        card, found = self.settings, np.full((len(band), count), None)
        if not len(rejected):
            return found
        pickers, wordings = zip(*map(card.reasons, card.terms), (None, [None]), strict=True)
        texts = np.array([text for wording in wordings for text in wording], dtype=object)
        starts = np.cumsum([0, *map(len, wordings[:-1])])
        for rows in (rejected[i : i + _CHUNK] for i in range(0, len(rejected), _CHUNK)):
            score = band[rows].astype(np.intp)
            excess = self._contributions(encoded.features[rows], score) - card.baselines.T[score]
            top = np.argsort(-excess, axis=1, kind="stable")[:, :count]
            top[np.take_along_axis(excess, top, axis=1) <= 0] = len(card.terms)
            places = np.tile(starts, (len(rows), 1))
            for i, factor in enumerate(pickers):
                if factor is not None:
                    places[:, i] += encoded.codes[factor][rows]
            found[rows, : top.shape[1]] = texts[np.take_along_axis(places, top, axis=1)]
        return found

    def term_points(self, new: Any) -> pd.DataFrame:
        """Return the points that each term gives each row, in the first score.

        Parameters
        ----------
        new : DataFrame, or a dict or Series for one row

        Returns
        -------
        DataFrame
            A column for each term. NaN marks a term that cannot be scored, and so shows why a row
            followed `on_missing`.
        """
        if is_dask(new):
            return self._by_partition(new, None, self.term_points)
        rows = self._read(new)
        points = self._term_points(self._encode(rows))
        return pd.DataFrame(points, rows.index, self.settings.names, copy=False)

    def _term_points(self, encoded: Encoded) -> np.ndarray:
        features = np.where(np.isinf(encoded.features), np.nan, encoded.features)
        return self.settings.rounded(0.0 - self.settings.slope * self._contributions(features, 0))

    def term_states(self, new: Any) -> list[np.ndarray]:
        """Return for each term its cells if it is binned, and else its points, to measure drift."""
        card, encoded = self.settings, self._encode(self._read(new))
        states = list(self._term_points(encoded).T)
        for i, term in enumerate(card.terms):
            match term["parts"]:
                case [{"factors": [k], "numbers": []}] if card.factors[k].binned:
                    states[i] = encoded.codes[k]
        return states

    def decide(self, new: Any, amount: Any = None) -> pd.Series:
        """Accept or reject each new row at the stored cut-offs, whatever the other rows hold.

        Parameters
        ----------
        new : DataFrame, or a dict or Series for one row
            It needs the features and the amount only. A Dask frame gives a Dask Series.
        amount : vector, optional
            The amounts, if they are not a column of `new`.

        Returns
        -------
        Series of bool
            True rejects. A row that cannot be scored, for a missing or invalid value, a new level
            or an undefined term, follows the scorecard's `on_missing`. By default it is NA.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> formula = "bad ~ Records + Seniority"
        >>> card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit().scorecard()
        >>> new = {"Amount": [1500, 800], "Records": ["yes", "no"], "Seniority": [2, 10]}
        >>> card.decide(new).tolist()
        [True, False]
        """
        if is_dask(new):
            return self._by_partition(new, amount, partial(_nullable_decisions, scorer=self))
        found, index = self._run(new, amount, 0)
        return pd.Series(found["reject"], index, name="reject")

    def score(self, new: Any, amount: Any = None, *, reasons: int = 3) -> pd.DataFrame:
        """Decide new rows, and give their scores and the reasons for each rejection.

        Parameters
        ----------
        new, amount
            As in `decide`.
        reasons : int
            How many to give for each rejection.

        Returns
        -------
        DataFrame
            `reject`; the deciding `stage` (0 if the amount is below the minimum); each score, in
            log-odds; `probability` and `expected_loss`, for an expected-loss model; `points`; and
            the reasons, which name the terms that raise the deciding score most above its mean.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> formula = "bad ~ Records + Seniority"
        >>> card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit().scorecard()
        >>> new = {"Amount": [1500, 800], "Records": ["yes", "no"], "Seniority": [2, 10]}
        >>> card.score(new)[["reject", "points", "reason1"]].round()
           reject  points  reason1
        0    True   469.0  Records
        1   False   536.0     None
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
        """Return the first score: a probability of fraud if the model has one, else log-odds.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> formula = "bad ~ Records + Seniority"
        >>> card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit().scorecard()
        >>> new = {"Amount": [1500, 800], "Records": ["yes", "no"], "Seniority": [2, 10]}
        >>> card.predict(new).round(2).tolist()
        [0.65, 0.16]
        """
        if is_dask(new):
            return self._by_partition(new, None, self.predict)
        rows = self._read(new)
        encoded = self._encode(rows)
        score = self._scores(encoded, encoded.complete)[0][:, 0]
        calibrated = self.settings.margin is not None
        return pd.Series(special.expit(score) if calibrated else score, rows.index)

    def _by_partition(self, new: Any, amount: Any, job: Any) -> Any:
        if amount is not None:
            raise InputError("The amounts of a Dask frame must be one of its columns.")
        return new.map_partitions(job, meta=job(no_rows(new)))


def _nullable_decisions(frame: Any, scorer: Scorer) -> pd.Series:
    return scorer.decide(frame).astype("boolean")


def _nullable_scores(frame: Any, scorer: Scorer, reasons: int) -> pd.DataFrame:
    return scorer.score(frame, reasons=reasons).astype({"reject": "boolean"})
