"""Coordinate descent along a path of penalties."""

from hdstat.solvers.path.problem import Path
from hdstat.solvers.path.solver import solve_path

__all__ = ["Path", "solve_path"]
