"""The hypotheses that test the fixed terms: in sequence, by marginality, or given all others."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from scipy import linalg

from hdstat.core.data.labels import Factor, dense_codes
from hdstat.core.formula.design import Design
from hdstat.core.formula.encoding import TermEncoder
from hdstat.core.linalg import independent_columns, triangle
from hdstat.mixed.engine.rows import is_nested

_OUTER_COLON = re.compile(r":(?![^(]*\))")


class FixedTerm(NamedTuple):
    """A term's columns in the design, its variables, and those of them that are numeric."""

    columns: range
    variables: frozenset[str]
    numeric: frozenset[str]


def fixed_terms(design: Design) -> dict[str, FixedTerm]:
    """Return the terms in R's order: by degree, and then as the formula has them."""
    encoder = design.encoder
    spans = {name: span for name, span in encoder.term_columns.items() if name != "Intercept"}
    if isinstance(encoder, TermEncoder):
        parts = {":".join(term): term for term in encoder.terms.terms} or {n: (n,) for n in spans}
        factors = {label for label, variable in encoder.variables.items() if variable.levels}
    else:
        parts = {name: tuple(_OUTER_COLON.split(name)) for name in spans}
        sources, declared = encoder.term_sources, set(encoder.factor_sources)
        factors = {
            v for term in parts.values() for v in term if declared & {v, *sources.get(v, ())}
        }
    return {
        name: FixedTerm(spans[name], frozenset(term), frozenset(term) - factors)
        for name, term in sorted(parts.items(), key=lambda item: len(item[1]))
    }


def adjusted_hypotheses(
    design: Design,
    kept: np.ndarray,
    kind: int,
    cov: np.ndarray | None,
    any_margin: bool,
    as_mmrm: bool,
) -> dict[str, np.ndarray]:
    """Return for each term the rows of its test of type 1 or 2.

    Each term is made orthogonal to those that it is adjusted for: in the columns' plain inner
    product, or, if `cov` is given, in that of the coefficients' information. Unless `any_margin`,
    a term lies within another only if both have the same numeric variables, as in SAS.
    """
    terms, r = fixed_terms(design), triangle(design.X)
    if cov is not None:
        unit = np.linalg.norm(r[:, kept], axis=0)
        aliases = np.linalg.lstsq(r[:, kept] / unit, r, rcond=1e-15)[0] / unit[:, None]
        r = linalg.solve_triangular(np.linalg.cholesky(cov), aliases, lower=True)
    base, found = list(design.encoder.term_columns.get("Intercept", ())), {}
    for position, (name, term) in enumerate(terms.items()):
        others = list(terms.values())[:position]
        if kind == 2:
            others = [t for t in terms.values() if not _holds(t, term, any_margin)]
        before = base + [j for other in others for j in other.columns]
        columns = np.array([*before, *term.columns])
        live = _independent(r[:, columns])
        q, pivots = np.linalg.qr(r[:, columns[live]])
        own = slice(np.count_nonzero(live[: len(before)]), None)
        # The rows' basis changes Satterthwaite's df. In type 2, mmrm gives each row one of the
        # term's coefficients, and lmerTest does so only for a term that no other contains.
        scale = pivots[own, own]
        if kind == 1 or (len(others) < len(terms) - 1 and not as_mmrm):
            scale = np.diag(scale.diagonal())
        found[name] = np.linalg.solve(scale, q[:, own].T @ r[:, kept])
    return found


def _independent(matrix: np.ndarray) -> np.ndarray:
    return independent_columns(triangle(np.pad(matrix, ((0, matrix.shape[1]), (0, 0)))))


def _holds(outer: FixedTerm, inner: FixedTerm, any_margin: bool) -> bool:
    return inner.variables <= outer.variables and (any_margin or inner.numeric == outer.numeric)


def type3_hypotheses(design: Design, kept: np.ndarray, basis: str) -> dict[str, np.ndarray]:
    """Return for each term the rows that test it, with levels weighted equally.

    With empty cells, only the part of a hypothesis that the data can test is returned.
    """
    matrix = design.balanced_matrix(basis)
    blocks = {name: matrix[:, span] for name, span in design.encoder.term_columns.items()}
    if not kept.all() and isinstance(design.encoder, TermEncoder):
        blocks |= _nested_blocks(design.encoder, fixed_terms(design), basis)
    edges = np.cumsum([0, *(block.shape[1] for block in blocks.values())])
    spans = {name: slice(*edges[i : i + 2]) for i, name in enumerate(blocks) if name != "Intercept"}
    p = edges[-1]
    r = triangle(np.hstack([*blocks.values(), design.X[:, kept]]))
    # A term that earlier ones explain in full is no part of the model.
    present, independent = np.ones(p, dtype=bool), independent_columns(r[:p, :p])
    for span in spans.values():
        present[span] = independent[span].any()
    balanced, X = r[:, :p], r[:, p:]
    norms = np.maximum(np.linalg.norm(balanced, axis=0), 1e-300)
    scaled = (balanced / norms)[:, present]
    rows, null = np.zeros((p, X.shape[1])), np.zeros((p, present.sum() - independent.sum()))
    own = (balanced / norms)[:, independent]
    rows[independent] = np.linalg.lstsq(own, X, rcond=1e-15)[0]
    if null.size:
        null[present] = np.linalg.svd(scaled)[2][independent.sum() :].T
    found = {}
    for name, span in spans.items():
        if not present[span].any():
            found[name] = rows[:0]
        elif np.abs(null[span]).max(initial=0) < 1e-7:
            found[name] = rows[span] / norms[span, None]
        else:
            left, values, _ = linalg.svd(null[span])
            found[name] = left[:, np.count_nonzero(values > 1e-7) :].T @ rows[span]
    return found


def _nested_blocks(
    encoder: TermEncoder, terms: dict[str, FixedTerm], basis: str
) -> dict[str, np.ndarray]:
    """Recode the terms of nested factors by contrasts within each level of the outer factor."""
    values = {label: variable.value for label, variable in encoder.variables.items()}
    codes = {label: value.codes for label, value in values.items() if isinstance(value, Factor)}

    def holds(outer: str, inner: str) -> bool:
        if codes[inner].max() > codes[outer].max() and is_nested(codes[inner], codes[outer]):
            return True
        with_inner, with_outer = (
            {name for name, term in terms.items() if v in term.variables} for v in (inner, outer)
        )
        return with_inner < with_outer  # written as outer / inner

    parents = {inner: [outer for outer in codes if holds(outer, inner)] for inner in codes}
    whole = {
        n: t.variables.union(*(parents.get(v, ()) for v in t.variables)) for n, t in terms.items()
    }
    margins, found = {frozenset(), *whole.values()}, {}
    for name, variables in whole.items():
        leaves = sorted(variables.difference(*(parents.get(v, ()) for v in variables)))
        if not any(parents.get(v) and variables - {v} in margins for v in leaves):
            continue
        n = len(next(iter(codes.values())))
        block = np.ones((n, 1))
        for v in leaves:
            if v in codes:
                outer = np.zeros(n, dtype=np.intp)
                for parent in parents[v]:
                    outer = dense_codes(outer * (codes[parent].max() + 1) + codes[parent])[0]
                part = _within(codes[v], outer, basis if variables - {v} in margins else None)
            else:
                part = np.reshape(np.asarray(values[v]), (n, -1))
            block = (part[:, :, None] * block[:, None]).reshape(n, -1)
        found[name] = block
    return found


def _within(inner: np.ndarray, outer: np.ndarray, basis: str | None) -> np.ndarray:
    """Code a factor by contrasts within each outer level; with no `basis`, by indicators."""
    cells, keys = dense_codes(outer * (inner.max() + 1) + inner)
    parts = []
    for size in np.bincount(keys // (inner.max() + 1)).tolist():
        eye = np.eye(size)
        coded = {"treatment": (eye - 1 / size)[:, 1:], "sum": (eye - eye[:, -1:])[:, :-1]}
        parts.append(coded[basis] if basis else eye)
    return linalg.block_diag(*parts)[cells]
