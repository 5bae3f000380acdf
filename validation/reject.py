"""Check reject inference on simulated ledgers, whose truth is known.

  profit       true profit of each method: 8 scenarios x 6 worlds of 60,000 x 20
  calibration  r, s and the level of adjusted NPV: 8 scenarios x 3 worlds of 300,000 rows
  ranking      whether validation NPV ranks the cells of a grid as true profit does
  coverage     95% intervals in 60 samples of 20,000 rows

Profit is in points: per cent of what perfect foresight earns on the first attempts of a fresh
sample. Models are fitted to group A, and cut on that sample to the scenario's rejection rate.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import hdstat as hd
from hdstat.core.resampling import run_tasks
from hdstat.datasets import simulate_ledger

SCENARIOS = ["base", "single_pattern", "mar", "strong_hidden", "weak_incumbent", "low_rate"]
SCENARIOS += ["hard_cutoff", "credit"]
MARGIN, LEAST = 0.3, 5
TERMS = " + ".join(f"x{j + 1}" for j in range(20))
GRID = [1, 4, 14, 40], np.arange(6) / 5, [0, 0.2, 0.55, 0.7]


def ledger_of(frame, **options):
    roles = "fraud", "rejected", "amount", "account", "time"
    return hd.Ledger(frame, *roles, retry_window=1 / 24, **options)


def group_a(frame):
    """Return group A, its ledger, and the calibration from group B."""
    with warnings.catch_warnings(action="ignore"):  # a clipped calibration is part of the study
        found = ledger_of(frame, control="in_group_b", would_reject="would_reject").calibrate()
    rows = frame[~frame["in_group_b"]]
    return rows, ledger_of(rows), found


class World:
    """A training ledger, and fresh first attempts to earn on."""

    def __init__(self, scenario, world):
        self.rate = 0.04 if scenario == "low_rate" else 0.08
        self.rows, self.ledger, self.calibration = group_a(
            simulate_ledger(60_000, 20, scenario, world=world)
        )
        test = simulate_ledger(60_000, 20, scenario, world=world, seed=1, truth=True)
        self.test = test[test["true_first"]]
        self.amount = self.test["amount"].to_numpy()
        self.value = self.amount * (MARGIN - self.test["true_fraud"].to_numpy())

    def model(self, kind, **options):
        """Build a model of all features."""
        usual = {"reject_rate": self.rate, "calibration": self.calibration, "min_amount": LEAST}
        return kind.from_formula(f"fraud ~ {TERMS}", self.ledger, margin=MARGIN, **usual | options)

    def points(self, reject):
        """Return the true profit of decisions."""
        return 100 * self.value[~np.asarray(reject)].sum() / self.value.clip(0).sum()

    def ranked(self, risk):
        """Return the true profit of rejecting the riskiest."""
        order = np.argsort(-np.where(self.amount >= LEAST, risk, -np.inf))
        return self.points(np.isin(np.arange(len(order)), order[: round(self.rate * len(order))]))

    def earns(self, result):
        """Return the true profit of a fit, cut afresh."""
        scored = result.score(self.test, reasons=0)
        if "score2" not in scored:
            return self.ranked(scored.get("expected_loss", scored["score1"]))
        first = scored["score1"]
        high = first.rank(ascending=False) <= result.p1 * self.rate * len(first)
        return self.ranked(
            scored["score2"].mask(first.rank(pct=True) <= result.p2, -1e9).mask(high, 1e9)
        )


def profit_run(task):
    warnings.simplefilter("ignore")  # Heckman's model has no excluded variable here
    world = World(*task)
    baseline, scored = world.model(hd.reject.BaselineReject), world.rows.query(f"amount >= {LEAST}")
    found = {name: world.earns(baseline.fit(name)) for name in hd.reject.fitting.methods.BASELINES}
    for name, family, method in [("heckman", "gaussian", "two-step"), ("probit", "probit", "ml")]:
        selection = f"I(1 - rejected) ~ {TERMS}"
        model = hd.Heckman.from_formula(f"fraud ~ {TERMS}", scored, selection, family=family)
        found[name] = world.ranked(model.fit(method, max_iter=30).predict(world.test))
    two_stage = world.model(hd.TwoStageReject)
    tuned, free = two_stage.fit(), world.model(hd.ExpectedLossReject, reject_rate=None).fit()
    assumed = world.model(hd.ExpectedLossReject, calibration=world.ledger.calibrate(0.5)).fit()
    return found | {
        "published": world.earns(two_stage.fit(14, 0.4, 0.55)),
        "two-stage": world.earns(tuned),
        "exp. loss": world.earns(free),
        "γ = 0.5": world.earns(assumed),
        "free rate": world.points(free.decide(world.test)),
        "incumbent": world.points(world.test["would_reject"]),
        "one stage": tuned.p1 == 1,
    }


def profit(n_jobs):
    tasks = [(scenario, world) for scenario in SCENARIOS for world in range(6)]
    runs = pd.DataFrame(run_tasks(profit_run, tasks, n_jobs=n_jobs), [name for name, _ in tasks])
    alone = runs.pop("one stage").sum()
    means = runs.groupby(level=0, sort=False).mean()
    show(
        ["Scenario", *means], [[name, *(f"{v:.1f}" for v in row)] for name, row in means.iterrows()]
    )
    wins = [(runs["two-stage"] > runs[name]).sum() for name in ("accepted", "incumbent")]
    print(f"Of {len(runs)} runs, tuning chose no second stage in {alone}.")
    print(f"Two-stage beat accepted-only in {wins[0]}, and the incumbent in {wins[1]}.\n")
    two, loss = (means[name] - means["rejects-as-bad"] for name in ("two-stage", "exp. loss"))
    gain = means["two-stage"] - means["accepted"]
    return [
        ("Two-stage less accepted-only, base", gain["base"], 2, np.inf),
        ("Two-stage less rejects-as-bad, worst scenario", two.min(), -0.3, np.inf),
        ("Expected loss less rejects-as-bad, base", loss["base"], 1, np.inf),
        ("Expected loss less rejects-as-bad, worst scenario", loss.min(), -0.2, np.inf),
    ]


def calibration_run(task):
    rows, ledger, found = group_a(simulate_ledger(300_000, 20, task[0], world=task[1], truth=True))
    unknown = rows[ledger.segments == "RU"]
    r, s = ((unknown["true_first"] & (unknown["true_fraud"] == bad)).mean() for bad in (0, 1))
    first = rows[rows["true_first"] & (ledger.segments != "MIXED")]
    truth = first["amount"] @ (MARGIN - first["true_fraud"])
    everything = ledger.evaluate(np.zeros(len(rows)), MARGIN, found)
    levels = [100 * abs(npv / truth - 1) for npv in (everything.npv, everything.unadjusted_npv)]
    return [max(abs(found.r - r), abs(found.s - s)), found.d_ru - (r + s), *levels]


def calibration(n_jobs):
    tasks = [(scenario, world) for scenario in SCENARIOS for world in range(3)]
    runs = np.array(run_tasks(calibration_run, tasks, n_jobs=n_jobs))
    print(f"Unadjusted NPV was {runs[:, 3].min():.0f}% to {runs[:, 3].max():.0f}% off.\n")
    return [
        ("Error of r and s, worst run", runs[:, 0].max(), 0, 0.08),
        ("Bias of d_RU, base", runs[:3, 1].mean(), -0.01, 0.01),
        ("Error of accept-everything NPV in per cent, worst run", runs[:, 2].max(), 0, 3),
    ]


def ranking_run(number):
    world = World("base", number)
    model = world.model(hd.TwoStageReject)
    cells = model.fit(*GRID).tuning.query("p1 < 1 or p2 == 0")
    earned = [world.earns(model.fit(*cell)) for cell in cells[["weight", "p1", "p2"]].to_numpy()]
    return stats.spearmanr(cells["npv"], earned).statistic


def ranking(n_jobs):
    mean = np.mean(run_tasks(ranking_run, range(6), n_jobs=n_jobs))
    return [("Rank correlation of validation NPV with true profit, base", mean, 0.95, 1)]


def coverage_run(task):
    ledger = ledger_of(simulate_ledger(task[0], 20, control_share=0, seed=task[1]))
    options = {"margin": MARGIN, "min_amount": LEAST, "calibration": ledger.calibrate(0.3)}
    first = hd.TwoStageReject.from_formula(f"fraud ~ {TERMS}", ledger, **options).fit(14, 1)
    loss = hd.ExpectedLossReject.from_formula(f"fraud ~ {TERMS}", ledger, **options).fit()
    return [[fit.params, fit.bse] for fit in (first, loss)]


def coverage(n_jobs):
    tasks = [(1_500_000, 1000), *((20_000, seed) for seed in range(60))]
    runs = np.array(run_tasks(coverage_run, tasks, n_jobs=n_jobs))
    covered = 100 * (np.abs(runs[1:, :, 0] - runs[0, :, 0]) < 1.96 * runs[1:, :, 1]).mean((0, 2))
    return [
        ("Coverage in per cent, first stage at weight 14", covered[0], 88, 98),
        ("Coverage in per cent, expected-loss model", covered[1], 88, 98),
    ]


STUDIES = {study.__name__: study for study in (profit, calibration, ranking, coverage)}


def show(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    checks = [check for name in options.studies for check in STUDIES[name](options.n_jobs)]
    met = [low <= value <= high for _, value, low, high in checks]
    rows = [
        [name, f"{value:.3g}", f"{low:g} to {high:g}", "yes" if ok else "NO"]
        for (name, value, low, high), ok in zip(checks, met, strict=True)
    ]
    show(["Check", "Measured", "Limits", "Met"], rows)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
