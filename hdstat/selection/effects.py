"""Average marginal effects of the data's variables, with standard errors by the delta method."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.data.columns import Column
from hdstat.core.data.labels import Factor
from hdstat.core.data.sample import Sample
from hdstat.core.hypotheses import TTest
from hdstat.selection.record import Equation, HeckmanRecord

_NUDGE = 1e-5  # the finite-difference step in a variable, in standard deviations
_STEP = 1e-4  # the finite-difference step in a linear predictor or an error parameter

# A function that gives each row's mean from the two linear predictors (outcome, then selection) and
# the error parameters.
_Mean = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Side:
    """An equation's `columns` in the rows to average over, and each column's variable name."""

    equation: Equation
    columns: dict[str, Column]
    names: dict[str, str]

    @classmethod
    def of(cls, equation: Equation, rows: np.ndarray) -> _Side:
        design = equation.design
        place = {name: j for j, name in enumerate(design.names)}
        columns: dict[str, Column] = {n: design.X[rows, place[n]] for n in design.encoder.plain}
        columns |= {name: design.sample.columns[name][rows] for name in design.encoder.sources}
        return cls(equation, columns, {name: name for name in columns})

    def matrix(self, size: int, change: Mapping[str, Column]) -> np.ndarray:
        columns = {key: change.get(self.names[key], v) for key, v in self.columns.items()}
        sample = Sample(np.ones(size, dtype=bool), columns)
        return self.equation.design.encoder.encode(sample)[:, self.equation.kept]


def _changes(sides: list[_Side]) -> Iterator[tuple[str, Column | None, dict[str, Column], float]]:
    """Yield each variable's name, baseline values, changed values by label, and step size.

    The baseline of a factor is its first level. For a numeric variable it is None, which stands for
    the observed values.
    """
    encoders = [side.equation.design.encoder for side in sides]
    variables = [v for encoder in encoders for v in getattr(encoder, "variables", {}).values()]
    stepped = {name for variable in variables if variable.levels for name in variable.sources}
    binned = {name for v in variables if v.levels for name in v.sources if name not in v.declared}
    factors = {name for encoder in encoders for name in encoder.factor_sources} - binned
    columns: dict[str, Column] = {}
    for side in sides:
        columns |= {
            side.names[k]: v for k, v in side.columns.items() if side.names[k] not in columns
        }
    for name, column in columns.items():
        if isinstance(column, Factor):
            codes, rows = np.unique(column.codes, return_index=True)
            levels = [column.levels[code] for code in codes]
        elif name in factors:
            values, rows = np.unique(column, return_index=True)
            levels = [f"{value:g}" if column.dtype.kind == "f" else value for value in values]
        else:
            if column.dtype.kind in "Mm":
                yield name, None, {name: column + np.timedelta64(1, "D")}, 1.0
            elif np.ptp(column) > 0:
                step = 1.0 if name in stepped else _NUDGE * float(np.std(column))
                yield name, None, {name: column + step}, step
            continue
        first, *others = (column[np.full(len(column), row)] for row in rows)
        labels = (f"{name}[T.{level}]" for level in levels[1:])
        yield name, first, dict(zip(labels, others, strict=True)), 1.0


def _effects(
    record: HeckmanRecord, outcome: _Side | None, selection: _Side | None, mean: _Mean
) -> TTest:
    size = len(record.data.y if outcome else record.data.columns)
    weights = np.ones(size) if record.data.weights is None else record.data.weights[:size]
    weights = weights / weights.sum()
    a, b, rest = np.split(record.theta, [record.span.start, record.span.stop])

    def average(change: Mapping[str, Column]) -> np.ndarray:
        """Return the average mean, followed by its gradient in the parameters."""
        X, W = (
            side.matrix(size, change) if side else np.zeros((size, len(beta)))
            for side, beta in ((outcome, b), (selection, a))
        )
        m, s = X @ b, W @ a
        # The Gaussian mean is m plus a selection term. Differencing at m = 0 avoids the loss of
        # precision that a large m would cause.
        linear = record.family == "gaussian"
        at = 0 * m if linear else m

        def slope(dm: float, ds: float, other: np.ndarray | float) -> np.ndarray:
            up, down = (mean(at + h * dm, s + h * ds, rest + h * other) for h in (_STEP, -_STEP))
            return weights * (up - down) / (2 * _STEP)

        # The two-step error parameter is in the outcome's units, so its step is scaled by sigma.
        unit = record.sigma if record.method == "two-step" else 1.0
        errors = [slope(0, 0, unit * one).sum() / unit for one in np.eye(len(rest))]
        by_m = weights if linear else slope(1, 0, 0)
        return np.r_[weights @ mean(m, s, rest), slope(0, 1, 0) @ W, by_m @ X, errors]

    found, observed = {}, average({})
    for name, before, changes, distance in _changes([*filter(None, (outcome, selection))]):
        base = observed if before is None else average({name: before})
        for label, after in changes.items():
            found[label] = (average({name: after}) - base) / distance
    table = np.reshape([*found.values()], (-1, 1 + len(record.theta)))
    effect, gradient = table[:, 0], table[:, 1:]
    se = np.sqrt(((gradient @ record.cov) * gradient).sum(axis=1))
    return TTest(effect, se, np.full(len(se), record.df), np.zeros(len(se)), pd.Index([*found]))


def on_outcome(record: HeckmanRecord, sign: int) -> TTest:
    """Return the effects on the mean that `HeckmanRecord.expected` gives for this `sign`."""
    outcome = _Side.of(record.outcome, np.arange(len(record.data.y)))
    selection = _Side.of(record.selection, np.flatnonzero(record.selection.design.y == 1))
    # Without formulas, columns of the two matrices are one variable if their values are equal.
    if record.outcome.design.formula is None:
        for key, values in selection.columns.items():
            same = (k for k, v in outcome.columns.items() if np.array_equal(v, values))  # type: ignore[arg-type]
            own = f"{key} (selection)" if key in outcome.columns else key
            selection.names[key] = next(same, own)
    return _effects(
        record, outcome, selection if sign else None, lambda m, s, r: record.expected(m, s, sign, r)
    )


def on_selection(record: HeckmanRecord) -> TTest:
    """Return the effects on the probability of selection."""
    rows = np.argsort(record.selection.design.y != 1, kind="stable")
    return _effects(record, None, _Side.of(record.selection, rows), lambda m, s, _: special.ndtr(s))
