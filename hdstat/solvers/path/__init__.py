"""Coordinate descent along a path of penalties."""

from hdstat.solvers.path.solver import Path, solve_path

__all__ = ["Path", "solve_path"]
