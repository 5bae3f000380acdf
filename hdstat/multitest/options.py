"""The arguments of `PFA.fit`, checked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hdstat.core.checks import check_choice, check_count, check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.core.false_discovery import FDR_METHODS
from hdstat.multitest.factors.correlation import TailRule
from hdstat.multitest.factors.realized import FACTOR_FITS
from hdstat.multitest.inference.statistics import ALTERNATIVES

METHODS = {
    "corrected": "estimated, with small-sample corrections",
    "sample": "sample covariance, plugged in",
    "poet": "POET estimate, plugged in",
}
FACTOR_RULES = {
    "noise": "above noise",
    "ratio": "eigenvalue ratio",
    "tail": "tail rule",
    "given": "as given",
}
_EPSILON = 0.05


@dataclass(frozen=True)
class PFAOptions:
    """See `PFA.fit`."""

    n_factors: int | str | None
    factor_fit: str | None
    contrast: Any
    alternative: str
    fdr_method: str
    method: str | None
    moderate: bool | None
    equal_variance: bool | None
    epsilon: float | None
    threshold: float | None
    noise_sd: float | None
    max_iter: int
    confounded: bool | None

    def __post_init__(self) -> None:
        if isinstance(self.n_factors, str):
            check_choice("n_factors, if it is a rule,", self.n_factors, ("noise", "ratio", "tail"))
        elif self.n_factors is not None:
            check_count("n_factors", self.n_factors, 0)
        check_choice("factor_fit", self.factor_fit, (*FACTOR_FITS, None))
        check_choice("alternative", self.alternative, ALTERNATIVES)
        check_choice("fdr_method", self.fdr_method, FDR_METHODS)
        check_choice("method", self.method, (*METHODS, None))
        check_count("max_iter", self.max_iter)
        for name in ("moderate", "equal_variance", "confounded"):
            if getattr(self, name) is not None:
                check_flag(name, getattr(self, name))
        for name in ("epsilon", "noise_sd"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 0, strict=True)
        if self.threshold is not None:
            check_number("threshold", self.threshold, 0)

    def refuse(self, names: str, reason: str) -> None:
        """Refuse any of the space-separated `names` that was given, since it would be ignored."""
        for name in names.split():
            if getattr(self, name) is not None:
                raise InputError(f"{name} does not apply {reason}. Leave it out.")

    def always_adjusts(self, reason: str) -> None:
        """Refuse ``confounded=False`` for a method that removes the factors in any case."""
        if self.confounded is not None and not self.confounded:
            self.refuse("confounded", f"{reason}, whose factors are always removed")

    def tail_rule(self, p: int) -> TailRule:
        """Return the tail rule for `p` statistics: as published if `epsilon` was given."""
        if self.epsilon is not None:
            return TailRule(self.epsilon, 1e-8, p - 1)
        # Weaker or more numerous factors would absorb true effects, not dependence.
        return TailRule(_EPSILON, 1 + 1e-8, p // 10)
