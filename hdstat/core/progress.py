"""A progress bar that costs nothing until work has lasted long enough to need one."""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

DELAY = 2.0


def progress(steps: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `steps`; after two seconds, count them on a terminal or in a notebook."""
    start, steps = time.monotonic(), iter(steps)
    for done, step in enumerate(steps, 1):
        yield step
        if time.monotonic() - start > DELAY and sys.stderr is not None:  # pythonw has none
            with warnings.catch_warnings(action="ignore"):  # in notebooks without ipywidgets
                from tqdm.auto import tqdm

            # disable=None keeps logs and pipes clean.
            with tqdm(desc=label, total=total, initial=done, leave=False, disable=None) as bar:
                for later in steps:
                    yield later
                    bar.update()
