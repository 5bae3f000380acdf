"""Test statistics that come with their covariance: read both, and adjust the statistics."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.checks import check_count, check_memory
from hdstat.core.data.features import numbers
from hdstat.core.data.labels import match_labels
from hdstat.core.data.table import Table, align
from hdstat.core.errors import InputError, listing
from hdstat.covariance.poet import POETResults
from hdstat.multitest.factors.correlation import CorrelationMatrix, principal_loadings
from hdstat.multitest.inference import textbook
from hdstat.multitest.inference.safeguards import guarded
from hdstat.multitest.inference.statistics import TStatistics
from hdstat.multitest.options import FACTOR_RULES, PFAOptions
from hdstat.multitest.outcome import Outcome

_SLACK = 1e-5  # in correlations, for matrices that were stored rounded
_STRIP = 128


class ZStatistics:
    """Normal statistics and their correlations.

    Attributes
    ----------
    names : Index
    correlation : CorrelationMatrix
        Of the statistics that can be tested.
    """

    def __init__(self, z: Any, cov: Any) -> None:
        if isinstance(z, str) or np.ndim(z) == 0 or np.shape(z)[1:] not in ((), (1,)):
            raise InputError(
                "z must be a vector of test statistics. For raw data, call PFA.from_formula or "
                "PFA.from_arrays."
            )
        table = Table.from_matrix(z, "z", ["z"])
        values = table.numbers(table.names)[:, 0]
        low_rank, rest = _read_covariance(cov, table)
        self.names = table.index
        if np.isinf(values).any():
            raise InputError(
                f"z is infinite for {self._listing(np.isinf(values))}. Correct those values, or "
                "set them to NaN to leave them out."
            )
        variances = rest.diagonal() + np.einsum("jl,jl->j", low_rank, low_rank)
        self.reasons = {"missing": np.isnan(values), "constant": variances == 0}
        kept = ~np.isnan(values) & (variances != 0)
        faulty = kept & ~(np.isfinite(variances) & (rest.diagonal() >= 0))
        if faulty.any():
            raise InputError(
                f"cov gives {self._listing(faulty)} a missing, infinite or negative variance. "
                "Correct it, or set their z to NaN to leave them out."
            )
        self.tested = np.flatnonzero(kept)
        if not len(self.tested):
            raise InputError("No statistic is left: each is missing or has a variance of zero.")
        if not kept.all():
            low_rank, rest = low_rank[kept], rest[np.ix_(self.tested, self.tested)]
        self.correlation, sd = CorrelationMatrix.of(low_rank, rest)
        if not sparse.issparse(rest):
            self._check_dense(self.correlation.rest)
        self._unadjusted = TStatistics(values[kept], sd, np.full(len(sd), np.inf))

    def _listing(self, marked: np.ndarray) -> str:
        return listing(self.names[marked].tolist())

    def _check_dense(self, matrix: np.ndarray) -> None:
        for top in range(0, len(matrix), _STRIP):
            strip, mirror = matrix[top : top + _STRIP, top:], matrix[top:, top : top + _STRIP].T
            with np.errstate(invalid="ignore"):
                asymmetry = np.abs(strip - mirror)
            faults = {
                "has a missing or infinite entry": ~np.isfinite(asymmetry),
                "is not symmetric": asymmetry > _SLACK,
                "implies a correlation beyond 1": np.abs(strip) > 1 + _SLACK,
            }
            for fault, marked in faults.items():
                if marked.any():
                    pair = self.names[self.tested[np.argwhere(marked)[0] + top]].tolist()
                    raise InputError(
                        f"cov {fault} at {listing(pair)}. Pass the covariance matrix of z."
                    )

    def fit(self, options: PFAOptions, earlier: Outcome | None = None) -> Outcome:
        """Adjust the statistics."""
        unused = "contrast moderate equal_variance threshold noise_sd"
        unused += " method" * (options.method != "corrected")
        options.refuse(unused, "to statistics with a known covariance")
        options.always_adjusts("to a known covariance")
        if options.n_factors in (None, "tail"):
            values, vectors, k = self.correlation.until_weak(options.tail_rule(len(self.tested)))
            rule = "tail"
        else:
            options.refuse("epsilon", "when n_factors is given")
            k, rule = check_count("n_factors", options.n_factors, 0, len(self.tested) - 1), "given"
            values, vectors = self.correlation.leading(k)
            rank = np.count_nonzero(values > 1e-8)
            if k > rank:
                raise InputError(f"cov has rank {rank}, so n_factors cannot be {k}. Lower it.")
        factor_fit, loadings = options.factor_fit or "lad", principal_loadings(values, vectors, k)
        adjustment = textbook.adjust(
            self.tested, self._unadjusted, loadings, values, factor_fit, options.max_iter
        )
        # Setting n_factors, epsilon or factor_fit without a method gives the published tests, as in
        # R.
        if options.method or (rule, options.epsilon, options.factor_fit) == ("tail", None, None):
            squares = self.correlation.squared_norm
            adjustment = guarded(adjustment, squares, factor_fit, options.max_iter)
        return Outcome(adjustment, "known", FACTOR_RULES[rule], factor_fit, self.reasons)


def _rows(part: Any, table: Table, name: str) -> Any:
    """Put a part of the covariance in the order of z, whose labels it may supply."""
    if not isinstance(part, pd.DataFrame | pd.Series):
        return part
    if not table.labelled and len(part) == len(table):
        table.index, table.labelled = part.index, True
    return align(table.index, part, name) if table.labelled else part


def _read_covariance(cov: Any, table: Table) -> tuple[np.ndarray, Any]:
    """Return the low-rank part, and a copy of the rest, in the order of z."""
    p = len(table)
    if isinstance(cov, POETResults):
        order = pd.Series(np.arange(len(cov.loadings)), cov.loadings.index)
        # POET names its columns by text, and calls those of a bare array x1, x2, ...
        if cov.record.labelled and table.labelled:
            order = align(table.index.astype(str), order, "cov")
        elif cov.record.labelled:
            order = _rows(order, table, "cov")
        at = order.to_numpy()
        low_rank, rest = cov.loadings.to_numpy()[at], cov.residual_covariance[np.ix_(at, at)]
    elif isinstance(cov, tuple) and len(cov) == 2 and np.ndim(cov[1]) < 2:
        low_rank = _floats(_rows(cov[0], table, "The loadings"), "The loadings")
        diagonal = _rows(cov[1], table, "The diagonal")
        diagonal = numbers(np.full(p, diagonal) if np.ndim(diagonal) == 0 else diagonal, "cov")
        rest = sparse.diags_array(diagonal[:, 0].astype(float), format="csr")
    else:
        low_rank, rest = np.empty((p, 0)), _dense(cov, table)
    if len(low_rank) != p or rest.shape != (p, p):
        raise InputError(
            f"z has {p:,} statistics, so cov must be {p:,} x {p:,}, or a pair (loadings, "
            f"diagonal) with {p:,} rows each."
        )
    return low_rank, rest


def _dense(cov: Any, table: Table) -> np.ndarray:
    remedy = "Pass it as a pair (loadings, diagonal)."
    check_memory(2 * len(table) ** 2, f"A dense covariance of {len(table):,} statistics", remedy)
    if isinstance(cov, pd.DataFrame):
        if isinstance(cov.index, pd.RangeIndex) and cov.shape[0] == cov.shape[1]:
            cov = cov.set_axis(cov.columns)  # a file with a header and no row names
        elif _columns_reordered(cov):
            cov = align(cov.index, cov.T, "cov").T
        order = _rows(pd.Series(np.arange(len(cov)), cov.index), table, "cov").to_numpy()
        if cov.shape[0] == cov.shape[1] and (np.diff(order) != 1).any():
            cov = cov.iloc[order, order]
    return _floats(cov, "cov")


def _columns_reordered(cov: pd.DataFrame) -> bool:
    """Tell whether some row's label heads a column off the diagonal."""
    at = match_labels(cov.index.tolist(), cov.columns.tolist())
    unlabelled = isinstance(cov.columns, pd.RangeIndex) and (at < 0).any()
    return not unlabelled and bool(((at >= 0) & (at != np.arange(len(at)))).any())


def _floats(matrix: Any, name: str) -> np.ndarray:
    """Return a dense copy in double precision."""
    values = numbers(matrix, name)
    return np.array(values.toarray() if sparse.issparse(values) else values, dtype=float)
