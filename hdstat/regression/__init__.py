"""Sparse regression: penalised fits, tests of their exogeneity assumption, and focused GMM."""

from hdstat.regression.fgmm import FGMM
from hdstat.regression.fgmm_results import FGMMResults
from hdstat.regression.gmm.moments import OveridentificationTest
from hdstat.regression.model import PenalizedGLM
from hdstat.regression.penalized_results import (
    PathResults,
    PenalizedResults,
    RefitResults,
    StabilityResults,
)
from hdstat.regression.results import ExogeneityTest
from hdstat.solvers.penalties import Penalty

__all__ = [
    "FGMM",
    "ExogeneityTest",
    "FGMMResults",
    "OveridentificationTest",
    "PathResults",
    "PenalizedGLM",
    "PenalizedResults",
    "Penalty",
    "RefitResults",
    "StabilityResults",
]
