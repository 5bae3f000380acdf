"""What benchmarks/run.py times. Each family's module lists its `JOBS`.

These modules are also imported where only a peer is installed, so they import hdstat and the
peers inside functions.
"""

from collections.abc import Callable
from typing import NamedTuple


class Peer(NamedTuple):
    """Another package for a job.

    `call` fits the frame and returns numbers to compare with the job's `answer`. It is a Python
    function, or R code in which the frame is ``d``. `agree` takes our numbers and the peer's.
    `setup` is not timed: a function that turns the frame into what `call` takes, or R code.
    """

    package: str
    call: Callable | str
    agree: Callable
    setup: Callable | str | None = None


class Job(NamedTuple):
    """One model on one kind of input.

    Attributes
    ----------
    sizes : dict
        The argument of `make`, by label: small, usual, and ten times the usual. A standard
        workload has one size.
    make : callable
        Simulates a pandas frame of that size.
    fit : callable
        Takes the frame, from pandas or polars, and returns Results.
    arrays : callable or None
        Takes the frame, and returns a call without arguments to the array constructor's fit.
    predict, resample : callable or None
        Take the Results and the frame.
    answer : callable
        Takes the Results and the frame, and returns numbers.
    peer : Peer or list of Peer
        Of several, the fastest is shown.
    linear : bool
        Whether the work is linear in the size.
    """

    name: str
    sizes: dict
    make: Callable
    fit: Callable
    answer: Callable
    arrays: Callable | None = None
    predict: Callable | None = None
    resample: Callable | None = None
    peer: Peer | list[Peer] | None = None
    linear: bool = True

    @property
    def peers(self):
        """The peers, in a new list."""
        return [self.peer] if isinstance(self.peer, Peer) else list(self.peer or [])


def within(tolerance):
    """Return the test that two lists of numbers differ by at most `tolerance`."""
    return lambda ours, theirs: all(
        abs(a - b) <= tolerance for a, b in zip(ours, theirs, strict=True)
    )


def at_least(slack):
    """Return the test that our values, such as log-likelihoods, are at most `slack` lower."""
    return lambda ours, theirs: all(a >= b - slack for a, b in zip(ours, theirs, strict=True))
