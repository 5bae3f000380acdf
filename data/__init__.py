"""Data sets that ship with hdstat, each under its own licence."""
