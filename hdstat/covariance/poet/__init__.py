"""POET: a covariance matrix as a few factors plus a sparse remainder."""

from hdstat.covariance.poet.model import POET
from hdstat.covariance.poet.results import POETResults

__all__ = ["POET", "POETResults"]
