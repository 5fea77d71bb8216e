"""Settings for Sphinx, which builds the manual."""

project = html_title = "flowjit"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_show_copyright = html_copy_source = False
myst_heading_anchors = 3
default_role = "code"  # Docstrings mark code as Markdown does.
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"
add_module_names = False
autodoc_default_options = {"members": True, "undoc-members": True}
