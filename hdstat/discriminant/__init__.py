"""Classifiers for many variables: sparse LDA, QUADRO and their comparators."""

from hdstat.discriminant.comparators import FAIR, GLDA, LPD, ROAD, Scout, SparseLogistic
from hdstat.discriminant.comparison import compare_classifiers
from hdstat.discriminant.method_results import QuadroResults, SparseLDAResults
from hdstat.discriminant.model import Quadro, SparseLDA
from hdstat.discriminant.results import ClassifierResults

__all__ = [
    "FAIR",
    "GLDA",
    "LPD",
    "ROAD",
    "ClassifierResults",
    "Quadro",
    "QuadroResults",
    "Scout",
    "SparseLDA",
    "SparseLDAResults",
    "SparseLogistic",
    "compare_classifiers",
]
