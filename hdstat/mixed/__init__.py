"""Linear mixed models with correlated and unequal residuals."""

from hdstat.mixed.correlation import (
    AR1,
    CompoundSymmetry,
    ContinuousAR1,
    Exponential,
    Gaussian,
    Toeplitz,
    Unstructured,
)
from hdstat.mixed.model import MixedModel
from hdstat.mixed.results import MixedResults

__all__ = [
    "AR1",
    "CompoundSymmetry",
    "ContinuousAR1",
    "Exponential",
    "Gaussian",
    "MixedModel",
    "MixedResults",
    "Toeplitz",
    "Unstructured",
]
