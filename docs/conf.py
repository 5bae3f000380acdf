"""Build the manual from the repository's root: sphinx-build -W -c docs . docs/_build."""

import os
import re
from pathlib import Path

from sphinx.util import logging

import hdstat

BIBLIOGRAPHY = Path(__file__).with_name("bibliography.md")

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
os.environ.pop("MPLBACKEND", None)  # any backend but the kernel's own would drop the figures
codeautolink_concat_default = True

autodoc_default_options = {"members": True, "inherited-members": "tuple, ValueError, UserWarning"}
autodoc_member_order, autodoc_typehints = "groupwise", "none"
toc_object_entries_show_parents = "hide"
default_role = "py:obj"  # `name` in a docstring links to that object, if there is one
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme, html_title = "furo", "hdstat"
html_static_path, html_css_files = ["_static"], ["manual.css"]


def find_reexport(app, env, node, text):
    """Link a name such as hdstat.PFA or hd.PFA to its page, under the family that defines it."""
    target = node.get("reftarget", "")
    if node.get("refdomain") != "py" or not target.startswith(("hdstat.", "hd.")):
        return None
    node["refspecific"] = True
    short = target.partition(".")[2]
    python = env.get_domain("py")
    return python.resolve_xref(
        env, node.get("refdoc"), app.builder, node["reftype"], short, node, text
    )


def alias_members(app, env):
    """Let examples link to methods, which they look up under the module that defines the class."""
    objects = env.get_domain("py").objects
    defined = {entry.node_id: name for name, entry in objects.items() if entry.aliased}
    for name, entry in list(objects.items()):
        owner, _, member = name.rpartition(".")
        if owner in defined:
            objects.setdefault(f"{defined[owner]}.{member}", entry._replace(aliased=True))


def citation_key(text):
    """Reduce "Fan, J. and Liao, Y. (2014)" and "Fan and Liao 2014" alike to fan-liao-2014."""
    words = re.findall(r"\w{2,}", text.lower())
    return "-".join(word for word in words if word != "and")


def link_citations(app, page, source):
    """Point each link to the bibliography at the entry that it names, and warn if there is none."""
    entry = re.compile(r"^- (.+?) \((\d{4})\)", re.MULTILINE)
    keys = {}
    for authors, year in entry.findall(BIBLIOGRAPHY.read_text("utf-8")):
        key = citation_key(f"{authors} {year}")
        keys[key] = keys[citation_key(f"{authors.split(',')[0]} et al. {year}")] = key

    def link(match):
        if key := keys.get(citation_key(match[1])):
            return f"[{match[1]}](#{key})"
        logging.getLogger(__name__).warning(f"{match[1]} is not in the bibliography", location=page)
        return match[0]

    if page == "docs/bibliography":
        source[0] = entry.sub(
            lambda match: f"\n({citation_key(match[0])})=\n{match[0][2:]}", source[0]
        )
    source[0] = re.sub(r"\[([^\[\]]+\d{4}\)?)\]\([./\w]*bibliography\.md\)", link, source[0])


def setup(app):
    """Register the hooks above."""
    app.connect("env-updated", alias_members, priority=400)
    app.connect("source-read", link_citations)
    app.connect("missing-reference", find_reexport)
