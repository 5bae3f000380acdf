"""A scorecard's document, unpacked for the Python scorer and the SQL writer."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hdstat.reject.fitting.rule import CutoffRule
from hdstat.reject.scorecard.expressions import leaves_of
from hdstat.reject.scorecard.factors import CardFactor

ON_MISSING = ("undecided", "accept", "reject")
CUTOFFS = ("reject_at", "accept_below", "second_at")


class ReadingRules(NamedTuple):
    """How rows are read. A card from format version 1 has none of these.

    Attributes
    ----------
    spellings : bool
        A label may be another spelling of a level.
    as_written : bool
        A float32 is read as the decimal that it prints as, so that 0.3 stays 0.3.
    check_ranges : bool
        A negative amount, or a number beyond `expressions.LIMIT`, leaves its row unscored.
    """

    spellings: bool = True
    as_written: bool = True
    check_ranges: bool = True


class CardSettings:
    """What a checked document says.

    Attributes
    ----------
    names : list of str
        The terms.
    baselines : ndarray
        Each term's mean contribution to each score in the fitting data.
    rule : CutoffRule
        The cut-offs on the first value and the last score.
    margin, loss : float, str or None
        Shares of the amount, or their columns.
    amount : str or None
        The amount's column. Without one, every amount is 1.
    base, slope : float
        The points at a score of 0, and those lost for each unit of score.
    expressions : list
        The expressions of all parts and factors.
    """

    def __init__(self, document: dict[str, Any]) -> None:
        rule, points = document["rule"], document["points"]
        self.terms, self.on_missing = document["terms"], document["on_missing"]
        self.factors = list(map(CardFactor, document["factors"]))
        self.reading = ReadingRules(**document["reading"])
        self.intercepts = np.array(document["intercepts"], dtype=float)
        self.names = [term["name"] for term in self.terms]
        baselines = [term["baseline"] for term in self.terms]
        self.baselines = np.array(baselines, dtype=float).reshape(-1, len(self.intercepts))
        self.rule = CutoffRule(*(float(rule[name]) for name in CUTOFFS))
        self.margin, self.loss, self.min_points = rule["margin"], rule["loss"], rule["min_points"]
        self.amount, self.min_amount = document["amount"]["column"], document["amount"]["minimum"]
        self.base = points["base"] - points["double"] * math.log2(points["odds"])
        self.slope, self.integer = points["double"] / math.log(2), points["integer"]
        self.expressions = [e for term in self.terms for e in self.expressions_of(term)]

    def expressions_of(self, term: dict[str, Any]) -> list[Any]:
        """List a term's numbers, and the expressions of its factors."""
        factors = [self.factors[i] for part in term["parts"] for i in part["factors"]]
        numbers = [e for part in term["parts"] for e in part["numbers"]]
        return numbers + [factor.expression for factor in factors if factor.expression is not None]

    @property
    def used_factors(self) -> list[int]:
        """The factors that some term reads. Those that expressions read come first."""
        direct = [i for term in self.terms for part in term["parts"] for i in part["factors"]]
        return list(dict.fromkeys([*leaves_of(self.expressions, ["among"]), *direct]))

    @property
    def needs_amount(self) -> bool:
        """Whether the output depends on the amount, other than as a feature."""
        return self.amount is not None and (self.min_amount > 0 or self.margin is not None)

    @property
    def stakes(self) -> list[str]:
        """The columns that hold the margin or the loss."""
        return [item for item in (self.margin, self.loss) if isinstance(item, str)]

    @property
    def base_points(self) -> np.ndarray:
        """The points of each score's intercept."""
        return self.rounded(self.base - self.slope * self.intercepts)

    def rounded(self, points: Any) -> Any:
        """Round halves upwards, if the card has integer points."""
        return np.floor(points + 0.5) if self.integer else points

    def reasons(self, term: dict[str, Any]) -> tuple[int | None, list[str]]:
        """Return the factor whose cell picks a term's reason, if any, and the reasons."""
        if isinstance(term["reason"], list):
            return term["parts"][0]["factors"][0], term["reason"]
        return None, [term["reason"]]
