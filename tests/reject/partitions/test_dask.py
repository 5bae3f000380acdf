import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.reject.partitions.parts import Parts, largest
from hdstat.reject.partitions.scratch import ScratchFile
from tests.reject.cases import CONTROL, ROLES, SETTINGS, ledger_of, purchases

FORMULA = "fraud ~ x2 + x3 + x4 + x5 + log(amount) + shop + woe(device)"


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def in_parts(frame, count=3):
    """Partition by account."""
    parts = [part for _, part in frame.groupby(frame["account"] % count)]
    return dd.from_delayed(list(map(dask.delayed, parts)), meta=frame.iloc[:0])


def assert_same_fit(lazy, eager, frame):
    for mine, theirs in zip(lazy.stages, eager.stages, strict=True):
        assert mine.nobs == theirs.nobs
        pd.testing.assert_series_equal(mine.params, theirs.params, atol=1e-7, rtol=0)
        assert_allclose(mine.bse, theirs.bse, rtol=1e-6)
    assert lazy.n_dropped == eager.n_dropped
    assert lazy.decide(frame).equals(eager.decide(frame))
    assert lazy.evaluation.npv == pytest.approx(eager.evaluation.npv, rel=1e-12)


def test_a_cluster_gives_the_fit_in_memory(tmp_path):
    frame = purchases(share=0.3).sort_values("time", ignore_index=True)  # accounts are scattered
    frame.loc[::97, "x3"] = np.nan
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path / "ledger")
    eager = ledger_of(frame, **CONTROL)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        dask.config.set({"scheduler": None, "temporary-directory": str(tmp_path)}),
        LocalCluster(n_workers=2, threads_per_worker=1, protocol="tcp", **options) as cluster,
        Client(cluster),
    ):
        data = dd.read_parquet(tmp_path / "ledger")
        lazy = ledger_of(data, **CONTROL)
        pd.testing.assert_frame_equal(lazy.segment_table, eager.segment_table)
        for kind, settings in [
            (hd.TwoStageReject, {"p1": [0.4, 0.8], "weight": [1, 4], "max_rows": 9000}),
            (hd.ExpectedLossReject, {}),
        ]:
            fits = [
                kind.from_formula(FORMULA, x, **SETTINGS).fit(**settings) for x in (lazy, eager)
            ]
            assert_same_fit(*fits, frame)
    decided = fits[0].decide(data).compute(scheduler="sync")
    pd.testing.assert_series_equal(decided, fits[1].decide(frame), check_index_type=False)


@pytest.mark.parametrize("scattered", [False, True])
def test_ledger(scattered):
    frame = purchases(3000).assign(time=lambda d: d["time"].round())  # ties keep file order
    frame = frame.assign(account="user " + frame["account"].astype(str)) if scattered else frame
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    data = dd.from_pandas(frame, npartitions=3) if scattered else in_parts(frame)
    lazy, eager = ledger_of(data), ledger_of(frame)
    assert lazy.shuffled == scattered
    for name in ("segments", "intents"):
        found = getattr(lazy, name).compute().sort_index()
        assert found.tolist() == getattr(eager, name).tolist()
    found = lazy.evaluate(data["x1"] > 1, 0.3).swap_set()
    pd.testing.assert_frame_equal(found, eager.evaluate(frame["x1"] > 1, 0.3).swap_set())
    assert len(lazy.before(40)) == len(eager.before(40))


def test_empty_partitions_rare_levels_and_the_dot(monkeypatch):
    monkeypatch.setattr("hdstat.reject.fitting.features.PILOT_ROWS", 300)
    frame = purchases(4000).drop(columns="device")
    rare = frame.index[frame["fraud"].notna() & (frame["amount"] > 5)]
    frame.loc[frame.loc[rare].groupby("fraud").tail(2).index, "shop"] = "rare"
    data = dd.concat([in_parts(frame, 2), dd.from_pandas(frame.iloc[:0], npartitions=1)])
    fits = [
        hd.ExpectedLossReject.from_formula("fraud ~ . + shop", ledger_of(x), **SETTINGS).fit()
        for x in (data, frame)
    ]
    assert "shop[T.rare]" in fits[0].params and fits[0].model.leaks == fits[1].model.leaks
    assert_same_fit(*fits, frame)
    pd.testing.assert_frame_equal(fits[0].profit_curve([0.1]), fits[1].profit_curve([0.1]))
    scored = fits[0].score(data).compute().sort_index()
    assert (
        scored["reason1"].fillna("").tolist() == fits[1].score(frame)["reason1"].fillna("").tolist()
    )


def test_applications_without_accounts_tune_alike():
    frame = purchases(6000, "credit").assign(amount=lambda d: d["amount"].round())
    ledgers = [hd.Ledger(x, **ROLES) for x in (dd.from_pandas(frame, npartitions=2), frame)]
    tables = [
        hd.TwoStageReject.from_formula("fraud ~ x2 + x3", x, **SETTINGS).fit(p1=1).tuning
        for x in ledgers
    ]
    pd.testing.assert_frame_equal(*tables)


def test_equal_applications_in_different_partitions_are_resampled_apart():
    frame = purchases(6000, "credit").assign(reject=lambda d: d["x1"] > 1)
    found = [
        hd.Ledger(dd.from_pandas(frame, npartitions=count), "fraud")
        .evaluate("reject", 0.3)
        .adjusted
        for count in (8, 3)
    ]
    value = (0.3 - frame["fraud"].fillna(0.5)) * (1.0 * frame["rejected"] - frame["reject"])
    assert found[0].difference()["se"] == pytest.approx(value.std() * len(value) ** 0.5, rel=0.15)
    assert found[0].difference(found[1])["se"] == pytest.approx(0, abs=1e-9)


def test_refusals_reach_the_caller():
    frame = purchases(3000)
    with pytest.raises(hd.InputError, match="negative"):
        ledger_of(in_parts(frame.assign(amount=frame["amount"].mask(frame.index == 2000, -1))))
    with pytest.raises(hd.InputError, match="Dask Series"):
        ledger_of(in_parts(frame)).evaluate(frame["x1"] > 1, 0.3)


@given(st.lists(st.integers(0, 1500), min_size=1, max_size=6), st.sampled_from([3, 50, 10**9]))
def test_order_statistics_over_parts_are_exact(sizes, distinct):
    rng = np.random.default_rng(sum(sizes))
    parts = [
        rng.integers(i * distinct // 2, (i + 2) * distinct, n) / 7 for i, n in enumerate(sizes)
    ]
    wanted = np.r_[np.inf, np.sort(np.concatenate(parts))[::-1], -np.inf]
    ranks = np.r_[0, rng.integers(0, len(wanted), 30), len(wanted) - 2, len(wanted) - 1]
    assert np.array_equal(largest(Parts(parts), lambda _: ranks), wanted[ranks])


def test_a_part_in_a_scratch_file_travels_by_value_and_leaves_no_file(tmp_path):
    matrix = np.asfortranarray(np.arange(12.0).reshape(4, 3))
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        first = ScratchFile({"X": matrix, "none": matrix[:0]})
        message = pickle.dumps(first)
        del first
        assert not list(tmp_path.iterdir())
        assert np.array_equal(pickle.loads(message).load()["X"], matrix)
    assert not list(tmp_path.iterdir())
