"""A workspace knows every file that it was read from, and no output replaces one."""

import json
import pickle

import helpers as h
import pytest

import histlike as hl

DOCUMENT = h.workspace(
    h.channel("SR", [12], h.sample("s", [3], h.normfactor()), h.sample("b", [9]))
)
INNER = ["config/top_SR.xml", "data/top.root"]


@pytest.fixture
def xml(tmp_path):
    hl.convert_file(DOCUMENT, tmp_path / "top.xml")
    return tmp_path / "top.xml"


def test_the_files_follow_a_workspace_through_patches_edits_and_pickling(xml, monkeypatch):
    monkeypatch.chdir(folder := xml.parent)
    (folder / "patch.json").write_text("[]")
    (folder / "top.xml.meta.json").write_text('{"title": "A search"}')
    workspace = hl.load("top.xml").patched("patch.json").sort()
    names = "top.xml", "top.xml.meta.json", "patch.json", *INNER
    assert set(pickle.loads(pickle.dumps(workspace)).files) == {folder / name for name in names}
    assert hl.load(DOCUMENT).files == ()


@pytest.mark.parametrize("name", INNER)
@pytest.mark.parametrize("command", ["cls", "inspect", "sort", "xml2json"])
def test_no_command_writes_over_a_file_that_the_xml_names(xml, histlike, command, name):
    before = (target := xml.parent / name).read_bytes()
    status, _, error = histlike(command, xml, "-o", target)
    assert (status, target.read_bytes()) == (1, before)
    assert "is an input" in error


@pytest.mark.parametrize(("write", "name"), [(hl.convert_file, "a.json"), (hl.report, "a.html")])
def test_no_function_writes_over_a_file_of_a_loaded_workspace(xml, write, name):
    (link := xml.with_name(name)).symlink_to(xml.parent / INNER[0])
    with pytest.raises(hl.HistlikeError, match="is an input"):
        write(hl.load_xml(xml), link)


def test_every_reader_of_xml_takes_the_blinding_from_its_side_file(xml, histlike):
    xml.with_name("top.xml.meta.json").write_text('{"channels": {"SR": {"blind": true}}}')
    _, output, _ = histlike("xml2json", xml)
    for workspace in hl.load(xml), hl.load_xml(xml), hl.load(json.loads(output)):
        assert workspace.blinded == {"SR": (0,)}


def test_in_a_folder_that_is_read_only_a_result_can_be_replaced(tmp_path, histlike):
    hl.publish(DOCUMENT, release := tmp_path / "release", workers=1)
    for name in "BkgOnly.json", "patchset.json":
        status, _, error = histlike("grid", release, "-o", release / name)
        assert (status, "is an input" in error) == (1, True)
    for _ in range(2):
        assert histlike("grid", release, "--workers", 1, "-o", release / "grid.json")[0] == 0
