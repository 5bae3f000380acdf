"""Linear mixed models with correlated and unequal residuals."""

from hdstat.mixed.correlation import (
    AR1,
    ARMA,
    Antedependence,
    CompoundSymmetry,
    ContinuousAR1,
    Exponential,
    Gaussian,
    Linear,
    Matern,
    RationalQuadratic,
    Spherical,
    Toeplitz,
    Unstructured,
)
from hdstat.mixed.model import MixedModel
from hdstat.mixed.results import MixedResults
from hdstat.mixed.structures.variance import ConstPowerVariance, ExpVariance, PowerVariance

__all__ = [
    "AR1",
    "ARMA",
    "Antedependence",
    "CompoundSymmetry",
    "ConstPowerVariance",
    "ContinuousAR1",
    "ExpVariance",
    "Exponential",
    "Gaussian",
    "Linear",
    "Matern",
    "MixedModel",
    "MixedResults",
    "PowerVariance",
    "RationalQuadratic",
    "Spherical",
    "Toeplitz",
    "Unstructured",
]
