"""A matrix of features and its sample sheet."""

from hdstat.core.data.features.matrix import as_features, numbers
from hdstat.core.data.features.pairing import PairedFeatures, pair_features

__all__ = ["PairedFeatures", "as_features", "numbers", "pair_features"]
