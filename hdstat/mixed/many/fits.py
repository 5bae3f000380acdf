"""Fit one laid-out model to many responses, and keep only the numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from hdstat.core.errors import InputError
from hdstat.core.linalg import estimable
from hdstat.core.resampling import run_tasks
from hdstat.mixed.engine.one_way.cells import Cells
from hdstat.mixed.engine.one_way.scoring import minimise_each
from hdstat.mixed.engine.starting import first_guess
from hdstat.mixed.fitting.estimation import estimate, in_units, one_way_system, term_covariances
from hdstat.mixed.fitting.identification import is_informative
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.fitting.subset import with_gaps
from hdstat.mixed.inference import small_sample
from hdstat.mixed.inference.components import RESIDUAL, Component, label, random_components
from hdstat.mixed.record import MixedRecord

# The responses in one task, if they are fitted singly or together. Results must not depend on
# n_jobs, so these sizes do not either.
_ALONE, _TOGETHER = 20, 500
_ROOM = 2_000_000  # values of the responses in one task


@dataclass(frozen=True, eq=False)
class Fits:
    """The numbers from several fits, with a row for each. A failed fit leaves NaN.

    Attributes
    ----------
    params, bse, df : ndarray
        With a column for each of the design's columns that is not aliased.
    components : dict of ndarray
        The covariance parameters, by name.
    messages : ndarray of str
        Why each fit failed, or else "".
    """

    params: np.ndarray
    bse: np.ndarray
    df: np.ndarray
    llf: np.ndarray
    nobs: np.ndarray
    converged: np.ndarray
    boundary: np.ndarray
    messages: np.ndarray
    components: dict[str, np.ndarray]

    @classmethod
    def blank(cls, count: int, p: int) -> Fits:
        """Make room for `count` fits with `p` coefficients."""
        params, bse, df = np.full((3, count, p), np.nan)
        converged, boundary = np.zeros((2, count), dtype=bool)
        llf, nobs, messages = np.full(count, np.nan), np.zeros(count, int), np.full(count, "", "O")
        return cls(params, bse, df, llf, nobs, converged, boundary, messages, {})

    def fill(self, rows: Any, components: dict[str, Any], **values: Any) -> None:
        """Write some `rows` of the named fields and components."""
        for name, value in values.items():
            getattr(self, name)[rows] = value
        for name, value in components.items():
            if name not in self.components:
                self.components[name] = np.full(len(self.llf), np.nan)
            self.components[name][rows] = value

    @classmethod
    def join(cls, parts: Sequence[Fits]) -> Fits:
        """Stack fits."""
        whole, start = cls.blank(sum(len(part.llf) for part in parts), parts[0].df.shape[1]), 0
        for part in parts:
            own = {field.name: getattr(part, field.name) for field in fields(part)}
            whole.fill(slice(start, start := start + len(part.llf)), **own)
        return whole


@dataclass(frozen=True, eq=False)
class Refitter:
    """A model and the options of its fit, ready for other responses.

    Attributes
    ----------
    simulated : bool
        Whether the responses come from a fit of this layout, and so need none of its checks.
    with_df : bool
        Whether to compute degrees of freedom.
    """

    layout: Layout
    reml: bool
    df: str
    cov_type: str
    max_iter: int
    simulated: bool = False
    with_df: bool = True

    @property
    def together(self) -> bool:
        """Whether complete responses are fitted side by side, in compiled code."""
        usual = self.df == "satterthwaite" and self.cov_type == "model"
        return usual and one_way_system(self.layout, self.reml) is not None

    @property
    def batch(self) -> int:
        """How many responses make one task."""
        most = _TOGETHER if self.together else _ALONE
        return max(1, min(most, _ROOM // len(self.layout.design.X)))

    def run(self, Y: np.ndarray, names: Sequence[Any], n_jobs: int) -> Fits:
        """Fit the responses in the rows of `Y` on `n_jobs` workers."""
        size = self.batch
        tasks = [(Y[i : i + size], names[i : i + size]) for i in range(0, len(Y), size)]
        threads = self.together and np.isnan(Y).any(axis=1).mean() < 0.02
        work = partial(_unpacked, self)
        return Fits.join(run_tasks(work, tasks, n_jobs=n_jobs, label="Fitting", threads=threads))

    def fit(self, Y: np.ndarray, names: Sequence[Any] | None = None) -> Fits:
        """Fit the responses in the rows of `Y`, in which NaN marks a gap."""
        Y = np.ascontiguousarray(Y, dtype=float)
        fits = Fits.blank(len(Y), len(self.layout.names))
        fits.nobs[:] = Y.shape[1] - np.isnan(Y).sum(axis=1)
        if self.together:
            self._fit_together(Y, fits)
        for i in np.flatnonzero(~fits.converged).tolist():
            try:
                self._fit_alone(Y[i], "y" if names is None else str(names[i]), fits, i)
            except InputError as refusal:
                fits.messages[i] = str(refusal)
        return fits

    def _fit_together(self, Y: np.ndarray, fits: Fits) -> None:
        """Fill the rows of the complete responses for which the one-way search converges."""
        layout, system = self.layout, one_way_system(self.layout, self.reml)
        assert system
        start = first_guess(system, [])
        if start is None or not is_informative(start):  # each single fit will say why
            return
        rows, responses, columns = layout.standardise(Y)
        if not len(rows):
            return
        space = layout.space
        found = minimise_each(Cells(system.rows, responses, space, system.weights), self.max_iter)
        at, good = found.at, found.converged
        rows, held, mix = rows[good], found.held[good], at.mix[good]
        beta, sigma2, basis, llf = in_units(layout, system, columns[good], mix, at.deviance[good])
        covariances = term_covariances(layout, at.theta[good] * sigma2[:, None])
        components = _by_name(random_components(layout.terms, covariances))
        bse = np.sqrt(sigma2[:, None] * np.vecdot(basis, basis))
        fits.fill(rows, components | {RESIDUAL: sigma2}, params=beta, bse=bse, llf=llf)
        fits.fill(rows, {}, converged=True, boundary=held.any(axis=1))
        if self.with_df:
            exact = found.basis[good], at.curvatures[good, 1], at.moments[good]
            hessian, slopes = small_sample.exact_curvature(*exact)
            root = small_sample.observed_root(hessian, found.limits[good], held, space, system.dof)
            fits.df[rows] = small_sample.satterthwaite_df(basis, small_sample.combine(root, slopes))

    def _lay_out(self, y: np.ndarray, name: str) -> Layout:
        layout, present = self.layout, np.count_nonzero(~np.isnan(y))
        if not present:
            raise InputError(f"The response {name!r} has no values.")
        if present < len(y):
            return with_gaps(layout, y, name)
        if layout.strata and not self.simulated:  # their order and scaling follow the response
            design = replace(layout.design, y=y, response=name)
            return Layout(design, layout.structure, layout.roles)
        return layout.with_response(y, name)

    def _fit_alone(self, y: np.ndarray, name: str, fits: Fits, row: int) -> None:
        layout = self._lay_out(y, name)
        found = estimate(layout, self.reml, self.max_iter, identified=self.simulated)
        record = MixedRecord.of(found, self.df, self.cov_type, self.max_iter)
        if not record.converged:
            raise InputError(record.failure)
        p, shared = len(found.beta), self.layout.kept
        df = record.df(np.eye(p)) if self.with_df else np.full(p, np.nan)
        table = np.full((3, len(layout.kept)), np.nan)
        table[:, layout.kept] = found.beta, np.sqrt(record.cov.diagonal()), df
        table = table[:, shared]
        if p < table.shape[1]:  # with a level gone, the others' coefficients may change meaning
            design = replace(layout.design, X=layout.design.X[:, shared])
            table[:, ~estimable(design.X, layout.kept[shared], np.eye(table.shape[1]))] = np.nan
        components = _by_name(record.components)
        fits.fill(row, components, params=table[0], bse=table[1], df=table[2], llf=found.llf)
        fits.fill(row, {}, converged=True, boundary=record.boundary)


def _by_name(components: list[Component]) -> dict[str, Any]:
    return {label(group, parameter.name): parameter.value for group, _, parameter in components}


def _unpacked(refitter: Refitter, task: tuple[np.ndarray, Sequence[Any]]) -> Fits:
    return refitter.fit(*task)
