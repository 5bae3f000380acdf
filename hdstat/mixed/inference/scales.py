"""Take marginal means back from a link's scale, or a transformed response's, to the data's."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design

Curve = Callable[[Any], Any]


class Transform(NamedTuple):
    """A rising function, with its inverse and the inverse's derivative.

    Attributes
    ----------
    quotient : Transform or None
        What turns a difference into a ratio or an odds ratio, if anything does.
    """

    forward: Curve
    inverse: Curve
    slope: Curve
    quotient: Transform | None = None


def _logarithm(unit: float) -> Transform:
    plain = Transform(
        lambda y: np.log(y) / unit, lambda x: np.exp(unit * x), lambda x: unit * np.exp(unit * x)
    )
    return plain._replace(quotient=plain)


IDENTITY = Transform(lambda y: y, lambda x: x, np.ones_like)
_LOG = _logarithm(1.0)
TRANSFORMS = {
    "log": _LOG,
    "log2": _logarithm(np.log(2)),
    "log10": _logarithm(np.log(10)),
    "log1p": Transform(np.log1p, np.expm1, np.exp),
    "sqrt": Transform(np.sqrt, lambda x: np.maximum(x, 0) ** 2, lambda x: 2 * np.abs(x)),
    "logit": Transform(
        special.logit, special.expit, lambda x: special.expit(x) * special.expit(-x), _LOG
    ),
    "probit": Transform(
        special.ndtri, special.ndtr, lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
    ),
    "cloglog": Transform(
        lambda y: np.log(-np.log1p(-y)),
        lambda x: -np.expm1(-np.exp(x)),
        lambda x: np.exp(x - np.exp(x)),
    ),
}
_CALL = re.compile(r"(?:np\.|numpy\.)?(\w+)\(([^(),]+?)(?:\+\s*(\d*\.?\d+))?\s*\)")


def response_transform(design: Design, link: str) -> Transform:
    """Return the model's link, or else the function that its formula applies to the response."""
    if link != "identity":
        return TRANSFORMS[link]
    if design.formula is None or design.response in design.sample.columns:
        return IDENTITY
    match = _CALL.fullmatch(design.response)
    if not match or match[1] not in TRANSFORMS:
        raise InputError(
            f"The response {design.response!r} cannot be transformed back. The known forms are "
            "log(y), log2(y), log10(y), log1p(y) and sqrt(y), with y + c in place of y too."
        )
    known, shift = TRANSFORMS[match[1]], float(match[3] or 0)
    if not shift:
        return known
    return Transform(
        lambda y: known.forward(y + shift), lambda x: known.inverse(x) - shift, known.slope
    )
