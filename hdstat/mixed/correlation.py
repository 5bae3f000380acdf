"""The correlation structures of the residuals, and the bases for writing another."""

from hdstat.mixed.structures.base import (
    ChainCorrelation,
    Correlation,
    DistanceCorrelation,
    Parameter,
    StateCorrelation,
    TableCorrelation,
    Timing,
)
from hdstat.mixed.structures.ranged import (
    ContinuousAR1,
    Exponential,
    Gaussian,
    Linear,
    Matern,
    RangedCorrelation,
    RationalQuadratic,
    Spherical,
)
from hdstat.mixed.structures.serial import AR1, ARMA, CompoundSymmetry
from hdstat.mixed.structures.tables import Antedependence, Toeplitz, Unstructured

__all__ = [
    "AR1",
    "ARMA",
    "Antedependence",
    "ChainCorrelation",
    "CompoundSymmetry",
    "ContinuousAR1",
    "Correlation",
    "DistanceCorrelation",
    "Exponential",
    "Gaussian",
    "Linear",
    "Matern",
    "Parameter",
    "RangedCorrelation",
    "RationalQuadratic",
    "Spherical",
    "StateCorrelation",
    "TableCorrelation",
    "Timing",
    "Toeplitz",
    "Unstructured",
]
