from .bundled import DatasetInfo as DatasetInfo
from .bundled import info as info
from .bundled import load as load
from .bundled import names as names
