"""Predict a group's mean, a typical group's, or the average over groups."""

from __future__ import annotations

import numpy as np

from hdstat.mixed.engine import sparse_kernels as kernels
from hdstat.mixed.engine.cholesky import Cholesky
from hdstat.mixed.engine.likelihood import System
from hdstat.mixed.glm.record import GLMRecord
from hdstat.mixed.inference.prediction import Targets

_STEP = 1e-5


def predictor(record: GLMRecord, targets: Targets) -> np.ndarray:
    """Return the fixed part plus the effects that are known, on the link's scale."""
    eta = (targets.X @ record.beta + targets.offset)[None]
    if len(targets.X) and (targets.groups >= 0).any():
        cols = record.layout.system.columns(np.maximum(targets.groups, 0))
        kernels.subtract(cols, _known(record, targets), -record.mode.u[None], eta)
    return eta[0]


def _known(record: GLMRecord, targets: Targets) -> np.ndarray:
    return record.root.T @ targets.Z * (targets.groups >= 0)[record.layout.space.term]


def predictor_variance(record: GLMRecord, targets: Targets) -> np.ndarray:
    """Return the variance of the error of `predictor`, through all parameters and the effects."""
    layout, mode, data = record.layout, record.mode, record.layout.data
    loads, through_effects = np.zeros((data.space.size, len(targets.X))), 0.0
    loads[data.coefficients] = layout.basis.T @ targets.X.T
    if len(targets.X) and (targets.groups >= 0).any():
        groups, z = np.maximum(targets.groups, 0), _known(record, targets)
        system, factor, rows = layout.system, mode.factor, layout.system.rows
        if len(layout.terms) > 1:  # the fit's factor lacks entries for new combinations of levels
            system = System(rows, layout.space, None, len(rows), False, groups)
            factor = Cholesky(system.pattern, mode.z, mode.z * mode.w)
        cols, product = system.columns(groups), np.zeros(z.shape)
        # A change in G scales the effects directly. The modes then offset part of any change.
        k, known = data.space.n_random, (targets.groups >= 0)[layout.space.term]
        units = np.eye(data.space.size)[:k]
        grown = np.array([data.turn(data.space.matrix(unit), mode.scores) for unit in units])
        slopes = [data.less(np.zeros((k, len(rows))), rows.Z, -grown) * mode.w]
        slopes += [mode.in_phi[1]] if data.density.bounds else []
        offset = mode.solve(data.totals(mode.z, np.vstack([*slopes, rows.W * mode.w])))
        kernels.subtract(cols, targets.Z * known, -grown, loads[:k])
        kernels.subtract(cols, z, offset, loads)
        kernels.spread(system.pattern.locate(cols, cols), z, factor.inverse(), product)
        through_effects = (product * z).sum(axis=0)
    return np.einsum("ai,ai->i", record.full_cov[0] @ loads, loads) + through_effects


def _spread(record: GLMRecord, targets: Targets) -> np.ndarray:
    return ((record.root.T @ targets.Z) ** 2).sum(axis=0)


def average(record: GLMRecord, targets: Targets) -> np.ndarray:
    """Return the link of the mean over all groups. `targets` must have no known effects."""
    density = record.density
    return density.predictor(density.average(predictor(record, targets), _spread(record, targets)))


def average_variance(record: GLMRecord, targets: Targets) -> np.ndarray:
    """Return the variance of `average`, by the delta method in the coefficients and in G."""
    density, data, Z = record.density, record.layout.data, targets.Z
    eta, spread = predictor(record, targets), _spread(record, targets)
    centre, moved, wider = (
        density.predictor(density.average(eta + a, spread + b))
        for a, b in ((0, 0), (_STEP, 0), (0, _STEP))
    )
    space, loads = data.space, np.zeros((data.space.size, len(eta)))
    pairs = Z[space.row] * Z[space.column] * (2.0 - space.on_diagonal)[:, None]
    loads[: space.n_random] = pairs * (wider - centre) / _STEP
    loads[data.coefficients] = record.layout.basis.T @ targets.X.T * (moved - centre) / _STEP
    return np.einsum("ai,ai->i", record.full_cov[0] @ loads, loads)
