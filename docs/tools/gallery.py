"""Draw the gallery by running its page's examples.

`python -m docs.tools.gallery` renews the copies in docs/images, which a repository browser shows.
"""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from docs.tools.examples import BLOCK, run_page

DOCS = Path(__file__).resolve().parents[1]
PAGE = DOCS / "gallery.md"
_PICTURE = re.compile(r"[\w-]+\.png")


def draw(folder: Path) -> None:
    """Run the page beside a copy of the example workspaces, and put its pictures in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(DOCS.parent / "workspaces", "workspaces")
        run_page(PAGE.read_text(encoding="utf-8"), PAGE.name)
        for picture in Path().glob("*.png"):
            shutil.move(picture, folder / picture.name)


def illustrated(text: str) -> str:
    """Return the page with each block of code followed by the pictures that it saves."""

    def with_pictures(block: re.Match[str]) -> str:
        names = _PICTURE.findall(block["code"])
        return "\n\n".join([block[0], *(f"![{name}](images/{name})" for name in names)])

    return BLOCK.sub(with_pictures, text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as fresh:
        draw(Path(fresh))
        for each in Path(fresh).iterdir():
            if (DOCS / "images" / each.name).exists():
                shutil.copyfile(each, DOCS / "images" / each.name)
