"""Write scorecard-v1-rules.json and its scores. Run it only with the first release installed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import hdstat as hd

HERE = Path(__file__).parent
data = hd.datasets.simulate_ledger(4000, 4, "credit", control_share=0)
rng = np.random.default_rng(0)
data["shop"] = rng.choice(["Web shop", "app", "café", "007"], len(data))
data["device"] = 2**60 + rng.integers(0, 5, len(data))
data["share"] = rng.integers(0, 10, len(data)) / 10
formula = (
    "fraud ~ x4 + woe(shop) + woe(device) + I(share <= 0.3) + pd.cut(share, [-1, 0.1, 0.6, 1]) "
    "+ np.where(x4 > 0, x2, 0) + np.minimum(x4**2 / share, 5)"
)
ledger = hd.Ledger(data, "fraud", "rejected", "amount")
card = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.1).fit().scorecard()
assert json.loads(card.to_json())["version"] == 1
card.save(HERE / "scorecard-v1-rules.json")

shops = ["Web shop", " app ", "APP", "web shop", "Web  shop", "app.", "cafe\u0301", "7", "", None]
rows = data[["amount", "x2", "x4", "device", "share"]][:60].assign(shop=shops * 6)
rows.loc[[3, 17], "amount"] = -50.0
rows.loc[[5, 6, 7, 8], "x2"] = np.nan
rows.loc[[9, 21], "device"] += 7
scored = card.score(rows.astype({"share": "float32"}), reasons=1)
pd.concat([rows, scored], axis=1).to_csv(HERE / "scorecard-v1-rules.csv", index=False)
