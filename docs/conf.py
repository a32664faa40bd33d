"""The settings of Sphinx. `make docs` builds the site, with no network, into build/site."""

import sys
from pathlib import Path

import histlike

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

project = "histlike"
release = histlike.__version__
extensions = ["myst_parser", "docs.tools.extension"]

myst_heading_anchors = 3
myst_enable_extensions = ["attrs_block", "deflist"]
smartquotes = False  # They would turn the two hyphens of an option into a dash.
add_module_names = False
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 1000

html_theme = "furo"
html_title = f"histlike {release}"
html_static_path = ["tools/site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False
html_show_search_summary = False  # A browser cannot fetch those from files on a disk.
