"""GPBoost as a peer of the linear and the generalised mixed models."""

import numpy as np
import pandas as pd

from jobs import Peer


def gpboost(response, fixed, groups, agree, likelihood="gaussian"):
    """Return GPBoost with standard errors. It has no REML, and estimates its determinant."""

    def call(frame):
        import gpboost

        X = pd.get_dummies(frame[fixed], drop_first=True).assign(one=1).to_numpy(float)
        model = gpboost.GPModel(group_data=frame[groups], likelihood=likelihood)
        model.fit(frame[response].to_numpy(float), X)
        errors = np.asarray(model.get_coef(std_err=True))[1]
        # Integrating out the coefficients turns the likelihood into roughly the restricted one.
        integral = np.log(np.sqrt(2 * np.pi) * errors).sum() if likelihood == "gaussian" else 0
        return [integral - model.get_current_neg_log_likelihood()]

    return Peer("gpboost", call, agree)
