"""Linear mixed models with correlated and unequal residuals, and generalised ones."""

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
from hdstat.mixed.glm.diagnostics import FitCheck
from hdstat.mixed.glm.model import MixedGLM
from hdstat.mixed.glm.results import MixedGLMResults
from hdstat.mixed.many.tables import ManyMixedResults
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
    "FitCheck",
    "Gaussian",
    "Linear",
    "ManyMixedResults",
    "Matern",
    "MixedGLM",
    "MixedGLMResults",
    "MixedModel",
    "MixedResults",
    "PowerVariance",
    "RationalQuadratic",
    "Spherical",
    "Toeplitz",
    "Unstructured",
]
