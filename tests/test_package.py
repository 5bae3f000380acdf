"""The package as a whole: imports, docstring examples, the README and the vignettes."""

import configparser
import doctest
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import jupytext
import pytest

import hdstat as hd

ROOT = Path(__file__).parent.parent
MODULES = [module.name for module in pkgutil.walk_packages(hd.__path__, "hdstat.")]
WITH_EXAMPLES = [
    name
    for name in MODULES
    if ">>>" in Path(importlib.util.find_spec(name).origin).read_text("utf-8")
]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("vignettes/*.md")])


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_import_is_light():
    loaded = python("-c", "import sys, hdstat; print(*sys.modules)").stdout.split()
    assert not {"matplotlib", "statsmodels", "numba"} & set(loaded)


def test_every_public_name_loads_and_is_documented():
    assert "MixedModel" in dir(hd)
    assert all(getattr(hd, name).__doc__ for name in hd.__all__)


def test_every_public_name_has_a_page():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.rst"))
    listed = set(re.findall(r"~hdstat\.(?:\w+\.)*(\w+)", pages))
    modules = [hd, *(importlib.import_module(name) for name in MODULES if name.count(".") == 1)]
    public = [(m, name) for m in modules for name in getattr(m, "__all__", ())]
    assert {name for m, name in public if not inspect.ismodule(getattr(m, name))} <= listed


def test_every_subpackage_ships():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = {".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("hdstat/**/*.py")}
    assert folders | {"hdstat._data"} == set(config["options"]["packages"].split())


def test_licence_metadata_covers_the_bundled_data():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["license"]
    shipped = {hd.datasets.info(name).licence for name in hd.datasets.names()}
    assert {part.strip("()") for part in declared.split(" AND ")} == shipped | {"BSD-3-Clause"}


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name):
    outcome = doctest.testmod(
        importlib.import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE
    )
    assert outcome.attempted and not outcome.failed


def test_demonstration_prints_what_the_readme_shows():
    printed = python("-m", "hdstat").stdout
    assert "AR(1)" in printed and printed in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_in_the_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = [part.split("```")[0] for part in page.read_text("utf-8").split("```python\n")[1:]]
    exec("\n".join(blocks), {"__name__": "example"})


@pytest.mark.manual
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```{code-cell}" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_executed_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = [cell.source for cell in jupytext.read(page).cells if cell.cell_type == "code"]
    assert cells
    exec("\n".join(cells), {"__name__": "vignette"})
