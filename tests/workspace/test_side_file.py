import gzip
import json
import pickle
import subprocess
import sys

import helpers as h
import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from searches import write_folder

import histlike as hl
from histlike.workspace.validate.schema import schema_path

EXAMPLE = h.EXAMPLES / "shape_analysis.json"
BLIND = {"channels": {"SR": {"blind": True}}}


def two_regions(name="SR"):
    return h.workspace(
        h.channel("CR", [9], h.sample("top", [10], h.normsys("JES", 1.1, 0.9))),
        h.channel(name, [5, 3], h.sample("top", [4, 2], h.staterror("stat", [1, 1]))),
    )


def test_the_example_is_found_and_written_back_as_it_was():
    presentation = hl.load(EXAMPLE).model().presentation
    written = h.read(h.EXAMPLES / "shape_analysis.meta.json")
    assert jsonschema_rs.is_valid(h.read(schema_path("side-file")), written)
    assert presentation.to_json() == written
    assert list(presentation.channels) == ["CR_top", "CR_W", "CR_Z", "SR"]
    assert presentation.channel("CR_Z").edges == (100, 200, 300, 400, 500)
    assert presentation.sample("ttbar").label == "Top pairs"
    assert presentation.parameter("staterror_SR[3]") == "MC statistics, SR [3]"
    assert presentation.parameter("JER_1") == "JER_1"


@pytest.mark.parametrize("name", ["a.b.json", "a.b.json.gz", "a.b.gz", "a.b.JSON"])
def test_it_is_found_beside_the_workspace_and_through_a_link(tmp_path, name):
    text = json.dumps(two_regions()).encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    (tmp_path / "a.b.meta.json").write_text(json.dumps(BLIND), encoding="utf-8-sig")
    (tmp_path / "link.json").symlink_to(name)
    for path in (name, "link.json"):
        for side_file in (None, {}, {"title": "Another"}, {"channels": {"SR": {"blind": False}}}):
            assert hl.load(tmp_path / path, side_file=side_file).blinded == {"SR": (0, 1)}


def test_validate_warns_of_blinding_that_a_copy_would_lose(tmp_path):
    write_folder(tmp_path, {"a.json": two_regions(), "a.meta.json": BLIND})
    assert "The side file blinds 'SR'" in hl.validate(tmp_path / "a.json").warnings[-1]


def test_the_side_file_of_a_link_does_not_hide_the_marks_beside_its_target(tmp_path):
    files = {"a.json": two_regions(), "a.meta.json": BLIND, "sub/link.meta.json": {"title": "T"}}
    link = write_folder(tmp_path, files) / "sub/link.json"
    link.symlink_to(tmp_path / "a.json")
    write_folder(
        tmp_path,
        {"sub/patch.s_1.json": [{"op": "test", "path": "/channels/0/name", "value": "CR"}]},
    )
    for workspace in hl.load(link), hl.load_release(link.parent).workspace("s_1"):
        assert (workspace.presentation.title, list(workspace.blinded)) == ("T", ["SR"])


def test_a_side_file_under_a_shorter_name_is_a_near_miss(tmp_path):
    write_folder(tmp_path, {"a.v2.json": two_regions(), "a.meta.json": BLIND})
    with pytest.raises(hl.WorkspaceError, match=r"be called a\.v2\.meta\.json"):
        hl.load(tmp_path / "a.v2.json")


def test_a_broken_link_does_not_unblind(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(two_regions()))
    (tmp_path / "a.meta.json").symlink_to("gone.json")
    with pytest.raises(hl.WorkspaceError, match=r"no file .*a\.meta\.json"):
        hl.load(tmp_path / "a.json")


def test_it_survives_patches_and_pickling():
    workspace = hl.load(EXAMPLE)
    patched = workspace.patched([{"op": "replace", "path": "/observations/0/data/0", "value": 1}])
    for copy in (patched, pickle.loads(pickle.dumps(patched)), hl.load(workspace)):
        assert copy.presentation.to_json() == workspace.presentation.to_json()


def test_a_patch_may_remove_or_rename_a_blinded_channel():
    workspace, lists = hl.load(two_regions(), side_file=BLIND), ("channels", "observations")
    removal = [{"op": "remove", "path": f"/{key}/1"} for key in lists]
    assert workspace.patched(removal).presentation.channels == {}
    renaming = [{"op": "replace", "path": f"/{key}/1/name", "value": "new"} for key in lists]
    assert workspace.patched(renaming).blinded == {"new": (0, 1)}


def test_its_marks_move_into_the_workspace():
    side = {"channels": {"SR": {"blind": True, "label": "S"}, "CR": {"role": "validation"}}}
    workspace = hl.load(two_regions(), side_file=side)
    assert workspace.to_json()["version"] == "histlike-1"
    assert workspace.to_json()["observations"] == [
        {"name": "CR", "data": [9], "validation": True},
        {"name": "SR", "data": [5, 3], "blind": True},
    ]
    assert workspace.presentation.to_json()["channels"]["SR"] == {"label": "S"}


def test_it_marks_a_channel_that_only_a_patch_brings():
    full = two_regions()
    background = full | {key: full[key][:1] for key in ("channels", "observations")}
    patch = [
        {"op": "add", "path": f"/{key}/-", "value": full[key][1]}
        for key in ("channels", "observations")
    ]
    assert hl.load(background, patches=[patch], side_file=BLIND).blinded == {"SR": (0, 1)}


def test_a_misspelt_mark_is_reported_though_another_file_is_named(tmp_path):
    files = {"a.json": two_regions(), "a.meta.json": {"channels": {"sr": {"blind": True}}}}
    with pytest.raises(hl.WorkspaceError, match="Did you mean 'SR'"):
        hl.load(write_folder(tmp_path, files) / "a.json", side_file={})
    write_folder(tmp_path, {"a.meta.json": {"channels": {"gone": {"label": "Gone"}}}})
    assert not hl.load(tmp_path / "a.json", side_file={}).blinded


NEAR_MISSES = """
    search.json.meta.json search.json.meta search.meta search_meta.json search-meta.json
    searchmeta.json search.META.json Search.meta.json search.meta.JSON search.meta.json.gz
    search.meta.jsn search.mtea.json search.metadata.json search.meta.json.txt serach.meta.json
    meta.json
"""


@pytest.mark.parametrize("name", NEAR_MISSES.split())
def test_marks_in_a_file_with_nearly_the_right_name_are_not_passed_over(tmp_path, name):
    path = write_folder(tmp_path, {"search.json": two_regions(), name: BLIND}) / "search.json"
    if (tmp_path / "search.meta.json").exists():
        pytest.skip("This file system ignores case, so the name is the right one.")
    with pytest.raises(hl.WorkspaceError, match=r"blinds 'SR', .* be called search\.meta\.json"):
        hl.load(path)
    assert hl.load(path, side_file=tmp_path / name).blinded
    write_folder(tmp_path, {name: {"channels": {"CR": {"role": "validation"}}}})
    with pytest.raises(hl.WorkspaceError, match="gives 'CR' the role 'validation'"):
        hl.load(path)
    write_folder(tmp_path, {name: b"channels:\n  SR:\n    blind: true\n"})
    with pytest.raises(hl.WorkspaceError, match="may blind channels"):
        hl.load(path)
    write_folder(tmp_path, {name: {"title": "It has no marks"}})
    assert not hl.load(path).blinded


def test_the_side_file_of_another_workspace_and_a_backup_are_no_near_miss(tmp_path):
    files = {"search.json": two_regions(), "search2.json": two_regions(), "search.meta.json": {}}
    files |= {"search2.meta.json": BLIND, "search.meta.json~": BLIND, "other.meta.json": BLIND}
    assert not hl.load(write_folder(tmp_path, files) / "search.json").blinded


def test_saving_does_not_unblind_a_workspace_that_shares_the_side_file(tmp_path):
    write_folder(tmp_path, {"a.json": two_regions(), "a.meta.json": BLIND})
    with pytest.raises(hl.HistlikeError, match=r"holds the blinding .* of .*a\.json\."):
        hl.load(tmp_path / "a.json").save(tmp_path / "a.json.gz", overwrite=True)
    hl.load(tmp_path / "a.json").save(tmp_path / "a.json", overwrite=True)
    assert h.read(tmp_path / "a.json")["observations"][1]["blind"] is True


@pytest.mark.parametrize(
    ("side_file", "message"),
    [
        ({"channels": {"sr": {"blind": True}}}, "/channels/sr: .* lacks. Did you mean 'SR'"),
        ({"channels": {"SR": {"blinded": True}}}, "unknown key 'blinded'.* Did you mean 'blind'"),
        ({"channels": {"SR": {"blind": "true"}}}, "/channels/SR/blind: .* true or false belongs"),
        ({"chanels": {}}, "Did you mean 'channels'"),
        ({"channels": [{"name": "SR"}]}, "/channels: .* where an object belongs"),
        ({"channels": {"SR": {"edges": [0, 1]}}}, "2 edges, but channel 'SR' has 2 bins. Give 3"),
        ({"channels": {"SR": {"edges": [0, 2, 2]}}}, "edge 2 after 2"),
        ({"channels": {"SR": {"edges": [0, 1, float("inf")]}}}, "/edges/2: .* finite number"),
        ({"channels": {"SR": {"role": "Signal"}}}, "Did you mean 'signal'"),
        ({"samples": {"top": {"color": "gren"}}}, "colour 'gren'. Did you mean 'green'"),
        ({"samples": {"top": {"color": "#12345"}}}, "unknown colour"),
        ({"samples": {"007": {"label": 7}}}, "/samples/007/label: .* a string belongs"),
        ({"samples": {"7": {"label": 7}}}, "/samples/7/label: .* a string belongs"),
        ({"title": {"math": "$x$"}}, "has no 'text' in title"),
        ({"groups": {"Jets": "JES*"}}, "/groups/Jets: .* a list belongs"),
        ({"version": "2"}, "histlike-meta-1"),
        (two_regions(), "found a workspace"),
        ({"title": 1, "channels": {"x": {}}}, "Found 2 faults"),
    ],
)
def test_faults_name_the_place_and_the_remedy(side_file, message):
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load(two_regions(), side_file=side_file)


def test_absent_samples_are_fine_unless_they_look_misspelt():
    absent = {"samples": {"signal": {"color": "Red"}}, "parameters": {"mu": "μ", "stat[1]": "γ"}}
    assert hl.load(two_regions(), side_file=absent).warnings == ()
    (warning,) = hl.load(two_regions(), side_file={"samples": {"Top": {}}}).warnings
    assert warning.endswith("Did you mean 'top'?")


KEYS = st.sampled_from(
    ["channels", "samples", "parameters", "groups", "title", "SR", "0", "", "a/b", "label"]
) | st.sampled_from(["edges", "blind", "role", "axis", "color", "text", "math"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(KEYS, KEYS, st.dictionaries(KEYS, ANYTHING, max_size=2))
def test_any_document_is_refused_or_round_trips(section, name, entry):
    try:
        first = hl.load(two_regions(), side_file={section: {name: entry}}).presentation
    except hl.WorkspaceError:
        return
    assert hl.load(two_regions(), side_file=first.to_json()).presentation == first


def test_a_command_takes_a_side_file_and_never_writes_over_one(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(two_regions()))
    (tmp_path / "a.meta.json").write_text("{}")
    (tmp_path / "other.json").write_text('{"channels": {"SRR": {}}}')

    def run(*arguments):
        command = [sys.executable, "-m", "histlike", "validate", "a.json", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    assert "Did you mean 'SR'?" in run("--side-file", "other.json")
    assert "is an input" in run("-o", "a.meta.json")
    assert (tmp_path / "a.meta.json").read_text() == "{}"


def test_a_link_named_with_a_tilde_stays_blind(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    hl.load(two_regions(), side_file=BLIND).save("~/real.json")
    (tmp_path / "link.json").symlink_to("real.json")
    assert hl.load("~/link.json").blinded == {"SR": (0, 1)}
