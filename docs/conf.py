"""Build the manual from the repository's root: sphinx-build -W -c docs . docs/_build."""

from pathlib import Path

import hdstat

project, release = "hdstat", hdstat.__version__
author = "the hdstat developers"
copyright = f"2027, {author}"

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_codeautolink",
]
# The root is the source folder, so that links between pages work in the repository too.
include_patterns = ["*.md", "docs/*.md", "docs/api/**.rst", "vignettes/*.md", "data/LICENSE.md"]
exclude_patterns = ["README.md"]  # index.md includes it
templates_path = [str(Path(__file__).parent / "_templates")]
myst_heading_anchors, myst_enable_extensions = 3, ["dollarmath", "amsmath"]
nb_execution_mode, nb_execution_raise_on_error, nb_execution_timeout = "force", True, 300
nb_execution_in_temp = True  # vignettes write files
codeautolink_concat_default = True

autodoc_default_options = {"members": True, "inherited-members": "tuple, ValueError, UserWarning"}
autodoc_member_order, autodoc_typehints = "groupwise", "none"
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme, html_title = "furo", "hdstat"


def find_reexport(app, env, node, text):
    """Link a name such as hdstat.PFA to its page, which is under the family that defines it."""
    target = node.get("reftarget", "")
    if node.get("refdomain") != "py" or not target.startswith("hdstat."):
        return None
    node["refspecific"] = True
    short = target.removeprefix("hdstat.")
    python = env.get_domain("py")
    return python.resolve_xref(
        env, node.get("refdoc"), app.builder, node["reftype"], short, node, text
    )


def setup(app):
    """Register `find_reexport`."""
    app.connect("missing-reference", find_reexport)
