"""Results under Ctrl-C and threads, and fits in unusual processes."""

import sys
from functools import partial
from itertools import count

import joblib
import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from threadpoolctl import threadpool_info, threadpool_limits

import hdstat as hd
from hdstat.core import checks, jit, progress
from hdstat.core.resampling import run_tasks, single_threaded
from hdstat.profiles.fitting.covariance import Covariance
from hdstat.profiles.fitting.likelihood import Likelihood


def sleepstudy():
    return hd.MixedModel.from_formula(
        "Reaction ~ Days + (1 | Subject)", hd.datasets.load("sleepstudy")
    )


def call_with_pause(function, line, action):
    """Call `function`, and `action` before its `line`-th line in the likelihood, if it has one."""
    lines, reached = count(), []

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            reached.append(True)
            action()
        return trace if frame.f_code.co_filename.endswith("likelihood.py") else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return function(), bool(reached)
    finally:
        sys.settrace(before)


def interrupt():
    raise KeyboardInterrupt


def test_a_mixed_fit_survives_an_interrupt_or_a_second_caller_at_any_line():
    rng, g = np.random.default_rng(0), np.arange(6000) // 20  # enough for the fit to pool its rows
    data = {"g": g, "y": rng.normal(size=300)[g] + rng.normal(size=len(g))}
    model = hd.MixedModel.from_formula("y ~ (1 | g)", data)
    expected = model.fit().predict()
    for line in count():
        fit = model.fit()
        # A call from within the pause does what a second thread would do there.
        found, reached = call_with_pause(fit.predict, line, fit.predict)
        assert_array_equal(found, expected)
        if not reached:
            break
        fit = model.fit()
        with pytest.raises(KeyboardInterrupt):
            call_with_pause(fit.predict, line, interrupt)
        assert_array_equal(fit.predict(), expected)
    assert line > 20


def test_a_profile_likelihood_serves_a_second_caller_at_any_line():
    scans = hd.datasets.simulate_profiles(shifts=[3])
    roles = {"position": "x", "level": "level", "replicate": "replicate"}
    beam = hd.FreeFreeBeam(length=1250, width=115, thickness=95)
    model = hd.ProfileModel.from_formula("deflection ~ force", scans, shape=beam, **roles)
    fresh = partial(Likelihood, model._curves, Covariance("independent", model._scans.position))
    expected = fresh().fit((0, 3))
    for line in count():
        shared = fresh()
        found, reached = call_with_pause(partial(shared.fit, (0, 3)), line, partial(shared.fit, ()))
        assert_equal(vars(found), vars(expected))
        if not reached:
            break
    assert line > 20


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_leave_blas_as_it_was():
    with single_threaded():  # loads every BLAS
        pass
    with threadpool_limits(2):
        before, first, second = blas_threads(), single_threaded(), single_threaded()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before
        with pytest.raises(KeyboardInterrupt):
            run_tasks(lambda _: interrupt(), [1])
        assert blas_threads() == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading", "sequential"])
def test_tasks_go_to_any_backend(backend):
    with joblib.parallel_config(backend=backend):
        assert run_tasks(lambda x: -x, [3, 1, 2], n_jobs=2) == [-3, -1, -2]


def test_nothing_needs_stderr(monkeypatch):
    def double(x):
        return 2 * x

    double.__module__ = jit.__name__
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(progress, "DELAY", -1)
    assert list(progress.progress(map(numba.njit(double), range(3)), "Slow")) == [0, 2, 4]


def test_the_memory_guard_honours_a_cap_on_address_space(monkeypatch):
    resource = pytest.importorskip("resource")
    checks.check_memory(2**25, "A matrix", "")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (2**28, resource.RLIM_INFINITY))
    with pytest.raises(hd.InputError, match=r"A matrix needs 0\.3 GB"):
        checks.check_memory(2**25, "A matrix", "")


def test_a_mixed_summary_prints_in_any_encoding():
    assert str(sleepstudy().fit().summary()).isascii()
