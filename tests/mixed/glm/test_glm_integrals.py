"""The likelihood against brute-force integration, and its gradient against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from hdstat.mixed.glm.integrals import integrate
from hdstat.mixed.glm.search import covariance
from tests.mixed.glm.cases import fit, model, simulated

PAIR = "cbind(k, n - k)"
FAMILIES = [
    ("yes", "binomial", "logit"),
    ("yes", "binomial", "probit"),
    (PAIR, "binomial", "probit"),
    (PAIR, "binomial", "cloglog"),
    *((name, name, "log") for name in ("poisson", "negative_binomial", "gamma")),
]
MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
}


def brute_force(result, groups, Z, points):
    """Integrate each group's density from scipy.stats on a plain grid."""
    design, family = result.model.design, result.model.family
    (G,) = result.cov_re.values()
    axis = np.linspace(-7, 7, points)
    u = np.array(np.meshgrid(*[axis] * len(G))).reshape(len(G), -1)
    values, vectors = np.linalg.eigh(G)
    eta = (design.X @ result.params.to_numpy())[:, None] + Z @ (vectors * abs(values) ** 0.5) @ u
    mean, y = MEANS[result.model.link](eta), design.y[:, None]
    if family == "binomial":
        logs = stats.binom.logpmf(y, 1 if design.trials is None else design.trials[:, None], mean)
    elif family == "poisson":
        logs = stats.poisson.logpmf(y, mean)
    elif family == "gamma":
        logs = stats.gamma.logpdf(y, result.shape, scale=mean / result.shape)
    else:
        logs = stats.nbinom.logpmf(y, result.theta, result.theta / (result.theta + mean))
    prior = (stats.norm.logpdf(u) + np.log(axis[1] - axis[0])).sum(axis=0)
    return sum(special.logsumexp(logs[groups == g].sum(axis=0) + prior) for g in np.unique(groups))


def test_the_default_finds_the_toenail_integral():
    result = model("toenail_laplace").fit()
    groups = result.model.design.random[0].grouping.codes
    assert result.llf == pytest.approx(
        brute_force(result, groups, np.ones((len(groups), 1)), 201), abs=1e-3
    )
    assert result.cov_re["patient"].iloc[0, 0] == pytest.approx(16.05, abs=0.01)


@pytest.mark.parametrize(("response", "family", "link"), FAMILIES)
@pytest.mark.parametrize("term", ["(1 | g)", "(t | g)"])
def test_the_default_against_brute_force(response, family, link, term):
    data = simulated(groups=15)
    result = fit(f"{response} ~ x + {term}", data, family, link=link)
    Z = np.column_stack([np.ones(len(data)), data["t"]][: 1 + ("t" in term)])
    exact = brute_force(result, data["g"].to_numpy(), Z, 91 if "t" in term else 301)
    assert result.n_nodes > 1
    assert result.llf == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(("response", "family", "link"), FAMILIES)
@pytest.mark.parametrize(
    ("terms", "n_nodes"),
    [("(t | g) + (1 | h)", 1), ("(1 | g)", 4), ("(t | g)", 3), ("(t || g)", 2)],
)
def test_the_gradient_is_exact(response, family, link, terms, n_nodes):
    data = simulated(1, groups=12).assign(w=lambda d: 1 + d["h"] / 4)
    formula = f"{response} ~ x + offset(t / 3) + {terms}"
    found = fit(formula, data, family, n_nodes, link=link, weights="w").record.summit.at
    x = found.point.theta + 0.1
    x[: found.data.space.n_random] += 0.2 * found.data.space.on_diagonal

    def deviance(x):
        return integrate(found.data, x, n_nodes, None).deviance

    slopes = [(deviance(x + e) - deviance(x - e)) / 2e-5 for e in 1e-5 * np.eye(len(x))]
    assert_allclose(integrate(found.data, x, n_nodes, None).gradient, slopes, rtol=1e-5, atol=1e-5)


def test_many_groups_take_their_standard_errors_from_a_coarser_rule():
    result = fit("yes ~ x + (t | g)", simulated(groups=1500, size=5))
    summit = result.record.summit
    assert summit.enough < result.n_nodes
    exact = covariance(summit._replace(enough=None))[0]
    assert_allclose(result.record.full_cov[0].diagonal(), exact.diagonal(), rtol=2e-3)
    assert summit.at.gradient @ exact @ summit.at.gradient < 1e-7
