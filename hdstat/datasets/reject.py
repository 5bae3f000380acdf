"""A simulated ledger of online purchases, with rejections, retrials and a control group."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_flag, check_memory, check_number

_MOST_ATTEMPTS = 4
_PURCHASES = 2.2
_PILOT_ACCOUNTS = 20_000
_DAYS = 90


@dataclass(frozen=True)
class _Market:
    """The parameters of a scenario.

    The features are functions of latent behaviour. Distances between fraudsters and good customers
    are in standard deviations of that behaviour.
    """

    fraudsters: float = 0.04
    unfamiliar: float = 0.15  # the share of fraudsters whose two styles the old system ignores
    familiar_distance: float = 3.0
    unfamiliar_distance: float = 2.2
    private: float = 1.5  # the shift of fraud in a variable that only the old system sees
    outdated: float = 0.4  # the old system's weight on behaviour that is unrelated to fraud
    jitter: float = 0.3
    habit: float = 0.7  # the share of the variance of behaviour that lies between accounts
    reject_rate: float = 0.08
    repeat: bool = True


_BASE = _Market()
_SCENARIOS = {
    "base": _BASE,
    "single_pattern": replace(_BASE, unfamiliar=0, familiar_distance=2.2, private=1),
    "mar": replace(_BASE, private=0, familiar_distance=3.6),
    "strong_hidden": replace(_BASE, private=3.5, familiar_distance=2),
    "weak_incumbent": replace(
        _BASE, outdated=1, fraudsters=0.02, unfamiliar=0.45, unfamiliar_distance=3
    ),
    "low_rate": replace(_BASE, reject_rate=0.04),
    "hard_cutoff": replace(
        _BASE, private=0, jitter=0.05, familiar_distance=5, habit=0.95, outdated=0.1
    ),
    "credit": replace(_BASE, repeat=False),
}


class _World:
    """A population and the system that screens it."""

    def __init__(self, market: _Market, width: int, rng: np.random.Generator) -> None:
        self.market = market
        styles = rng.normal(size=(4, width)) * rng.choice([0.1, 1.1], (4, width), p=[0.6, 0.4])
        self.styles = styles / np.sqrt((styles**2).sum(axis=1))[:, None]
        blend = np.identity(width) + rng.normal(0, 0.5 / width**0.5, (width, width))
        self.blend = blend / np.sqrt((blend**2).sum(axis=0))
        evidence = np.array([market.familiar_distance, market.private])
        self.trust = evidence / np.linalg.norm(evidence)
        # The old system's score is the regression of its ideal, latent score on the features.
        purchases = self.purchases(_PILOT_ACCOUNTS, rng)
        behaviour, x, rest = self.attempt(purchases, np.arange(len(purchases["account"])), rng)
        wish = behaviour @ (self.trust[0] * self.styles[0] + market.outdated * self.styles[3])
        self.card = np.linalg.lstsq(np.cov(x.T), (x - x.mean(axis=0)).T @ wish / len(x))[0]
        self.cutoff = np.quantile(x @ self.card + rest, 1 - market.reject_rate)

    def purchases(self, accounts: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw each account's intended purchases. Only the old system sees the last trait."""
        m, width = self.market, len(self.blend)
        counts = rng.geometric(1 / _PURCHASES if m.repeat else 1, accounts)
        account = np.repeat(np.arange(accounts), counts)
        odds = [1 - m.unfamiliar, m.unfamiliar / 2, m.unfamiliar / 2]
        style = rng.choice(3, accounts, p=odds)[account]
        takeover = (rng.random(len(account)) < 0.0005) & (counts > 1)[account]
        fraud = (rng.random(accounts) < m.fraudsters)[account] | takeover
        distance = np.array([m.familiar_distance, m.unfamiliar_distance, m.unfamiliar_distance])
        marks = np.c_[distance[:, None] * self.styles[:3], m.private * np.array([1, 0.5, 0.5])]
        traits = rng.normal(0, m.habit**0.5, (accounts, width + 1))[account]
        traits += rng.normal(0, (0.7 * (1 - m.habit)) ** 0.5, traits.shape)
        traits[fraud] += marks[style[fraud]]
        size = rng.normal(fraud * 0.625)
        return {"account": account, "fraud": fraud, "traits": traits, "size": size}

    def attempt(
        self, purchases: dict[str, np.ndarray], which: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return behaviour, features, and the part of the old score that features do not give."""
        traits = purchases["traits"][which]
        traits += rng.normal(0, (0.3 * (1 - self.market.habit)) ** 0.5, traits.shape)
        x = traits[:, :-1] @ self.blend
        x[:, ::5], x[:, 1::5] = x[:, ::5] > 1, np.log1p(np.exp(2 * x[:, 1::5])) // 1
        rest = self.trust[1] * traits[:, -1] + 0.12 * purchases["size"][which]
        return traits[:, :-1], x, rng.normal(rest, self.market.jitter)


def _play(world: _World, accounts: int, share: float, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate the purchase attempts. A rejected customer may retry."""
    wanted = world.purchases(accounts, rng)
    control = (rng.random(accounts) < share)[wanted["account"]]
    which = np.arange(len(control))
    day, rounds = rng.uniform(0, _DAYS, len(which)), []
    for turn in range(_MOST_ATTEMPTS if world.market.repeat else 1):
        if turn:
            day[which] += rng.exponential(5 / (24 * 60), len(which))
            other = rng.random(len(which)) < 0.2
            wanted["size"][which] += other * rng.normal(0, 0.375, len(which))
        _, x, rest = world.attempt(wanted, which, rng)
        flagged, fraud = x @ world.card + rest >= world.cutoff, wanted["fraud"][which]
        rejected, size = flagged & ~control[which], wanted["size"][which]
        columns = {
            "account": wanted["account"][which],
            "time": day[which],
            "amount": np.exp(2.9 + 0.8 * size).round(2),
            "in_group_b": control[which],
            "rejected": rejected,
            "would_reject": flagged,
            "fraud": np.where(rejected, np.nan, fraud),
            "true_fraud": fraud,
            "true_intent": which,
            "true_first": np.full(len(which), turn == 0),
        }
        names = [f"x{j + 1}" for j in range(x.shape[1] + 1)]
        features = pd.DataFrame(np.column_stack([size, x]), columns=names)
        rounds.append(pd.concat([pd.DataFrame(columns), features], axis=1))
        which = which[rejected & (rng.random(len(which)) < np.where(fraud, 0.7, 0.55))]
    return pd.concat(rounds).sort_values(["account", "time"], ignore_index=True)


def simulate_ledger(
    n_rows: int = 20_000,
    n_features: int = 10,
    scenario: str = "base",
    *,
    control_share: float = 0.1,
    truth: bool = False,
    world: int = 0,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate 90 days of purchases that an imperfect system screens for fraud.

    Four accounts in a hundred are fraudsters, who buy larger amounts. The old system knows one
    of their three styles, has evidence that the ledger lacks, and rejects 8% of first attempts.
    A rejected customer retries within minutes, with chance 0.55 if good and 0.7 if not, up to
    four attempts. There is no drift, no delay in labels and no fraudster who adapts.

    Parameters
    ----------
    n_rows : int
        The number of rows, roughly.
    n_features : int
        At least 3. x1 is the standardised log amount; the others are correlated flags, counts
        and continuous values.
    scenario : str
        "base"; "single_pattern" (one style of fraud); "mar" (no private evidence);
        "strong_hidden" (mostly private evidence); "weak_incumbent" (an outdated system);
        "low_rate" (4% rejected); "hard_cutoff" (the known style is hardly ever accepted); or
        "credit" (one application for each account).
    control_share : float
        The share of accounts in group B, whose purchases are all accepted. At 0 the columns
        in_group_b and would_reject are left out.
    truth : bool
        Whether to add true_fraud, true_intent and true_first, which real data would lack.
    world : int
        The seed of the population and of the old system.
    seed : int
        The seed of the sample. Another one in the same `world` gives test data.

    Returns
    -------
    DataFrame
        account, time (in days), amount, in_group_b, rejected, would_reject, fraud (missing if
        rejected) and the features, sorted by account and time.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_ledger(2000, n_features=3)
    >>> bool((data["fraud"].isna() == data["rejected"]).all())
    True
    """
    market = _SCENARIOS[check_choice("scenario", scenario, _SCENARIOS)]
    n_rows, width = (
        check_count("n_rows", n_rows, 10),
        check_count("n_features", n_features, 3, 1000),
    )
    share = check_number("control_share", control_share, 0, 1)
    check_memory(5 * n_rows * (width + 10), "The ledger", "Simulate it in pieces, by seed.")
    place = check_count("world", world, 0)
    setting = _World(market, width - 1, np.random.default_rng([place]))
    # About 0.9 retrials follow each rejected first attempt.
    rows_each = _PURCHASES * (1 + 0.9 * market.reject_rate * (1 - share)) if market.repeat else 1
    rng = np.random.default_rng([place, check_count("seed", seed, 0), 1])
    frame = _play(setting, round(n_rows / rows_each), share, rng)
    hidden = [] if check_flag("truth", truth) else ["true_fraud", "true_intent", "true_first"]
    return frame.drop(columns=hidden + ([] if share else ["in_group_b", "would_reject"]))
