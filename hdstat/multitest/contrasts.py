"""Read a contrast in the words of the formula, and find the groups that it compares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.labels import Factor, Grouping, match_labels, read_factor
from hdstat.core.errors import InputError, listing, suggestion
from hdstat.core.formula.design import Design
from hdstat.core.hypotheses import read_hypothesis

_MOST_VALUES = 5  # a number with no more distinct values marks groups


@dataclass(frozen=True)
class Contrast:
    """The hypothesis ``weights @ coefficients == null``, over all columns of the design.

    It has one or more rows, each with one of the `names`.
    """

    weights: np.ndarray
    null: np.ndarray
    names: list[str]
    label: str

    @classmethod
    def zero(cls, weights: np.ndarray, names: list[str], label: str) -> Contrast:
        """Return the hypothesis that every row gives zero."""
        return cls(weights, np.zeros(len(weights)), names, label)


def read_contrast(contrast: Any, design: Design) -> Contrast:
    """Read any of the forms that `PFA.fit` takes."""
    names = design.names
    if contrast is None:
        contrast = _only_term(design)
    if _names_two_levels(contrast, design):
        return _difference(design, *contrast)
    if isinstance(contrast, str):
        term = _term(design, contrast)
        if term is not None and _factor(design, term) is not None:
            return _difference(design, contrast)
        if term is not None or contrast in names:
            span = [names.index(contrast)] if term is None else design.encoder.term_columns[term]
            own = [names[j] for j in span]
            return Contrast.zero(
                np.eye(len(names))[span], own, own[0] if len(own) == 1 else contrast
            )
        if contrast.isidentifier():
            known = dict.fromkeys([*design.encoder.term_columns, *names])
            raise InputError(f"The design has no term {contrast!r}. {suggestion(contrast, known)}")
    if isinstance(contrast, Mapping | pd.Series):  # patsy would read the values as null values
        contrast = _by_name(dict(contrast), names)
    lengths = np.linalg.norm(design.X, axis=0)
    rows, null, labels = read_hypothesis(contrast, names, 1 / np.where(lengths > 0, lengths, 1))
    labels = [label.removesuffix(" = 0") for label in labels]
    return Contrast(rows, null, labels, ", ".join(labels))


def _names_two_levels(contrast: Any, design: Design) -> bool:
    """Tell (factor, level, level) from a list of three hypotheses."""
    if not (isinstance(contrast, tuple | list) and len(contrast) == 3):
        return False
    if isinstance(contrast, tuple) or not isinstance(contrast[0], str):
        return isinstance(contrast[0], str)
    return contrast[0] not in design.names and _term(design, contrast[0]) is not None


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
    return read_factor(design.predictors()[source])


def _factor(design: Design, term: str) -> Factor | None:
    """Return the levels of a term that is one column of the data, coded as a factor."""
    sources = design.encoder.term_sources.get(term, [])
    if len(sources) != 1 or sources[0] not in design.encoder.factor_sources:
        return None
    factor = _labels(design, sources[0])
    coded = design.X[:, design.encoder.term_columns[term]]
    return factor if len(np.unique(coded, axis=0)) == len(factor.levels) else None


def _difference(design: Design, name: str, *pair: Any) -> Contrast:
    """Return the first level of a `pair` less the second; by default, each less the reference."""
    term = _term(design, name)
    factor = None if term is None else _factor(design, term)
    if term is None or factor is None:
        factors = [term for term in design.encoder.term_columns if _factor(design, term)]
        raise InputError(f"{name!r} is not among the formula's factors, {factors}.")
    span, levels = design.encoder.term_columns[term], factor.levels
    coded = design.X[np.unique(factor.codes, return_index=True)[1]][:, span]
    found = match_labels(pair, levels)
    for level, at in zip(pair, found, strict=True):
        if at < 0:
            raise InputError(f"{name!r} has no level {level!r}. Choose from {listing(levels)}.")
    pair = tuple(levels[at] for at in found)
    if pair and pair[0] == pair[1]:
        raise InputError(f"contrast compares {pair[0]!r} with itself. Choose two levels.")
    reference = levels[int(coded.any(axis=1).argmin())]
    pairs = [pair] if pair else [(level, reference) for level in levels if level != reference]
    weights = np.zeros((len(pairs), len(design.names)))
    weights[:, span] = [coded[levels.index(a)] - coded[levels.index(b)] for a, b in pairs]
    names = [f"{a} - {b}" for a, b in pairs]
    return Contrast.zero(weights, names, name if len(pairs) > 1 else f"{name}: {names[0]}")


def few_values(column: np.ndarray) -> np.ndarray | None:
    """Return each row's group, if a numeric column has few enough values to mark groups."""
    values, codes = np.unique(column, return_inverse=True)
    return codes if 1 < len(values) <= _MOST_VALUES else None


def compared_groups(design: Design, weights: np.ndarray) -> np.ndarray | None:
    """Return each row's cell among the factors that a contrast involves, if it involves any."""
    encoder, parts = design.encoder, {}
    for term, span in encoder.term_columns.items():
        for source in encoder.term_sources.get(term, []) if weights[:, span].any() else ():
            factor = _labels(design, source)
            if source in encoder.factor_sources or len(factor.levels) <= _MOST_VALUES:
                parts[source] = factor
    return Grouping(parts).codes if parts else None
