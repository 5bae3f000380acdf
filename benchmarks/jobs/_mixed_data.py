"""The data of the mixed-model benchmarks: simulated, except sleepstudy, Ovary and InstEval."""

import io
import subprocess

import numpy as np
import pandas as pd


def _ids(prefix, numbers):
    return prefix + pd.Series(numbers).astype(str).str.zfill(len(str(numbers.max())))


def _draw(rng, cov, count):
    return rng.standard_normal((count, len(cov))) @ np.linalg.cholesky(cov).T


def _lags(length):
    return np.abs(np.arange(length)[:, None] - np.arange(length))


def growth(seed, people, phi, visits=10):
    """Simulate straight lines with random intercepts and slopes, and AR(1) noise."""
    rng = np.random.default_rng(seed)
    person, t = np.divmod(np.arange(people * visits), visits)
    level, slope = _draw(rng, [[4.0, 0.3], [0.3, 0.25]], people)[person].T
    x = rng.standard_normal(len(t))
    y = (
        10
        + level
        + (0.5 + slope) * t
        + 0.7 * x
        + 1.5 * _draw(rng, phi ** _lags(visits), people).ravel()
    )
    frame = pd.DataFrame({"id": _ids("i", person), "t": t, "x": x, "y": y})
    if not phi:
        return frame
    return frame.assign(arm=np.where(person % 2, "trt", "ctl"), y=y + 0.2 * (person % 2) * t)


def scans(seed, correlation, sds):
    """Simulate ten long trials for each of 15 subjects, in three conditions."""
    rng = np.random.default_rng(seed)
    series, t = np.divmod(np.arange(150 * len(correlation)), len(correlation))
    subject, trial = np.divmod(series, 10)
    condition, angle = subject % 3, 2 * np.pi * t / len(correlation)
    y = 5 + 0.6 * condition + np.sin(angle) + 0.5 * np.cos(angle)
    y += rng.normal(0, 1.2, 15)[subject] + rng.normal(0, 0.7, 150)[series]
    y += np.array(sds)[condition] * _draw(rng, correlation, 150).ravel()
    labels = {
        "subject": _ids("s", subject),
        "trial": _ids("r", trial),
        "cond": np.array([*"abc"])[condition],
    }
    return pd.DataFrame(labels | {"t": t, "s": np.sin(angle), "c": np.cos(angle), "y": y})


def trial(seed, people=500, visits=8):
    """Simulate a two-arm trial in which people with low values drop out."""
    rng = np.random.default_rng(seed)
    sd = np.linspace(1.0, 2.4, visits)
    noise = _draw(rng, sd * sd[:, None] * (0.3 + 0.7 * 0.7 ** _lags(visits)), people)
    base = rng.normal(20, 3, people)
    leaves = rng.random(noise.shape) < 1 / (1 + np.exp(3 + 0.3 * noise))
    present = leaves.cumsum(axis=1) == leaves
    present[:, 1:] &= rng.random((people, visits - 1)) > 0.03
    person, t = np.nonzero(present)
    y = 2 + 0.6 * base[person] + (0.2 + 0.15 * (person % 2)) * t + noise[present]
    labels = {
        "id": _ids("i", person),
        "visit": _ids("v", t + 1),
        "arm": np.where(person % 2, "trt", "ctl"),
    }
    return pd.DataFrame(labels | {"t": t + 1, "base": base[person], "y": y})


def untidy(frame, jitter=0.0):
    """Drop a fifth of the rows, shuffle the rest, and move each time by up to `jitter`."""
    frame = frame.sample(frac=0.8, random_state=0)
    shift = np.random.default_rng(0).uniform(-jitter, jitter, len(frame))
    return frame.assign(t=frame["t"] + shift) if jitter else frame


def sleepstudy():
    import hdstat as hd

    return hd.datasets.load("sleepstudy").assign(Subject=lambda d: "s" + d["Subject"].astype(str))


def ovary():
    import hdstat as hd

    data = hd.datasets.load("Ovary")
    angle, t = 2 * np.pi * data["Time"], data.groupby("Mare", observed=True).cumcount() + 1
    return data.assign(Mare="m" + data["Mare"].astype(str), t=t, s=np.sin(angle), c=np.cos(angle))


def insteval():
    """Export lme4's lecture ratings, which needs R."""
    command = ["Rscript", "-e", "write.csv(lme4::InstEval, row.names = FALSE)"]
    data = pd.read_csv(io.BytesIO(subprocess.check_output(command)))
    return data[["service", "y"]].assign(**{g: g + data[g].astype(str) for g in ("s", "d", "dept")})


def gaussian_scans():
    return scans(3, 0.9 * np.exp(-((_lags(161) / 6) ** 2)) + 0.1 * np.eye(161), [1.0, 1.5, 0.7])
