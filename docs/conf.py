"""Sphinx configuration. Build the site with ``sphinx-build docs build/html``."""

import nucseg

project = "nucseg"
release = nucseg.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
highlight_language = "text"
myst_heading_anchors = 4
default_role = "py:obj"

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # a parameter name in a docstring can match attributes of several classes
