"""Read a contrast in the words of the formula, and find the groups that it compares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.columns import Factor, Grouping, read_factor
from hdstat.core.design import Design
from hdstat.core.errors import InputError, listing, suggestion
from hdstat.core.hypotheses import read_hypothesis

_MOST_VALUES = 5  # a number with no more distinct values marks groups


@dataclass(frozen=True)
class Contrast:
    """The hypothesis ``weights @ coefficients == null``, over all columns of the design."""

    weights: np.ndarray
    null: float
    label: str


def read_contrast(contrast: Any, design: Design) -> Contrast:
    """Read any of the forms that `PFA.fit` takes."""
    names = design.names
    if contrast is None:
        contrast = _only_term(design)
    if isinstance(contrast, tuple | list) and len(contrast) == 3 and isinstance(contrast[0], str):
        return _difference(design, *contrast)
    if isinstance(contrast, str):
        term = _term(design, contrast)
        if term is not None and _factor(design, term) is not None:
            return _difference(design, contrast)
        if term is not None and len(span := design.encoder.term_columns[term]) > 1:
            raise InputError(
                f"The term {contrast!r} has several coefficients, and a contrast tests one thing. "
                f"Name one of {listing([names[j] for j in span])}."
            )
        name = contrast if term is None else names[span[0]]
        if name in names:
            return Contrast(np.eye(len(names))[names.index(name)], 0.0, name)
        if contrast.isidentifier():
            known = dict.fromkeys([*design.encoder.term_columns, *names])
            raise InputError(f"The design has no term {contrast!r}. {suggestion(contrast, known)}")
    if isinstance(contrast, Mapping | pd.Series):  # patsy would read the values as null values
        contrast = _by_name(dict(contrast), names)
    rows, null, labels = read_hypothesis(contrast, names)
    if len(rows) > 1:
        raise InputError(f"contrast holds {len(rows)} hypotheses. Test one at a time.")
    return Contrast(rows[0], float(null[0]), labels[0].removesuffix(" = 0"))


def _by_name(weights: dict[Any, Any], names: list[str]) -> list[Any]:
    for name in weights.keys() - set(names):
        raise InputError(f"The design has no coefficient {name!r}. {suggestion(str(name), names)}")
    return [weights.get(name, 0) for name in names]


def _only_term(design: Design) -> str:
    varies = design.X.min(axis=0) < design.X.max(axis=0)
    spans = design.encoder.term_columns
    terms = [term for term, span in spans.items() if varies[span].any()] or list(spans)
    if len(terms) != 1:
        raise InputError(f"Say what to test, with contrast=. The terms are {listing(terms)}.")
    return terms[0]


def _term(design: Design, name: str) -> str | None:
    """Find a term by its own name, or by that of its one column, as C(group) by group."""
    terms = design.encoder.term_columns
    if name in terms:
        return name
    own = [term for term in terms if design.encoder.term_sources.get(term) == [name]]
    return own[0] if len(own) == 1 else None


def _labels(design: Design, source: str) -> Factor:
    column = design.predictors()[source]
    return column if isinstance(column, Factor) else read_factor(column)


def _factor(design: Design, term: str) -> Factor | None:
    """Return the levels of a term that is one column of the data, coded as a factor."""
    sources = design.encoder.term_sources.get(term, [])
    if len(sources) != 1 or sources[0] not in design.encoder.factor_sources:
        return None
    factor = _labels(design, sources[0])
    coded = design.X[:, design.encoder.term_columns[term]]
    return factor if len(np.unique(coded, axis=0)) == len(factor.levels) else None


def _difference(design: Design, name: str, *pair: Any) -> Contrast:
    """Return the first level of a `pair` less the second; by default, less the reference."""
    term = _term(design, name)
    factor = None if term is None else _factor(design, term)
    if term is None or factor is None:
        factors = [term for term in design.encoder.term_columns if _factor(design, term)]
        raise InputError(f"{name!r} is not among the formula's factors, {factors}.")
    span, levels = design.encoder.term_columns[term], factor.levels
    coded = design.X[np.unique(factor.codes, return_index=True)[1]][:, span]
    if not pair:
        if len(levels) > 2:
            raise InputError(
                f"{name!r} has the levels {listing(levels)}. Choose two, as in "
                f"contrast={(name, levels[1], levels[0])}."
            )
        pair = tuple(levels[::-1] if coded[1].any() else levels)
    for level in pair:
        if level not in levels:
            raise InputError(f"{name!r} has no level {level!r}. Choose from {listing(levels)}.")
    if pair[0] == pair[1]:
        raise InputError(f"contrast compares {pair[0]!r} with itself. Choose two levels.")
    weights = np.zeros(len(design.names))
    weights[span] = coded[levels.index(pair[0])] - coded[levels.index(pair[1])]
    return Contrast(weights, 0.0, f"{name}: {pair[0]} - {pair[1]}")


def few_values(column: np.ndarray) -> np.ndarray | None:
    """Return each row's group, if a numeric column has few enough values to mark groups."""
    values, codes = np.unique(column, return_inverse=True)
    return codes if 1 < len(values) <= _MOST_VALUES else None


def compared_groups(design: Design, weights: np.ndarray) -> np.ndarray | None:
    """Return each row's cell among the factors that a contrast involves, if it involves any."""
    encoder, parts = design.encoder, {}
    for term, span in encoder.term_columns.items():
        for source in encoder.term_sources.get(term, []) if weights[span].any() else ():
            factor = _labels(design, source)
            if source in encoder.factor_sources or len(factor.levels) <= _MOST_VALUES:
                parts[source] = factor
    return Grouping(parts).codes if parts else None
