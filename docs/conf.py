"""Sphinx's settings for the manual, which ``make docs`` builds into ``site/``."""

from connfit import __version__

project = "connfit"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_title = f"connfit {release}"
html_show_copyright = False

# A link to a heading is checked like a link to a page.
myst_heading_anchors = 4
myst_enable_extensions = ["deflist"]

autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
napoleon_use_ivar = True
