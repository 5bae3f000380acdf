"""What every tuned model shares: folds, grids, the curve of scores, its table and its plot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count
from hdstat.core.data.columns import is_missing
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import GROUPS, Design
from hdstat.core.resampling import generator

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 16


def content_order(y: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Order rows by what they hold, whatever their order and the columns' order and units.

    Assigning random folds in this order makes a fit invariant to shuffling the rows.
    """
    distance = np.zeros(len(X))
    step = max(1, 2**20 // len(X))
    for start in range(0, X.shape[1], step):
        block = X[:, start : start + step]
        squares = (block - block.mean(axis=0)) ** 2
        varies = block.min(axis=0) < block.max(axis=0)
        distance += squares[:, varies] @ (1 / squares.sum(axis=0)[varies])
    # Single precision hides the rounding that a change of order or units brings.
    return np.lexsort((distance.astype(np.float32), y))


def assign_folds(
    order: np.ndarray,
    n_folds: int,
    seed: int,
    strata: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's fold, with near-equal sizes overall and within each of the `strata`.

    `order` is the rows' `content_order`. The rows of one of the `groups`, which are numbered
    from 0, stay together. There are no more folds than groups, or than rows.
    """
    groups = np.arange(len(order)) if groups is None else groups
    units = pd.unique(groups[order])
    if len(units) < 2:
        raise InputError("Cross-validation needs at least two rows, in different groups.")
    units, sizes = units[generator(seed).permutation(len(units))], np.bincount(groups)
    # Folds are assigned in rotation, so sorting similar groups together spreads them evenly.
    kind = np.zeros(len(sizes)) if strata is None else np.bincount(groups, strata) / sizes
    units = units[np.lexsort((-sizes[units], kind[units]))]
    folds = np.empty(len(sizes), dtype=np.intp)
    folds[units] = np.arange(len(units)) % check_count("n_folds", n_folds, 2)
    return folds[groups]


def row_labels(design: Design, labels: Any, argument: str) -> np.ndarray | None:
    """Return codes from 0 for the labels that an `argument` of ``fit`` gives the rows.

    They are a vector over the user's rows. Without one, groups are those of the design.
    """
    own = design.sample.labels.get(GROUPS) if argument == "groups" else None
    if labels is None:
        return None if own is None else own.codes
    if isinstance(labels, str):
        remedy = f", or give groups={labels!r} when you build the model" * (argument == "groups")
        raise InputError(
            f"A model keeps only the columns it uses. Pass {argument}=data[{labels!r}]{remedy}."
        )
    table = Table(pd.DataFrame(index=design.source_index))
    table.labelled = design.sample.labelled
    factor = table.factor(labels, argument)[design.sample.complete]
    if is_missing(factor).any():
        raise InputError(f"{argument} must give a label to every row that is fitted.")
    return factor.compact().codes


def choose_folds(
    design: Design,
    n_folds: int,
    seed: int,
    *,
    groups: Any = None,
    folds: Any = None,
    strata: np.ndarray | None = None,
    order: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's fold, numbered from 0, from the arguments of a tuned model's ``fit``.

    Parameters
    ----------
    design : Design
    n_folds, seed : int
    groups, folds : vector, optional
        Rows that must stay in one fold, and folds given outright, as `row_labels` takes them.
    strata : ndarray, optional
        Classes to spread evenly over the folds.
    order : ndarray, optional
        The rows' `content_order`, if it is at hand.
    """
    together, given = row_labels(design, groups, "groups"), row_labels(design, folds, "folds")
    if given is None:
        if order is None:
            y = design.y if len(design.y) else np.zeros(len(design.X))
            order = content_order(y if strata is None else strata, design.X)
        return assign_folds(order, n_folds, seed, strata, together)
    if given.max() < 1:
        raise InputError("folds must use at least two labels.")
    if together is not None and len(np.unique([together, given], axis=1).T) > together.max() + 1:
        raise InputError("folds puts rows of one group in different folds. Give only groups.")
    return given


def read_grid(values: Any, name: str = "alphas") -> np.ndarray:
    """Return a user's penalties without repeats, from the largest down."""
    try:
        grid = np.unique(np.asarray(values, dtype=float))[::-1]
    except (TypeError, ValueError):
        grid = np.empty(0)
    if not (len(grid) and np.isfinite(grid).all() and grid[-1] >= 0):
        raise InputError(f"{name} must be finite numbers of at least 0, not {values!r:.60}.")
    return grid


def geometric_grid(largest: float, ratio: float, count: int) -> np.ndarray:
    """Return `count` penalties that fall in equal ratios from `largest` to `ratio` times it."""
    return largest * np.geomspace(1, ratio, count)


@dataclass(frozen=True)
class Curve:
    """A score at each point of a grid, with the simplest models first. Smaller is better.

    Attributes
    ----------
    score : ndarray
        NaN at a point that could not be judged.
    se : ndarray or None
        Its standard error across folds.
    """

    score: np.ndarray
    se: np.ndarray | None = None

    @classmethod
    def from_folds(cls, losses: Sequence[np.ndarray], sizes: np.ndarray) -> Curve:
        """Average the folds' mean `losses`, as far along the grid as all of them reach.

        `sizes` gives each fold's rows or total weight. The standard error is glmnet's.
        """
        reach = min(map(len, losses))
        table, shares = np.array([loss[:reach] for loss in losses]), sizes / sizes.sum()
        mean = shares @ table
        return cls(mean, np.sqrt(shares @ (table - mean) ** 2 / (len(table) - 1)))

    def best(self, rule: str = "min") -> int:
        """Return the least score's place; under "1se", the first within a standard error of it."""
        least = int(np.nanargmin(self.score))
        slack = self.se[least] if rule == "1se" and self.se is not None else 0.0
        return int(np.argmax(self.score <= self.score[least] + slack))


@dataclass(frozen=True)
class Tuning:
    """The record of a search over a grid.

    Attributes
    ----------
    axes : mapping
        The values of each tuning parameter. The grid is their product; the last varies fastest.
    curve : Curve
    chosen : int
        The point that was chosen.
    criterion : str
        What the score measures, as a plot's label.
    n_folds : int
        0 if no rows were held out.
    """

    axes: Mapping[str, Any]
    curve: Curve
    chosen: int
    criterion: str
    n_folds: int = 0

    @property
    def point(self) -> dict[str, Any]:
        """The chosen value of each tuning parameter."""
        return self._grid().iloc[[self.chosen]].to_dict("records")[0]

    def _grid(self) -> pd.DataFrame:
        cells = pd.MultiIndex.from_product(list(self.axes.values()), names=list(self.axes))
        return cells.to_frame(index=False)

    def table(self, **columns: Any) -> pd.DataFrame:
        """Return a row for each point: the parameters, `score`, any `se`, and further `columns`."""
        se = {} if self.curve.se is None else {"se": self.curve.se}
        return self._grid().assign(score=self.curve.score, **se, **columns)

    def plot(self, ax: Axes | None = None, sizes: Sequence[str] | None = None) -> Axes:
        """Draw the scores: a curve if one parameter varies, or else a surface.

        `sizes` describes each point's model for the legend, as in "12 terms".
        """
        varied = [name for name, values in self.axes.items() if len(values) > 1]
        if len(varied) > 1:
            return self._surface(ax, varied)
        from hdstat.core import plotting

        name, curve = (varied or list(self.axes))[-1], self.curve
        steps, score = np.asarray(self.axes[name]), curve.score
        title = f"{self.n_folds}-fold cross-validation" if self.n_folds else "Tuning"
        label = self.criterion + ("" if curve.se is None else " ± 1 SE")
        ax = plotting.penalty_axes(ax, steps, title, label, name)
        ax.plot(steps, score, marker="o" if len(steps) < 30 else "", ms=3, color=plotting.DATA)
        marks = {self.chosen: "chosen"}
        if curve.se is not None:
            low, high = score - curve.se, score + curve.se
            ax.fill_between(steps, low, high, color=plotting.DATA, alpha=0.2, lw=0)
            marks = {curve.best("1se"): "within 1 SE", curve.best(): "least"} | marks
            if 0 < 20 * np.nanmin(low) < np.nanmax(high):
                ax.set_yscale("log")
        for at, text in marks.items():
            color, dashes = (plotting.FIT, "--") if at == self.chosen else (plotting.GUIDE, ":")
            text = text if sizes is None else f"{text}: {sizes[at]}"
            ax.axvline(steps[at], lw=1, color=color, ls=dashes, label=text)
        ax.legend(fontsize="small")
        return ax

    def _surface(self, ax: Axes | None, varied: list[str]) -> Axes:
        """Draw the last parameter against the first, at the best value of any others."""
        from hdstat.core import plotting

        shape = [len(self.axes[name]) for name in varied]
        first, *others, last = varied
        values = np.fmin.reduce(self.curve.score.reshape(shape[0], -1, shape[-1]), axis=1)
        at_best = f"\nat the best {' and '.join(others)}" if others else ""
        ax = plotting.axes(ax, f"Tuning (the star is chosen){at_best}", last, first)
        image = ax.imshow(values, cmap="viridis_r", aspect="auto")
        ax.figure.colorbar(image, ax=ax, label=self.criterion, shrink=0.85)
        for axis, name in ((ax.yaxis, first), (ax.xaxis, last)):
            ticks = range(0, len(self.axes[name]), -(-len(self.axes[name]) // _MOST_TICKS))
            axis.set_ticks(ticks, [f"{self.axes[name][i]:.2g}" for i in ticks], fontsize=7)
        row, *_, column = np.unravel_index(self.chosen, shape)
        ax.plot(column, row, "*", ms=14, color=plotting.FIT, mec="white")
        return ax
