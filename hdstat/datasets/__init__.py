"""Real data sets that ship with hdstat, and seeded simulators."""

from hdstat.datasets.bundled import DatasetInfo, info, load, names

__all__ = ["DatasetInfo", "info", "load", "names"]
