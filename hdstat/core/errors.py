"""The package's exception and warning, and the wording that messages share."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Sequence
from inspect import currentframe


class InputError(ValueError):
    """Data or an argument that hdstat refuses. The message names the cause and the remedy.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> try:
    ...     hd.MixedModel.from_formula("Reaction ~ Day + (1 | Subject)", data)
    ... except hd.InputError as error:
    ...     print(error)
    The data has no column 'Day'. Did you mean 'Days'?
    """


class ConvergenceWarning(UserWarning):
    """A fit stopped before it reached its optimum.

    Examples
    --------
    >>> import warnings
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> model = hd.MixedModel.from_formula("Reaction ~ Days + (Days || Subject)", data)
    >>> with warnings.catch_warnings(action="ignore", category=hd.ConvergenceWarning):
    ...     result = model.fit(max_iter=1)
    >>> result.converged
    False
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the first caller outside the package."""
    frame, level = currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("hdstat."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Sequence[object], most: int = 6) -> str:
    """Quote the first few items, and count the rest."""
    shown = ", ".join(repr(str(item) if isinstance(item, str) else item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or lists the choices."""
    known = list(known)
    folded = {item.strip().casefold(): item for item in known}
    near = difflib.get_close_matches(name.strip().casefold(), folded, n=1)
    return f"Did you mean {folded[near[0]]!r}?" if near else f"Choose from {listing(known, 8)}."
