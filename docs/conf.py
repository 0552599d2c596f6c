"""Sphinx settings for `make docs`. The source folder is the repository, so links work in both."""

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

project = "gpukit"
root_doc = "README"
include_patterns = ["README.md", "docs/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
html_show_copyright = False

autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False


def add_contents(app: Any, name: str, source: list[str]) -> None:
    """Give the front page the table of contents that Sphinx needs, and a README cannot hold."""
    if name == root_doc:
        source[0] += "\n```{toctree}\n:glob:\n:hidden:\n\ndocs/*\n```\n"


def setup(app: Any) -> None:
    """Called by Sphinx."""
    app.connect("source-read", add_contents)
