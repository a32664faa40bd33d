"""Every kind of change to a release is found and named."""

import json
import shutil

import helpers as h
import pytest
from searches import tar_bytes

import histlike as hl
from histlike.publishing import package


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    source, folder = h.EXAMPLES / "control_region.json", tmp_path_factory.mktemp("v") / "release"
    heavy = hl.load(source, patches=[h.EXAMPLES / "heavy_signal.patch.json"])
    return hl.publish({"m_1": source, "m_2": heavy}, folder).directory


@pytest.fixture
def release(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "release")


def edit(release, name, change):
    """Change a document, and write the checksums anew, so that only its meaning can tell."""
    document = h.read(release / name)
    change(document)
    (release / name).write_text(json.dumps(document))
    files = package.read_package(release)
    del files["SHA256SUMS"]
    (release / "SHA256SUMS").write_bytes(package.with_checksums(files)["SHA256SUMS"])


def test_a_release_verifies_in_every_wrapping(release, histlike):
    (release / ".DS_Store").write_bytes(b"\0")
    zipped = shutil.make_archive(release.parent / "z", "zip", release.parent, "release")
    for source in release, release / "hepdata/likelihoods.tar.gz", zipped:
        found = histlike("verify", source).json
        assert found["ok"]
        assert len(found["numbers"]) == 24
    assert "24 of 24 results agree" in histlike("verify", release, "--table", "text").stdout


def test_each_changed_or_missing_file_is_named(release):
    for name, content in package.read_package(release).items():
        (release / name).write_bytes(content + b" ")
        assert hl.verify(release).problems == (f"{name} has changed.",)
        (release / name).unlink()
        assert hl.verify(release).problems[0] == f"{name} is missing."
        (release / name).write_bytes(content)


def test_an_added_file_is_named_in_an_archive(release, histlike, tmp_path):
    archive = tmp_path / "a.tar.gz"
    archive.write_bytes(tar_bytes(package.read_package(release) | {"more/notes.txt": b"x"}))
    run = histlike("verify", archive)
    assert run.status == 1
    assert "more/notes.txt was added." in run.stderr


def test_a_changed_yield_is_found_by_its_results(release, histlike):
    def change(patchset):
        patchset["patches"][1]["patch"][0]["value"]["data"][2] *= 1.02

    edit(release, "patchset.json", change)
    run = histlike("verify", release, "--table", "text")
    assert run.status == 1
    assert "limit_obs of 'm_2' is" in run.stderr
    assert "DIFFERS" in run.stdout
    assert "m_1" not in run.stdout + run.stderr


@pytest.mark.parametrize(("shift", "agrees"), [(0.9, True), (1.1, False), (-1.1, False)])
def test_the_tolerance_is_the_limit(release, shift, agrees):
    def change(record):
        entry = record["points"][0]["results"]["CLs_exp+1"]
        entry["value"] += shift * entry["tolerance"]

    edit(release, "results.json", change)
    assert [p[:18] for p in hl.verify(release).problems] == ["CLs_exp+1 of 'm_1'"] * (not agrees)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("BkgOnly.json", lambda d: d["observations"].reverse(), "sha256 digest"),
        ("BkgOnly.json", lambda d: d.pop("channels"), "has no 'channels'"),
        ("patchset.json", lambda d: d["patches"].pop(), "of 'm_2' cannot be computed"),
        ("results.json", lambda d: d["points"].pop(), "differ in the points 'm_2'"),
        ("results.json", lambda d: d.update(version="histlike-record-2"), "upgrade histlike"),
        ("results.json", lambda d: d["points"][0]["results"].update(x=1), "an object belongs"),
        ("results.json", lambda d: d.update(measurement="other"), "cannot be computed"),
    ],
)
def test_documents_that_do_not_belong_together(release, name, change, words):
    edit(release, name, change)
    assert words in " ".join(hl.verify(release).problems)


def test_what_is_no_release_is_explained(release, histlike, tmp_path):
    cut = tmp_path / "cut.tar.gz"
    cut.write_bytes((release / "hepdata/likelihoods.tar.gz").read_bytes()[:-30])
    for arguments, words in [
        ([h.EXAMPLES / "search"], "not a release that `histlike publish` wrote"),
        ([release / "hepdata"], "Give the likelihoods.tar.gz"),
        ([release / "patchset.json"], "not a folder"),
        ([cut], "cut short"),
        ([release, "-o", release / "results.json"], "would change the release"),
    ]:
        run = histlike("verify", *arguments)
        assert run.status == 1
        assert words in run.stderr
