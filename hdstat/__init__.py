"""R-style statistical models for data that break the textbook's assumptions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers; at run time, names load on first use
    from hdstat import datasets as datasets
    from hdstat import mixed as mixed
    from hdstat.core.errors import ConvergenceWarning as ConvergenceWarning
    from hdstat.core.errors import InputError as InputError
    from hdstat.core.results import compare as compare
    from hdstat.mixed import AR1 as AR1
    from hdstat.mixed import CompoundSymmetry as CompoundSymmetry
    from hdstat.mixed import ContinuousAR1 as ContinuousAR1
    from hdstat.mixed import Exponential as Exponential
    from hdstat.mixed import Gaussian as Gaussian
    from hdstat.mixed import MixedModel as MixedModel
    from hdstat.mixed import Toeplitz as Toeplitz
    from hdstat.mixed import Unstructured as Unstructured

__version__ = "0.1.0"

_SUBPACKAGES = ["datasets", "mixed"]
_NAMES = {
    "core.errors": "ConvergenceWarning InputError",
    "core.results": "compare",
    "mixed": "MixedModel AR1 ContinuousAR1 Exponential Gaussian CompoundSymmetry Toeplitz "
    "Unstructured",
}
_HOME = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = [*_HOME, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"hdstat.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'hdstat' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"hdstat.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
