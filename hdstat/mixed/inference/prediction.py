"""Predicted random effects, predictions for new rows, and simulation from a fit."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from hdstat.core.data.labels import dense_codes
from hdstat.core.errors import InputError
from hdstat.core.formula.design import NewRows
from hdstat.mixed.engine import sparse_kernels as kernels
from hdstat.mixed.engine.likelihood import Deviance
from hdstat.mixed.fitting.estimation import MixedEstimate
from hdstat.mixed.fitting.inputs import RandomArrays
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.inference.new_rows import own_spread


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

    def take(self, rows: slice | np.ndarray) -> Targets:
        """Return some of the rows."""
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        return Targets(self.X[rows], self.Z[:, rows], self.groups[:, rows], offset)


class Predictor:
    """The residuals, predicted random effects, prediction errors and simulations of a fit."""

    def __init__(self, estimate: MixedEstimate) -> None:
        self.estimate, self.layout = estimate, estimate.layout
        self._inverse_of: tuple[Deviance, np.ndarray] | None = None

    @cached_property
    def at(self) -> Deviance:
        """The optimum, on the data's own rows."""
        return self.estimate.on_rows()

    @property
    def _length(self) -> float:
        """The norm of the residual vector, which the engine scales to 1."""
        return self.layout.response.triangle[-1, -1] * np.sqrt(self.at.rss)

    @cached_property
    def resid(self) -> np.ndarray:
        """The response less the fixed and the predicted random effects."""
        return self.layout.restore(self.estimate.residuals(self.at))

    @cached_property
    def normalized(self) -> np.ndarray:
        """`resid`, transformed to be independent with variance 1 if the model is right."""
        white = self.at.residual.whiten(self.estimate.residuals(self.at)[None])
        return self.layout.unsort(white[0]) / np.sqrt(self.estimate.sigma2)

    @cached_property
    def root(self) -> np.ndarray:
        """The matrix F with F F' = G."""
        point = self.estimate.optimum.at.point
        return point.vectors * np.sqrt(point.values)

    @cached_property
    def effects(self) -> list[np.ndarray]:
        """Each term's predicted effects in the engine's basis, a row for each level."""
        system, terms, found = self.at.system, self.layout.terms, []
        for t, span in enumerate(system.space.spans):
            spherical = self.at.normal.effects[-1, self._columns(terms[t].grouping.size)[span]]
            found.append(spherical.T @ self.root[span, span].T * self._length)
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
        root = block_diag(*(layout.terms[t].basis for t in chosen)) @ self.root[np.ix_(own, own)]
        inverse = self._inverse(self.at)[system.pattern.locate(cols, cols)].transpose(2, 0, 1)
        return self.estimate.sigma2 * root @ inverse @ root.T

    def _inverse(self, at: Deviance) -> np.ndarray:
        """Return the stored entries of the inverse of A, and keep them for the next call."""
        kept = self._inverse_of
        if kept is None or kept[0] is not at:
            kept = self._inverse_of = at, at.factor.inverse()
        return kept[1]

    def mean(self, targets: Targets) -> np.ndarray:
        """Return the fixed part plus the effects that are known."""
        total = targets.X @ self.estimate.beta + targets.offset
        for t, (span, level) in enumerate(
            zip(self.layout.space.spans, targets.groups, strict=True)
        ):
            if (known := level >= 0).any():
                for z, effects in zip(targets.Z[span], self.effects[t].T, strict=True):
                    total += z * effects[level] * known
        return total

    def cover(self, groups: np.ndarray) -> Deviance | None:
        """Return the optimum, with a Cholesky factor that has entries for rows in these groups.

        New combinations of levels need covariances that the fit's own factor lacks. The result is
        None if none of the groups was fitted.
        """
        if not (groups >= 0).any():
            return None
        if len(groups) == 1:
            return self.at
        fitted = self.layout.response.rows.groups
        cell = np.zeros(fitted.shape[1] + groups.shape[1], dtype=np.intp)
        for old, new, term in zip(fitted, groups, self.layout.terms, strict=True):
            cell = dense_codes(cell * term.grouping.size + np.append(old, np.maximum(new, 0)))[0]
        member = np.full(cell.max() + 1, -1)
        member[cell[fitted.shape[1] :]] = np.arange(groups.shape[1])
        member[cell[: fitted.shape[1]]] = -1
        novel = np.maximum(groups[:, member[member >= 0]], 0)
        return self.estimate.on_rows(novel) if novel.size else self.at

    def error(
        self, targets: Targets, at: Deviance | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split the prediction error, over sigma, into three independent parts, given a `cover`.

        Returns its loadings on the coefficients' error, in the estimate's `basis`; its variance
        through the known levels' effects; and the variance of the unknown levels' effects.
        """
        loads, space = self.estimate.basis.T @ targets.X.T, self.layout.space
        z, seen = self.root.T @ targets.Z, (targets.groups >= 0)[space.term]
        unknown = (z * z * ~seen).sum(axis=0)
        if at is None:
            return loads.T, np.zeros(len(unknown)), unknown
        cols, z = at.system.columns(np.maximum(targets.groups, 0)), z * seen
        kernels.subtract(cols, z, at.normal.effects[:-1], loads)
        return loads.T, self.quadratic(at, cols, z), unknown

    def quadratic(self, at: Deviance, cols: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return z' inv(A) z for each row, whose entries `z` lie in the columns `cols`."""
        product = np.zeros(z.shape)
        kernels.spread(at.system.pattern.locate(cols, cols), z, self._inverse(at), product)
        return (product * z).sum(axis=0)

    def noise(self, rng: np.random.Generator, count: int, new_effects: bool) -> np.ndarray:
        """Draw residuals, plus random effects if asked, in the engine's rows."""
        draws = self.at.residual.colour(rng.standard_normal((count, len(self.at.system.rows))))
        if new_effects and self.layout.terms:
            self._add_effects(rng, draws)
        return draws * np.sqrt(self.estimate.sigma2)

    def _add_effects(self, rng: np.random.Generator, draws: np.ndarray) -> None:
        """Add new random effects, over sigma, to each of the `draws`."""
        system = self.at.system
        effects = rng.standard_normal((len(draws), system.pattern.size))
        kernels.subtract(system.cols, self.root.T @ system.rows.Z, effects, draws)

    def simulate(self, rng: np.random.Generator, count: int, new_effects: bool) -> np.ndarray:
        """Draw responses as rows, with new random effects or with the predicted ones."""
        layout, fit = self.layout, self.estimate
        mean = layout.X @ fit.beta + layout.offset if new_effects else layout.design.y - self.resid
        if not (new_effects and layout.terms and layout.roles.follows_mean):
            return mean + layout.restore(self.noise(rng, count, new_effects))
        # New effects move each row's mean, and with it the residual variance.
        resid = layout.restore(self.noise(rng, count, False))
        effects = np.zeros(resid.shape)
        self._add_effects(rng, effects)
        means = mean + layout.restore(effects) * np.sqrt(fit.sigma2)
        function, fitted = layout.space.function, own_spread(layout).covariate
        assert function and fitted is not None
        log_variance = partial(function.log_variance, fit.theta[layout.space.variance])
        logs = np.array([log_variance(np.array([row, fitted[1]]))[0] for row in means])
        return means + resid * np.exp((logs - log_variance(fitted)[0]) / 2)


def own_targets(layout: Layout, conditional: bool | np.ndarray) -> Targets:
    """Return the rows that were fitted, with the effects of all terms, none or those marked."""
    rows, known = layout.response.rows, np.broadcast_to(conditional, len(layout.terms))
    groups = layout.unsort(rows.groups)
    groups = groups if known.all() else np.where(known[:, None], groups, -1)
    return Targets(layout.X, layout.restore(rows.Z), groups, layout.offset)


def new_targets(
    layout: Layout,
    new: Any,
    conditional: bool | np.ndarray,
    with_noise: bool,
    vectors: dict[str, Any],
) -> tuple[Targets, NewRows]:
    """Encode new rows, reading only the columns that the prediction needs."""
    design, table = layout.design, layout.design.table(new)
    known = np.flatnonzero(np.broadcast_to(conditional, len(layout.terms)))
    sources = sorted({layout.terms[t].source for t in known})
    sources = list(range(len(design.random))) if with_noise else sources
    random = [design.random[source] for source in sources]
    names = {part.grouping.name: part.names for part in design.random}
    arrays = RandomArrays(vectors["groups"], vectors["exog_re"], names)
    labels, columns = dict(arrays.labels), dict(arrays.columns)
    for name in (name for t in known for name in layout.terms[t].grouping.parts):
        if name not in labels and name not in table:
            raise InputError(
                f"Predictions include the random effects, so the new data needs {name!r}. For "
                "the population's prediction, pass random_effects=False."
            )
        labels.setdefault(name, name)
    slopes = [key for part in random for key in part.encoder.plain if design.formula is None]
    if not set(slopes) <= set(columns):
        raise InputError("The model has random slopes, so predict needs groups= and exog_re=.")
    rows = design.encode(table, random=random, columns=columns, labels=labels)
    n, parts = len(rows.X), dict(zip(sources, rows.Z, strict=True))
    blank = (np.broadcast_to(0.0, (n, len(part.names))) for part in design.random)
    Z = layout.standard_z([parts.get(source, zeros) for source, zeros in enumerate(blank)], n)
    groups = np.full((len(layout.terms), n), -1)
    for t in known:
        grouping = layout.terms[t].grouping
        groups[t] = grouping.match([rows.sample.labels[name] for name in grouping.parts])
    X = rows.X if layout.kept.all() else rows.X[:, layout.kept]
    return Targets(X, Z, groups, 0.0 if rows.offset is None else rows.offset), rows


def residual_variance(estimate: MixedEstimate) -> np.ndarray:
    """Return the residual variance of each fitted row."""
    return own_spread(estimate.layout).variance(estimate)
