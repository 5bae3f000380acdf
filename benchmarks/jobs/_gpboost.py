"""GPBoost as a peer of the linear and the generalised mixed models."""

import pandas as pd

from jobs import Peer


def gpboost(response, fixed, groups, agree, likelihood="gaussian"):
    """Return GPBoost with standard errors. It has no REML, and estimates its determinant."""

    def call(frame):
        import gpboost

        X = pd.get_dummies(frame[fixed], drop_first=True).assign(one=1).to_numpy(float)
        model = gpboost.GPModel(group_data=frame[groups], likelihood=likelihood)
        model.fit(frame[response].to_numpy(float), X)
        model.get_coef(std_err=True)
        return [-model.get_current_neg_log_likelihood()]

    return Peer("gpboost", call, agree)
