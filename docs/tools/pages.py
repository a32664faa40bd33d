"""Complete the pages that are partly generated. A comment in each says what goes there."""

import os
import re
from pathlib import Path

from docs.tools import api, commands

GENERATORS = {
    "commands": commands.reference,
    "functions": api.functions,
    "classes": api.classes,
    "builder": api.builder,
    "results": api.results,
}
LINK = re.compile(r"(?<=\]\()(?!https?:)(?P<path>[^)#\s]*)(?:#(?P<anchor>[^)\s]+))?(?=\))")


def completed(page: Path) -> str:
    """Return the Markdown of a page as the site shows it."""
    text = page.read_text(encoding="utf-8")
    if included := re.search(r"<!-- replaced by: (.*) -->", text):
        return _as_seen_from(page.parent, page.parent / included[1])
    # The line below the comment is for readers of the repository, and goes too.
    return re.sub(r"<!-- generated: (\w+) -->\n.*", lambda found: GENERATORS[found[1]](), text)


def contents(index: str) -> str:
    """Return the site's navigation: a part for each section of the index that lists pages."""
    trees = []
    for section in index.split("\n## ")[1:]:
        if pages := re.findall(r"^- \[[^]]*\]\(([^)#]+)\.md\)", section, re.MULTILINE):
            options = [":hidden:", f":caption: {section.splitlines()[0]}"]
            trees.append("\n".join(["```{toctree}", *options, "", *pages, "```"]))
    return "\n\n".join(trees)


def _as_seen_from(folder: Path, page: Path) -> str:
    def moved(link: re.Match[str]) -> str:
        path = link["path"] and os.path.relpath(page.parent / link["path"], folder)
        return path + link[0].removeprefix(link["path"])

    return LINK.sub(moved, page.read_text(encoding="utf-8"))
