"""Many tests at once, when their statistics are correlated."""

from hdstat.core.false_discovery import null_proportion, qvalues
from hdstat.multitest.model import PFA
from hdstat.multitest.results import PFAResults

__all__ = ["PFA", "PFAResults", "null_proportion", "qvalues"]
