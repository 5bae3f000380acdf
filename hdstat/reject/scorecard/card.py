"""A fitted model as plain data: it saves as JSON, loads without running code, and writes SQL."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_count
from hdstat.reject.cells import Cells
from hdstat.reject.fitting.rule import ANY_LOSS
from hdstat.reject.scorecard import card_format, card_sql
from hdstat.reject.scorecard.dialects import find_dialect
from hdstat.reject.scorecard.scorer import MOST_REASONS, Scorer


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
        super().__init__(card_format.parse(text))

    def _check_levels(self, cells: Cells, values: Any, codes: np.ndarray) -> None:
        """Skip this check, so that as in SQL a row's decision does not depend on other rows."""

    @classmethod
    def from_json(cls, text: str | bytes) -> Scorecard:
        """Read a scorecard from its JSON."""
        return cls(text)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Scorecard:
        """Read a scorecard from a file that `save` wrote.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> formula = "bad ~ Records + Seniority"
        >>> card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit().scorecard()
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     card.save(f"{folder}/card.json")
        ...     stored = hd.Scorecard.load(f"{folder}/card.json")
        >>> stored.decide({"Amount": 1500, "Records": "yes", "Seniority": 2}).item()
        True
        """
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
        """Write `to_json` to a file.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> formula = "bad ~ Records + Seniority"
        >>> card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit().scorecard()
        >>> import json, pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "card.json")
        ...     card.save(path)
        ...     json.loads(path.read_text())["format"]
        'hdstat-scorecard'
        """
        Path(path).write_text(self.to_json(), "utf-8")

    def to_sql(
        self,
        table: str | Sequence[str],
        keep: str | Sequence[str] = (),
        *,
        reasons: int = 0,
        dialect: str | None = None,
    ) -> str:
        """Write a SELECT that gives the columns of `score`, with 1 to reject and 0 to accept.

        Parameters
        ----------
        table : str, or (schema, name)
            The table of rows to score. Names are quoted for you.
        keep : str or sequence of str
            Columns to pass through, such as an id. SQL promises no order of rows.
        reasons : int
            How many to give for each rejection.
        dialect : str, optional
            "postgres", "mysql", "mariadb", "tsql", "bigquery", "snowflake", "spark" or "duckdb",
            which need the extra ``hdstat[sql]``. By default the statement is for SQLite and DuckDB.

        Returns
        -------
        str

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> formula = "bad ~ Records + Seniority"
        >>> card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit().scorecard()
        >>> import sqlite3
        >>> database = sqlite3.connect(":memory:")
        >>> loans.to_sql("loans", database)
        4454
        >>> query = card.to_sql("loans")
        >>> database.execute(f"SELECT SUM(reject) FROM ({query})").fetchone()
        (1123,)
        >>> int(card.decide(loans).sum())
        1123
        >>> database.close()
        """
        table, keep = ([item] if isinstance(item, str) else list(item) for item in (table, keep))
        reasons = check_count("reasons", reasons, 0, MOST_REASONS)
        return card_sql.select(self.settings, table, keep, reasons, find_dialect(dialect))

    @property
    def cutoff(self) -> float | None:
        """The points from which a scored row is accepted, if its points alone decide it.

        It is None if a second score, the size of the amount or a row's own margin also counts.
        An expected-loss card accepts an amount of 0 at any points.
        """
        card = self.settings
        if card.min_points is not None:
            return card.min_points
        score = card.rule.reject_at
        if card.rule.accept_below < score or card.stakes:
            return None
        if card.margin is not None:
            if card.amount is not None and abs(score) > ANY_LOSS:
                return None
            at_stake = 1 if card.loss is None else card.loss + card.margin
            score = float(special.logit(np.clip((score + card.margin) / at_stake, 0, 1)))
        points = card.base - card.slope * score
        return math.floor(points) + 1 if card.integer and math.isfinite(points) else points

    def points_table(self) -> pd.DataFrame:
        """Return the points of each level, or of each unit of a number, in the first score.

        A row's `points` are the sum over its levels and its numbers, plus the first line.
        With integer points, each term's share of that sum is rounded.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> formula = "bad ~ Records + Seniority"
        >>> card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit().scorecard()
        >>> card.points_table().round(1)
                term     level  points
        0       Base             510.1
        1    Records        no     0.0
        2    Records       yes   -46.1
        3  Seniority  per unit     2.6
        """
        card = self.settings
        rows = [("Base", "", card.base_points[0])]
        for term in card.terms:
            for k, part in enumerate(term["parts"]):
                sides = [card.factors[i].labels for i in part["factors"]]
                unit = "per unit" + f" of part {k + 1}" * (len(term["parts"]) > 1)
                cells = itertools.product(*sides, [unit if part["numbers"] else ""])
                points = 0.0 - card.slope * np.array(part["weights"][0])
                if len(term["parts"]) == 1 and not part["numbers"]:
                    points = card.rounded(points)
                for cell, value in zip(cells, points, strict=True):
                    label = ", ".join(str(item) for item in cell if item != "")
                    rows.append((term["name"], label, value))
        table = pd.DataFrame(rows, columns=["term", "level", "points"])
        whole = card.integer and (table["points"] % 1 == 0).all()
        return table.astype({"points": int}) if whole else table

    def __repr__(self) -> str:
        return (
            f"<Scorecard: {self._document['description']:.100}; {len(self.settings.names)} terms>"
        )
