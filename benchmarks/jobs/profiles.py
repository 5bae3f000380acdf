"""Profile fits on simulated scans that are unbalanced, shuffled and on a grid with holes."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least

SHIFTS = [3, 9]


def scans(size, tilt=0.0):
    """Drop a fifth of the scans and a tenth of the positions; add a mixed model's columns."""
    import hdstat as hd

    n_levels, n_points = size
    rng = np.random.default_rng(n_points)
    frame = hd.datasets.simulate_profiles(
        shifts=SHIFTS, n_levels=n_levels, n_points=n_points, correlation="ar1", initial_sd=2, seed=7
    )
    scan, point = np.divmod(np.arange(len(frame)), n_points)
    frame["deflection"] += rng.normal(0, tilt, 10 * n_levels)[scan] * (frame["x"] / 625 - 1)
    frame["bending"] = frame["force"] * hd.FreeFreeBeam(1250, 115, 95)(frame["x"]) / 100
    segment = np.searchsorted(SHIFTS, frame["level"])
    frame["scan"], frame["cell"] = scan, "c" + pd.Series(segment * n_points + point).astype(str)
    keep = (rng.random(10 * n_levels) > 0.2)[scan] & (rng.random(n_points) > 0.1)[point]
    return frame[keep].sample(frac=1, random_state=0)


def job(name, sizes, shifts, correlation="auto", tilt=0.0, peer=None, linear=True, resample=None):
    roles = {"position": "x", "level": "level", "replicate": "replicate"}

    def options():
        import hdstat as hd

        return {"shape": hd.FreeFreeBeam(1250, 115, 95), "correlation": correlation}

    def fit(frame):
        import hdstat as hd

        model = hd.ProfileModel.from_formula("deflection ~ force", frame, **roles, **options())
        return model.fit(shifts)

    def arrays(frame):
        import hdstat as hd

        y, force = frame["deflection"].to_numpy(), frame["force"].to_numpy()
        vectors = {role: frame[column].to_numpy() for role, column in roles.items()}
        return lambda: hd.ProfileModel(y, force, **vectors, **options()).fit(shifts)

    return Job(
        f"ProfileModel, {name}",
        sizes,
        lambda size: scans(size, tilt),
        fit,
        answer=lambda result, frame: [result.llf],
        arrays=arrays,
        predict=lambda result, frame: result.predict(frame),
        resample=resample,
        peer=peer,
        linear=linear,
    )


def compared(result, frame):
    return result.model.compare_methods()


def exact_interval(result, frame):
    return result.modulus_conf_int(exact=True)


def mixed_model(frame):
    import mixedlm

    formula = "deflection ~ bending + cell + (1 | level) + (1 | scan)"
    return [mixedlm.lmer(formula, frame, REML=False).logLik().value]


POINTS = {f"{n:,} points a scan": (12, n) for n in (25, 200, 2000)}
LEVELS = {f"{n} levels": (n, 100) for n in (10, 20, 60)}
JOBS = [
    job(
        "given shifts",
        POINTS,
        SHIFTS,
        "independent",
        peer=Peer("mixedlm", mixed_model, at_least(1e-5)),
    ),
    job("average", POINTS, "average", resample=compared),
    job("average, tilted scans", POINTS, "average", tilt=1.0, resample=exact_interval),
    job("GFoBa", POINTS, "gfoba"),
    job("exhaustive", POINTS, "exhaustive"),
    job("average, many levels", LEVELS, "average", linear=False),
]
