"""Replicated profiles under increasing load, and the elastic modulus that they imply."""

from hdstat.profiles.beam import Beam, ClampedBeam, FreeFreeBeam
from hdstat.profiles.model import ProfileModel
from hdstat.profiles.modulus import ModulusResults
from hdstat.profiles.results import ProfileResults

__all__ = [
    "Beam",
    "ClampedBeam",
    "FreeFreeBeam",
    "ModulusResults",
    "ProfileModel",
    "ProfileResults",
]
