from . import datasets as datasets
from . import mixed as mixed
from .core.errors import ConvergenceWarning as ConvergenceWarning
from .core.errors import InputError as InputError
from .core.results import compare as compare
from .mixed import AR1 as AR1
from .mixed import CompoundSymmetry as CompoundSymmetry
from .mixed import ContinuousAR1 as ContinuousAR1
from .mixed import Exponential as Exponential
from .mixed import Gaussian as Gaussian
from .mixed import MixedModel as MixedModel
from .mixed import Toeplitz as Toeplitz
from .mixed import Unstructured as Unstructured

__version__: str
