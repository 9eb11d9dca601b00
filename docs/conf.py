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


def is_foreign(app, what, name, member, skip, options):
    """Leave out what the estimators inherit from scikit-learn, which has its own reference."""
    return skip or (getattr(member, "__module__", None) or "").startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", is_foreign)
