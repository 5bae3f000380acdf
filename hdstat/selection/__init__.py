"""Selection models: regression on an outcome that is seen only in some rows."""

from hdstat.selection.model import Heckman
from hdstat.selection.results import HeckmanResults, SelectionResults

__all__ = ["Heckman", "HeckmanResults", "SelectionResults"]
