"""A fitted model as plain data: it saves as JSON, loads without running code, and writes SQL."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.transforms import unseen_levels
from hdstat.reject import card_format, card_sql
from hdstat.reject.expressions import bin_label, columns_of, evaluate
from hdstat.reject.rule import Rule
from hdstat.reject.scorer import MOST_REASONS, ManyRows, OneRow, Scorer, Terms
from hdstat.reject.woe import Levels

_ONE = pd.RangeIndex(1)


class Scorecard(Scorer):
    """Everything that a fitted reject model needs to decide, and nothing else.

    Get one from a fit's `scorecard`, from `load` or from `from_json`.

    Parameters
    ----------
    text : str or bytes
        The JSON. It is data only: no part of it is run as code.

    Raises
    ------
    InputError
        If `text` is not a valid scorecard, or is over the format's limits.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_ledger(5000, 4, "credit", control_share=0)
    >>> ledger = hd.Ledger(data, outcome="fraud", rejected="rejected", amount="amount")
    >>> fit = hd.ExpectedLossReject.from_formula("fraud ~ x1 + x2", ledger, margin=0.3).fit()
    >>> card = hd.Scorecard.from_json(fit.scorecard().to_json())
    >>> card.decide(data).equals(fit.decide(data))
    True
    """

    def __init__(self, text: str | bytes) -> None:
        self._document = document = card_format.parse(text)
        rule, scores = document["rule"], len(document["intercepts"])
        self._terms = Terms(
            np.array(document["intercepts"], dtype=float),
            [term["name"] for term in document["terms"]],
            np.array([term["baseline"] for term in document["terms"]], float).reshape(-1, scores),
            Rule(**{k: float(rule[k]) for k in card_format.CUTOFFS}, margin=rule["margin"]),
            document["amount"]["column"],
            document["amount"]["minimum"],
            tuple(document["points"][name] for name in ("base", "odds", "double")),
            document["on_missing"],
        )
        self._factors = document["factors"]
        self._levels = [Levels(factor["levels"]) for factor in self._factors]
        self._arrange(scores)

    def _arrange(self, scores: int) -> None:
        """Make a feature of each numeric column, and one for each score of each other part."""
        parts = [(i, p) for i, term in enumerate(self._document["terms"]) for p in term["parts"]]
        expressions = [e for _, part in parts for e in part["numbers"]]
        expressions += [factor.get("expression") for factor in self._factors]
        self._numeric = list(dict.fromkeys(name for e in expressions for name in columns_of(e)))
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
        self._loadings, self._term_of = np.vstack(loadings), np.array(term_of, dtype=np.intp)

    @classmethod
    def from_json(cls, text: str | bytes) -> Scorecard:
        """Read a scorecard from its JSON."""
        return cls(text)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Scorecard:
        """Read a scorecard from a file that `save` wrote."""
        with Path(path).open("rb") as file:
            return cls(file.read(card_format.MAX_BYTES + 1))

    def to_json(self) -> str:
        """Return the scorecard as JSON, with a line for each factor and term."""
        lines = []
        for key, value in self._document.items():
            text = json.dumps(value)
            if key in ("factors", "terms") and value:
                text = "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
            lines.append(f'  "{key}": {text}')
        return "{\n" + ",\n".join(lines) + "\n}\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_json` to a file."""
        Path(path).write_text(self.to_json(), "utf-8")

    def to_sql(
        self, table: str | Sequence[str], keep: str | Sequence[str] = (), *, reasons: int = 0
    ) -> str:
        """Write a SELECT that gives the columns of `score`, with 1 to reject and 0 to accept.

        A row with an unknown level or an undefined term, which Python refuses, is treated as
        one with a missing value.

        Parameters
        ----------
        table : str, or (schema, name)
            The table of rows to score. Names are quoted for you.
        keep : str or sequence of str
            Columns to pass through, such as an id. SQL promises no order of rows.
        reasons : int
            How many to give for each rejection.

        Returns
        -------
        str
        """
        table, keep = ([item] if isinstance(item, str) else list(item) for item in (table, keep))
        reasons = check_count("reasons", reasons, 0, MOST_REASONS)
        return card_sql.select(self._document, self._terms, table, keep, reasons)

    def points_table(self) -> pd.DataFrame:
        """Return the points of each level, or of each unit of a number, in the first score.

        A row's `points` are the sum over its levels and its numbers, plus the first line.
        """
        base, slope = self._terms.scale
        rows = [("Base", "", base - slope * self._terms.intercepts[0])]
        for term in self._document["terms"]:
            for k, part in enumerate(term["parts"]):
                factors = [self._factors[i] for i in part["factors"]]
                sides = list(map(_cell_labels, factors))
                unit = "per unit" + f" of part {k + 1}" * (len(term["parts"]) > 1)
                cells = pd.MultiIndex.from_product([*sides, [unit if part["numbers"] else ""]])
                for cell, weight in zip(cells, part["weights"][0], strict=True):
                    label = ", ".join(str(item) for item in cell if item != "")
                    rows.append((term["name"], label, 0.0 - slope * weight))
        return pd.DataFrame(rows, columns=["term", "level", "points"])

    def _read(self, new: Any) -> ManyRows | OneRow:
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

    def _features(self, rows: Any, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
                f"The term {self._terms.names[self._term_of[j]]!r} is infinite or undefined in "
                "some rows. Check its columns for values outside its domain."
            )
        return features, live

    def __repr__(self) -> str:
        return f"<Scorecard: {self._document['description']:.100}; {len(self._terms.names)} terms>"


def _survives_as_objects(frame: pd.DataFrame) -> bool:
    """Tell whether a row's values are all there is to it: no named index, and no float32."""
    narrow = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in frame.dtypes.tolist())
    return frame.columns.is_unique and not any(frame.index.names) and not narrow


def _cell_labels(factor: dict[str, Any]) -> list[Any]:
    labels = [bin_label(factor.get("expression"), level) for level in factor["levels"]]
    return labels + ["(missing)", "(unseen)"] * factor["open"]


def write(terms: Terms, description: str, scores: dict[str, Any]) -> Scorecard:
    """Build a scorecard from its settings and its exported "factors" and "terms"."""
    cutoffs = {name: getattr(terms.rule, name) for name in card_format.CUTOFFS}
    document = {
        "format": card_format.FORMAT,
        "version": card_format.VERSION,
        "description": description,
        "amount": {"column": terms.amount, "minimum": terms.min_amount},
        "on_missing": terms.on_missing,
        "points": dict(zip(("base", "odds", "double"), terms.points, strict=True)),
        "rule": {name: str(v) if math.isinf(v) else v for name, v in cutoffs.items()}
        | {"margin": terms.rule.margin},
        "intercepts": terms.intercepts.tolist(),
    }
    return Scorecard(json.dumps(document | scores))
