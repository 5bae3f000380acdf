import numpy as np

import hdstat as hd
from tests.specimen import Specimen, base_frame


def applications():
    frame, rng = base_frame(900), np.random.default_rng(2)
    rejected = frame["x"] + rng.standard_normal(len(frame)) > 2
    bad = frame["y"] + 1.5 * rng.standard_normal(len(frame)) > 4.5
    return frame.assign(
        y=bad.astype(float).mask(rejected),
        declined=rejected.astype(int),
        price=rng.integers(5, 90, len(frame)).astype(float),
    )


def reject_model(kind, *settings, **options):
    def fit(formula, frame):
        ledger = hd.Ledger(frame, outcome="y", rejected="declined", amount="price")
        calibration = hd.Calibration(0.4, 0.6, 40, 50)
        model = kind.from_formula(
            formula, ledger, margin=0.3, reject_rate=0.15, calibration=calibration
        )
        return model.fit(*settings, **options)

    return fit


def both_scores(result, frame):
    scored = result.score(frame)
    return scored.filter(like="score").sum(axis=1, skipna=False) + scored["reject"].astype(float)


OWN = ("declined", "price")
SPECIMENS = [
    Specimen(
        "TwoStageReject",
        applications,
        reject_model(hd.TwoStageReject, [1, 3], 0.5, [0, 0.2]),
        both_scores,
        OWN,
        binary=True,
    ),
    Specimen(
        "ExpectedLossReject",
        applications,
        reject_model(hd.ExpectedLossReject),
        both_scores,
        OWN,
        binary=True,
    ),
]
