"""Load the bundled data. Each set is a CSV file and a TOML file that describes it."""

from __future__ import annotations

import textwrap
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hdstat.core.errors import InputError, suggestion

_PACKAGE = Path(__file__).parent.parent
# A wheel holds the data inside the package. A checkout holds it beside the package.
_FOLDER = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent / "data"


@dataclass(frozen=True, repr=False)
class DatasetInfo:
    """What a data set is and where it came from. Fields can also be read as ``info["source"]``.

    Attributes
    ----------
    name, description, source, licence, citation : str
    columns : dict
        A description of each column, or of each family of columns.

    Examples
    --------
    >>> import hdstat as hd
    >>> about = hd.datasets.info("sleepstudy")
    >>> list(about.columns)
    ['Reaction', 'Days', 'Subject']
    >>> about["name"]
    'sleepstudy'
    """

    name: str
    description: str
    source: str
    licence: str
    citation: str
    columns: dict[str, str]

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]

    def __repr__(self) -> str:
        lines = [f"{self.name}: {self.description}"]
        lines += [f"{key.title()}: {self[key]}" for key in ("source", "licence", "citation")]
        lines += ["Columns:", *(f"  {name}: {text}" for name, text in self.columns.items())]
        return "\n".join(textwrap.fill(line, 80, subsequent_indent="    ") for line in lines)


def names() -> list[str]:
    """List the bundled data sets.

    Examples
    --------
    >>> import hdstat as hd
    >>> [name for name in hd.datasets.names() if name.startswith("sleep")]
    ['sleepstudy']
    """
    found = (item.name for item in _FOLDER.iterdir())
    return sorted((name[:-5] for name in found if name.endswith(".toml")), key=str.lower)


def _describe(name: str) -> dict[str, Any]:
    known = {item.lower(): item for item in names()}
    if str(name).lower() not in known:
        raise InputError(f"There is no data set {name!r}. {suggestion(str(name), known.values())}")
    name = known[name.lower()]
    return {
        "name": name,
        **tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8")),
    }


def info(name: str) -> DatasetInfo:
    """Describe a bundled data set: its source, licence, citation and columns.

    Parameters
    ----------
    name : str
        One of `names`, in any letter case.

    Returns
    -------
    DatasetInfo

    Examples
    --------
    >>> import hdstat as hd
    >>> about = hd.datasets.info("sleepstudy")
    >>> about.licence, list(about.columns)
    ('GPL-2.0-or-later', ['Reaction', 'Days', 'Subject'])
    """
    fields = _describe(name)
    return DatasetInfo(**{key: fields[key] for key in DatasetInfo.__annotations__})


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set.

    Parameters
    ----------
    name : str
        One of `names`, in any letter case.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.datasets.load("sleepstudy").shape
    (180, 3)
    """
    fields = _describe(name)
    frame = pd.read_csv(_FOLDER / fields["file"], index_col=fields.get("index"))
    # Numbered labels are factors in R, and must not enter a formula as numbers.
    frame = frame.astype(dict.fromkeys(fields.get("factors", ()), "category"))
    # Copying consolidates the columns, without which pandas warns of a fragmented frame.
    return frame.copy()
