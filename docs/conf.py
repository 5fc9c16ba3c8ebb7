"""Sphinx settings. Build with `sphinx-build -W docs docs/_build`."""

project = "skkernel"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build", "benchmarks/*.md"]  # those tables are included, not pages
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
