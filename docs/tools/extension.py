"""The Sphinx extension that adds what plain Markdown lacks.

That is the navigation, the generated pages, fresh pictures, and links from names to the reference.
"""

import operator
import os
import re
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

import histlike as hl
from docs.tools import gallery, pages

_PYTHON_NAME = re.compile(r"(?:hl\.|(?=build\.|Workspace\.|Model\.))([\w.]+)(?:\(\))?")
_COMMAND_NAME = re.compile(r"histlike ([a-z][a-z\d-]*)")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", lambda app: gallery.draw(_pictures(app)))
    app.connect("source-read", _complete)
    app.connect("doctree-read", _link_names)
    return {"parallel_read_safe": True}


def _pictures(app: Sphinx) -> Path:
    return Path(app.doctreedir) / "gallery"


def _complete(app: Sphinx, name: str, source: list[str]) -> None:
    page = Path(app.env.doc2path(name))
    text = pages.completed(page)
    if name == "index":
        text += "\n" + pages.contents(text)
    if page == gallery.PAGE:
        text = gallery.illustrated(text)

    def fresh(link: re.Match[str]) -> str:
        drawn = _pictures(app) / Path(link["path"]).name
        return os.path.relpath(drawn, page.parent) if drawn.is_file() else link[0]

    source[0] = pages.LINK.sub(fresh, text)


def _link_names(app: Sphinx, document: nodes.document) -> None:
    """Make `hl.fit`, `build.sample`, `Model.toy` and `histlike fit` links to their entries."""
    for literal in list(document.findall(nodes.literal)):
        if isinstance(literal.parent, addnodes.pending_xref | nodes.reference | nodes.title):
            continue
        if found := _PYTHON_NAME.fullmatch(literal.astext()):
            target = {"refdomain": "py", "reftype": "obj", "reftarget": _entry(found[1])}
        elif found := _COMMAND_NAME.fullmatch(literal.astext()):
            target = {"refdomain": "", "reftype": "myst", "reftarget": f"command-{found[1]}"}
        else:
            continue
        link = addnodes.pending_xref(
            refdoc=app.env.docname, refexplicit=True, refwarn=True, **target
        )
        link.source, link.line = literal.source, literal.line
        literal.replace_self(link)
        link += nodes.inline("", "", literal)


def _entry(name: str) -> str:
    """Return the entry of the reference for a name. That of an attribute is its class's."""
    if not callable(operator.attrgetter(name)(hl)):
        name = name.rpartition(".")[0]
    return f"histlike.{name}"
