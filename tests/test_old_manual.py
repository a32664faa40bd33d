"""Every example in the manual of 0.1.0 still runs, and prints what it did."""

import doctest
import io
import re
import shlex
import subprocess
import tarfile

import helpers as h
import pytest

import histlike as hl

RELEASE = "068133a"
# What an example printed: what it prints now, and the words of its upgrade step in CHANGELOG.md.
CHANGED = {
    "[663, 211]": ("[660, 214]", "contours move a little"),
    "[736]": ("[741]", "contours move a little"),
    "[1504, 1344]": ("[1505, 1358]", "contours move a little"),
    "{'version': 'histlike-meta-1', 'channels': {'SR': {'blind': True}}}": (
        "{'version': 'histlike-meta-1'}",
        "`presentation.to_json()` no longer has `blind`",
    ),
    "0.003": ("0.001", "A seed gives other numbers than in 0.1.0"),
}


def released_files():
    """Return the manual and the workspaces of the release, or nothing without git's history."""
    command = ["git", "-C", h.REPOSITORY, "archive", RELEASE, "README.md", "docs", "workspaces"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}


FILES = released_files()
PAGES = {
    name: content.decode()
    for name, content in FILES.items()
    if name.endswith(".md") and not name.startswith("workspaces/")
}
pytestmark = pytest.mark.skipif(not FILES, reason=f"git has no commit {RELEASE} here")


def python_examples(page):
    # A blank line in place of each fence ends the expected output before it.
    text = re.sub(r"^```.*$", "", PAGES[page], flags=re.MULTILINE)
    return doctest.DocTestParser().get_doctest(text, {"hl": hl}, page, page, 0)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_still_run(page, histlike, tmp_path, monkeypatch):
    for name, content in FILES.items():
        if name.startswith("workspaces/"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
    if re.search(r"^(\$|>>>).*published/", PAGES[page], re.MULTILINE):
        (tmp_path / "published").symlink_to(h.published("."))
    monkeypatch.chdir(tmp_path)

    test = python_examples(page)
    for example in test.examples:
        if example.want.strip() in CHANGED:
            example.want = CHANGED[example.want.strip()][0] + "\n"
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0

    for line in re.findall(r"^\$ histlike (.*)$", PAGES[page].replace("\\\n", " "), re.MULTILINE):
        run = histlike(*shlex.split(line, comments=True))
        assert run.status == 0, f"histlike {line}\n{run.stderr}"


def test_each_change_is_of_one_example_and_has_an_upgrade_step():
    printed = [each.want.strip() for page in PAGES for each in python_examples(page).examples]
    entries = re.split(
        r"^- ", (h.REPOSITORY / "CHANGELOG.md").read_text("utf-8"), flags=re.MULTILINE
    )
    for before, (_, words) in CHANGED.items():
        assert printed.count(before) == 1
        assert [each for each in entries if words in " ".join(each.split()) and "Upgrade" in each]
