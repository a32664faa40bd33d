"""The examples in the manual: `>>>` lines are doctests, and `$ histlike` lines must succeed."""

import doctest
import re
import shlex
import shutil

import helpers as h
import pytest

import histlike as hl

PAGES = [h.REPOSITORY / "README.md", *sorted((h.REPOSITORY / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, histlike, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    shutil.copytree(h.EXAMPLES, tmp_path / "workspaces")
    if re.search(r"^(\$|>>>).*published/", text, re.MULTILINE):
        (tmp_path / "published").symlink_to(h.published("."))
    monkeypatch.chdir(tmp_path)

    # A blank line in place of each fence ends the expected output before it.
    examples = re.sub(r"^```.*$", "", text, flags=re.MULTILINE)
    test = doctest.DocTestParser().get_doctest(examples, {"hl": hl}, page.name, str(page), 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0

    for line in re.findall(r"^\$ histlike (.*)$", text.replace("\\\n", " "), re.MULTILINE):
        run = histlike(*shlex.split(line, comments=True))
        assert run.status == 0, f"histlike {line}\n{run.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
