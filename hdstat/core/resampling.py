"""Seeds, and the one place where repeated work is handed to joblib."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from hdstat.core.checks import check_count
from hdstat.core.errors import InputError
from hdstat.core.progress import progress

T = TypeVar("T")


def generator(seed: int) -> np.random.Generator:
    """Return the random generator of a user's `seed`."""
    return np.random.default_rng(check_count("seed", seed, 0))


def spawn_seeds(seed: int, count: int) -> list[np.random.SeedSequence]:
    """Return independent seeds, one for each replicate, so that their order cannot matter."""
    return np.random.SeedSequence(check_count("seed", seed, 0)).spawn(count)


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads scipy's BLAS, which must be found too)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """A process-wide limit of one BLAS thread, which is lifted when the last fit using it ends."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[object] = set()
        self._before: Any = None

    @contextmanager
    def hold(self) -> Iterator[None]:
        pools, holder = _thread_pools(), object()
        try:
            with self._lock:
                self._holders.add(holder)
                self._before = self._before or pools.limit(limits=None)  # changes nothing
                pools.limit(limits=1)
            yield
        finally:
            with self._lock:
                self._holders.discard(holder)
                if self._before and not self._holders:
                    self._before.restore_original_limits()
                    self._before = None


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):  # a child has none of the threads that hold the lock
    os.register_at_fork(after_in_child=_BLAS_LIMIT.reset)


def single_threaded() -> Any:
    """Return a context in which BLAS uses one thread. Such contexts may overlap."""
    return _BLAS_LIMIT.hold()


def _run(function: Callable[[Any], T], task: Any) -> T:
    with single_threaded():
        return function(task)


def run_tasks(
    function: Callable[[Any], T],
    tasks: Sequence[Any],
    *,
    n_jobs: int = 1,
    label: str = "Fitting",
    threads: bool = False,
) -> list[T]:
    """Return ``[function(task) for task in tasks]``, with progress, on `n_jobs` workers.

    Every task runs on one BLAS thread. That keeps workers from competing, and keeps rounding,
    and so the answer, the same for any `n_jobs`. Under ``joblib.parallel_config`` the tasks go
    to that backend. Work that is nearly all in kernels or BLAS should ask for `threads`, which
    start at once and share the data.
    """
    if check_count("n_jobs", n_jobs, -1024) == 0:
        raise InputError("n_jobs must not be 0. Use 1 for no workers, or -1 for one on each core.")
    with single_threaded():
        if n_jobs == 1:
            return list(progress(map(function, tasks), label, len(tasks)))
        from joblib import Parallel, delayed, wrap_non_picklable_objects
        from joblib.parallel import get_active_backend

        prefer = "threads" if threads else None
        streams = get_active_backend(prefer)[0].supports_return_generator
        if not streams:  # the multiprocessing backend, which cannot send a lambda either
            function = wrap_non_picklable_objects(function, keep_wrapper=False)
        pool = Parallel(n_jobs, return_as="generator" if streams else "list", prefer=prefer)
        done = pool(delayed(_run)(function, task) for task in tasks)
        return list(progress(done, label, len(tasks)))
