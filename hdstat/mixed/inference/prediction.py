"""Predicted random effects, predictions for new rows, and simulation from a fit."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from hdstat.core.data.columns import read_weights
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import NewRows
from hdstat.core.formula.transforms import unseen_levels
from hdstat.mixed.engine import sparse_kernels as kernels
from hdstat.mixed.fitting.estimation import MixedEstimate
from hdstat.mixed.fitting.inputs import RandomArrays
from hdstat.mixed.fitting.layout import Layout

_WEIGHTS = "(weights)"


class Targets(NamedTuple):
    """Rows to predict.

    Attributes
    ----------
    Z : ndarray
        In the engine's basis, and transposed as there.
    groups : ndarray of int
        Each row's level of each term, or -1 where its effects are unknown.
    """

    X: np.ndarray
    Z: np.ndarray
    groups: np.ndarray
    offset: np.ndarray | float


class Predictor:
    """What a fit says about its own rows and levels."""

    def __init__(self, estimate: MixedEstimate) -> None:
        self.estimate, self.layout = estimate, estimate.layout
        self.at = estimate.on_rows()
        # The engine's last column is the residual at length 1.
        self._length = estimate.layout.response.triangle[-1, -1] * np.sqrt(self.at.rss)

    @cached_property
    def resid(self) -> np.ndarray:
        """The response less the fixed and the predicted random effects."""
        return self.layout.restore(self.at.normal.rest[-1] * self._length)

    @cached_property
    def normalized(self) -> np.ndarray:
        """`resid`, transformed to be independent with variance 1 if the model is right."""
        white = self.at.residual.whiten(self.at.normal.rest[-1:] * self._length)
        return self.layout.unsort(white[0]) / np.sqrt(self.estimate.sigma2)

    @cached_property
    def _root(self) -> np.ndarray:
        return self.at.point.vectors * np.sqrt(self.at.point.values)

    @cached_property
    def effects(self) -> list[np.ndarray]:
        """Each term's predicted effects in the engine's basis, a row for each level."""
        system, terms, found = self.at.system, self.layout.terms, []
        for t, span in enumerate(system.space.spans):
            spherical = self.at.normal.effects[-1, self._columns(terms[t].grouping.size)[span]]
            found.append(spherical.T @ self._root[span, span].T * self._length)
        return found

    def _columns(self, count: int) -> np.ndarray:
        """Return the columns of the whole Z for the first `count` levels of each term."""
        last = [[term.grouping.size - 1] for term in self.layout.terms]
        return self.at.system.columns(np.minimum(np.arange(count), last))

    def conditional_covariances(self, chosen: list[int]) -> np.ndarray:
        """Return each level's covariance, given y and beta, of the terms of one grouping."""
        layout, system = self.layout, self.at.system
        own = np.flatnonzero(np.isin(layout.space.term, chosen))
        cols = self._columns(layout.terms[chosen[0]].grouping.size)[own]
        root = block_diag(*(layout.terms[t].basis for t in chosen)) @ self._root[np.ix_(own, own)]
        inverse = self._inverse[system.pattern.locate(cols, cols)].transpose(2, 0, 1)
        return self.estimate.sigma2 * root @ inverse @ root.T

    @cached_property
    def _inverse(self) -> np.ndarray:
        return self.at.factor.inverse()

    def mean(self, targets: Targets) -> np.ndarray:
        """Return the fixed part plus the effects that are known."""
        total = targets.X @ self.estimate.beta + targets.offset
        for span, level, effects in zip(
            self.layout.space.spans, targets.groups, self.effects, strict=True
        ):
            total += np.einsum("ji,ij->i", targets.Z[span], effects[level]) * (level >= 0)
        return total

    def error(self, targets: Targets) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split the prediction error, over sigma, into three independent parts.

        Returns its loadings on the coefficients' error, in the estimate's `basis`; its variance
        through the known levels' effects; and the variance of the unknown levels' effects.
        """
        loads, space = self.estimate.basis.T @ targets.X.T, self.layout.space
        z, seen = self._root.T @ targets.Z, (targets.groups >= 0)[space.term]
        unknown, product = (z * z * ~seen).sum(axis=0), np.zeros(z.shape)
        if seen.any():
            groups = np.maximum(targets.groups, 0)
            # New combinations of levels need covariances that the fit's own factor lacks.
            at = self.estimate.on_rows(groups) if len(space.spans) > 1 else self.at
            cols, z = at.system.columns(groups), z * seen
            kernels.subtract(cols, z, at.normal.effects[:-1], loads)
            inverse = self._inverse if at is self.at else at.factor.inverse()
            kernels.spread(at.system.pattern.locate(cols, cols), z, inverse, product)
        return loads.T, (product * z).sum(axis=0), unknown

    def noise(self, rng: np.random.Generator, count: int, new_effects: bool) -> np.ndarray:
        """Draw residuals, plus random effects if asked, in the engine's rows."""
        system = self.at.system
        draws = self.at.residual.colour(rng.standard_normal((count, len(system.rows))))
        if new_effects and system.space.spans:
            effects = rng.standard_normal((count, system.pattern.size))
            kernels.subtract(system.cols, self._root.T @ system.rows.Z, effects, draws)
        return draws * np.sqrt(self.estimate.sigma2)

    def simulate(self, rng: np.random.Generator, count: int, new_effects: bool) -> np.ndarray:
        """Draw responses as rows, with new random effects or with the predicted ones."""
        layout = self.layout
        fixed = layout.X @ self.estimate.beta + layout.offset
        mean = fixed if new_effects else layout.design.y - self.resid
        return mean + layout.restore(self.noise(rng, count, new_effects))


def own_targets(layout: Layout, conditional: bool) -> Targets:
    """Return the rows that were fitted."""
    rows = layout.response.rows
    groups = layout.unsort(rows.groups) if conditional else np.full_like(rows.groups, -1)
    return Targets(layout.X, layout.restore(rows.Z), groups, layout.offset)


def new_targets(
    layout: Layout, new: Any, conditional: bool, with_noise: bool, vectors: dict[str, Any]
) -> tuple[Targets, NewRows]:
    """Encode new rows, reading only the columns that the prediction needs."""
    design, roles, table = layout.design, layout.roles, layout.design.table(new)
    random = design.random if conditional or with_noise else []
    names = {part.grouping.name: part.names for part in random}
    arrays = RandomArrays(vectors["groups"], vectors["exog_re"], names)
    labels, columns = dict(arrays.labels), dict(arrays.columns)
    for name in (name for part in random for name in part.grouping.parts if conditional):
        if name not in labels and name not in table:
            raise InputError(
                f"Predictions include the random effects, so the new data needs {name!r}. For "
                "the population's prediction, pass random_effects=False."
            )
        labels.setdefault(name, name)
    if with_noise:
        strata = layout.strata.parts if layout.strata else ()
        labels |= {key: _source(key, vectors, "variance_by") for key in strata}
        if roles.weights or vectors["weights"] is not None:
            columns[_WEIGHTS] = _source(roles.weights or "", vectors, "weights")
    slopes = [key for part in random for key in part.encoder.plain if design.formula is None]
    if not set(slopes) <= set(columns):
        raise InputError("The model has random slopes, so predict needs groups= and exog_re=.")
    rows = design.encode(table, random=random, columns=columns, labels=labels)
    n = len(rows.X)
    Z = layout.standard_z(rows.Z, n) if random else np.zeros((layout.space.width, n))
    groups = np.full((len(layout.terms), n), -1)
    for t, term in enumerate(layout.terms if conditional else ()):
        groups[t] = term.grouping.match([rows.sample.labels[name] for name in term.grouping.parts])
    offset = 0.0 if rows.offset is None else rows.offset
    return Targets(rows.X[:, layout.kept], Z, groups, offset), rows


def _source(key: str, vectors: dict[str, Any], argument: str) -> Any:
    """Return the vector that was passed for new rows, or else the model's own column."""
    if vectors[argument] is None and key.startswith("("):
        raise InputError(
            f"The model was given a vector for {key}; pass the new rows' as {argument}=."
        )
    return key if vectors[argument] is None else vectors[argument]


def residual_variance(estimate: MixedEstimate, rows: NewRows | None) -> np.ndarray:
    """Return the residual variance of each new row, or of each fitted one."""
    layout = estimate.layout
    sample = rows.sample if rows else layout.design.sample
    stratum = np.zeros(len(sample), dtype=np.intp)
    if layout.strata and rows:
        factors = [sample.labels[name] for name in layout.strata.parts]
        stratum = layout.strata.match(factors)
        if (stratum < 0).any():
            raise InputError(
                f"{layout.strata.name!r} holds {unseen_levels(factors[0], stratum)}, but there "
                f"are residual variances only for {listing(layout.strata.labels.tolist())}."
            )
    elif layout.strata:
        stratum = layout.strata.codes
    weights = layout.weights
    if rows:
        weights = read_weights(sample.columns, _WEIGHTS) if _WEIGHTS in sample.columns else None
    variance = estimate.variances(estimate.theta, estimate.sigma2)[stratum]
    return variance if weights is None else variance / weights
