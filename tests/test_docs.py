"""The manual: its examples run, its links lead somewhere, and it leaves nothing out."""

import functools
import re
import shutil

import helpers as h
import pytest
import typer

import histlike as hl
from docs.tools import examples, gallery, pages
from histlike.cli.app import app
from histlike.present import registry

DOCS = h.REPOSITORY / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [h.REPOSITORY / "README.md", h.REPOSITORY / "CHANGELOG.md", h.EXAMPLES / "README.md"]
PAGES += MANUAL
COMMANDS = list(typer.main.get_command(app).commands)


def short(page):
    return str(page.relative_to(h.REPOSITORY))


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [each for each in PAGES if each != gallery.PAGE], ids=short)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(h.EXAMPLES, tmp_path / "workspaces")
    if re.search(r"^(\$|>>>).*published/", read(page), re.MULTILINE):
        (tmp_path / "published").symlink_to(h.published("."))
    monkeypatch.chdir(tmp_path)
    examples.run_page(read(page), short(page))


@pytest.mark.parametrize(
    "block",
    [
        "```pycon\n>>> 1 + 1\n3\n```",
        "```python\n>>> 1 + 1\n2\n```",
        "```console\n$ histlike validate absent.json\n```",
        "```console\n$ histlike --version\nhistlike 0.0\n```",
    ],
)
def test_a_wrong_or_unmarked_example_fails(block):
    with pytest.raises(examples.ExampleError):
        examples.run_page(block, "page")


def test_the_gallery_draws_every_kind_of_plot(tmp_path, monkeypatch):
    used, load = set(), registry._load
    monkeypatch.setattr(registry, "_load", lambda path: used.add(path) or load(path))
    gallery.draw(tmp_path)
    assert {f"plots.{plot}" for _, plot in registry.REGISTRY.values() if plot} <= used
    shown = re.findall(r"\(images/(.*)\)", gallery.illustrated(read(gallery.PAGE)))
    assert sorted(shown) == sorted(each.name for each in tmp_path.iterdir())


@functools.cache
def anchors(page):
    """Return the anchors of a page's headings, as GitHub and MyST both make them."""
    prose = examples.BLOCK.sub("", pages.completed(page))
    headings = re.findall(r"^#{1,3} (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=short)
def test_links_lead_somewhere(page):
    for link in pages.LINK.finditer(examples.BLOCK.sub("", read(page))):
        target = (page.parent / link["path"]).resolve() if link["path"] else page
        assert target.exists(), link[0]
        assert not link["anchor"] or link["anchor"] in anchors(target), link[0]


def test_pages_that_the_source_names_exist():
    for folder in ("src", "schemas", "benchmarks", "workspaces"):
        for file in (h.REPOSITORY / folder).rglob("*"):
            if file.suffix in (".py", ".json"):
                for name in re.findall(r"\bdocs/[\w/-]+\.md", read(file)):
                    assert (h.REPOSITORY / name).exists(), f"{short(file)} names {name}"


def test_the_first_page_lists_every_other():
    listed = pages.contents(read(DOCS / "index.md")).splitlines()
    names = {str(each.relative_to(DOCS).with_suffix("")) for each in MANUAL}
    assert names - set(listed) == {"index"}


def test_the_guides_introduce_every_command():
    text = "".join(map(read, MANUAL))
    assert not [name for name in COMMANDS if not re.search(rf"(`|histlike ){name}[` \n]", text)]


def test_the_generated_reference_has_every_public_name():
    text = "".join(generate() for generate in pages.GENERATORS.values())
    described = set(re.findall(r"(?:\{py:(?:function|class)\}|^###) ([\w-]+)", text, re.MULTILINE))
    assert {*hl.__all__, *hl.build.__all__, *COMMANDS} - described == {"build"}
