"""The ledgers that the tests share, and plain loops to check the package against."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

import hdstat as hd

REFERENCE = Path(__file__).parent / "reference"
FEATURES = ["x1", "x2", "x3", "x4", "x5"]
FORMULA = "fraud ~ " + " + ".join(FEATURES)
ROLES = {"outcome": "fraud", "rejected": "rejected", "amount": "amount"}
ACCOUNTS = {"account": "account", "time": "time", "retry_window": 1 / 24}
CONTROL = {"control": "in_group_b", "would_reject": "would_reject"}
SETTINGS = {"margin": 0.3, "reject_rate": 0.08, "min_amount": 5}


@cache
def _purchases(n, scenario, share, seed):
    frame = hd.datasets.simulate_ledger(n, 5, scenario, control_share=share, seed=seed)
    rng = np.random.default_rng(seed)
    size = frame["account"].max() + 1
    return frame.assign(
        shop=rng.choice(["app", "it's", 'the "web"'], len(frame)),
        device=np.char.add("d", rng.integers(0, 150, size).astype(str))[frame["account"]],
    )


def purchases(n=12_000, scenario="base", share=0.0, seed=0):
    return _purchases(n, scenario, share, seed).copy()


def ledger_of(frame, **options):
    return hd.Ledger(frame, **(ROLES | ACCOUNTS | options))


def two_stage(frame, formula=FORMULA, **options):
    return hd.TwoStageReject.from_formula(formula, ledger_of(frame), **(SETTINGS | options))


def expected_loss(frame, formula=FORMULA, **options):
    return hd.ExpectedLossReject.from_formula(formula, ledger_of(frame), **(SETTINGS | options))


def annotated(frame):
    """Add segments and intents by the definitions, one account at a time."""
    segment, intent, records = {}, {}, frame.to_dict("index")
    for account, labels in (
        frame.sort_values("time", kind="stable").groupby("account").groups.items()
    ):
        rows = [records[label] for label in labels]
        outcomes = {row["fraud"] for row in rows if not row["rejected"]}
        name = "R" if any(row["rejected"] for row in rows) else "A"
        name = "MIXED" if len(outcomes) == 2 else name + {0: "G", 1: "B"}.get(sum(outcomes))
        number, previous = 0, None
        for label, row in zip(labels, rows, strict=True):
            retry = previous and previous["rejected"] and row["time"] - previous["time"] <= 1 / 24
            number, previous = number + (not retry), row
            segment[label], intent[label] = name if outcomes else "RU", f"{account}-{number}"
    frame = frame.assign(segment=frame.index.map(segment), intent=frame.index.map(intent))
    order = frame.sort_values("time", kind="stable")
    return frame.assign(first=~order["intent"].duplicated())


@cache
def plain_rows():
    frame = annotated(purchases())
    return frame[frame["segment"] != "MIXED"]


def matrix(frame):
    return sm.add_constant(frame[FEATURES].to_numpy(), has_constant="add")


def logit(frame, y, weights=None, **options):
    model = sm.GLM(np.asarray(y, float), matrix(frame), sm.families.Binomial(), var_weights=weights)
    return model.fit(tol=1e-13, **options)


def loans(n=6000, seed=0, noise=0.5, base=-2.0):
    """Return applications with `bad` hidden in the rejected ones, and every true outcome."""
    rng = np.random.default_rng(seed)
    x1, x2 = rng.standard_normal((2, n))
    job = rng.choice(["clerk", "nurse", "none"], n, p=[0.5, 0.4, 0.1])
    bad = rng.logistic(size=n) < base + x1 + 0.7 * np.abs(x2) + (job == "none")
    old = x1 + rng.normal(0, noise, n)
    declined = old > np.quantile(old, 0.7)
    columns = {"x1": x1, "x2": x2, "job": job, "amount": rng.lognormal(7, 0.4, n)}
    return pd.DataFrame(
        columns | {"declined": declined, "bad": np.where(declined, np.nan, bad)}
    ), bad


def loan_ledger(frame, **options):
    return hd.Ledger(frame, "bad", "declined", "amount", **options)


def loan_model(frame, formula="bad ~ .", kind=hd.ExpectedLossReject, roles=None, **options):
    return kind.from_formula(
        formula, loan_ledger(frame, **roles or {}), **{"margin": 0.25} | options
    )
