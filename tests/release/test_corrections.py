"""What histlike 0.1.0 wrote still holds, or the corrected default that moved it is named.

Version 0.1.0 published the releases in `from_0.1.0`.
"""

import json
import shutil
from pathlib import Path

import helpers as h
import pytest
from searches import background, patchset, signal

import histlike as hl
from histlike.publishing import package
from histlike.searches import resume
from histlike.searches.corrections import clipping_corrections

RELEASES = Path(__file__).parent / "from_0.1.0"


@pytest.mark.parametrize("name", ["blind", "mass"])
def test_a_release_that_no_correction_moves_verifies_and_can_be_given_a_number(name, tmp_path):
    assert hl.verify(RELEASES / name, workers=1).problems == ()
    hl.publish(RELEASES / name, tmp_path / "new", inspire=1234567)
    for file in "BkgOnly.json", "BkgOnly.meta.json", "results.json":
        assert (tmp_path / "new" / file).read_bytes() == (RELEASES / name / file).read_bytes()
    assert hl.verify(tmp_path / "new", workers=1)


def test_a_fitted_validation_region_is_shown_to_be_the_cause(histlike):
    run = histlike("verify", RELEASES / "validation", "--workers", 1)
    numbers = {each["quantity"]: each for each in json.loads(run.stdout)["numbers"]}
    limit = numbers["limit_obs"]
    assert (limit["recorded"], limit["found"]) == pytest.approx((1.198, 1.528), abs=1e-3)
    (cause,) = {each["cause"] for each in numbers.values() if not each["agrees"]}
    assert "validation regions ('VR') are no longer fitted" in cause
    assert "the recorded value comes back" in cause
    assert (run.status, cause in run.stderr) == (1, True)


def changed(name, tmp_path, change, *, checksums):
    release = shutil.copytree(RELEASES / name, tmp_path / name)
    record = h.read(release / "results.json")
    change(record)
    (release / "results.json").write_text(json.dumps(record))
    if checksums:
        files = package.read_package(release)
        del files["SHA256SUMS"]
        (release / "SHA256SUMS").write_bytes(package.with_checksums(files)["SHA256SUMS"])
    return hl.verify(release, workers=1)


def test_no_default_is_blamed_for_an_edit_or_a_later_record_or_where_none_applies(tmp_path):
    def move(record):
        record["points"][0]["results"]["twice_nll"]["value"] += 1

    results = [
        changed("validation", tmp_path / "a", move, checksums=False),
        changed("validation", tmp_path / "b", lambda r: r.update(histlike="0.2"), checksums=True),
        changed("mass", tmp_path / "c", move, checksums=True),
    ]
    for result in results:
        assert {number.cause for number in result.numbers if not number.agrees} == {None}


def test_an_empty_bin_is_named_as_a_cause():
    result = hl.verify(RELEASES / "empty_bin", workers=1)
    moved = {number.quantity: number for number in result.numbers if not number.agrees}
    found = moved["CLs_obs"]
    assert (found.recorded, found.found) == pytest.approx((0.052, 0.118), abs=1e-3)
    for number in moved.values():
        assert "a bin with no events ('SR[3]') is now clipped at 0" in number.cause
        assert "validation" not in number.cause


@pytest.mark.parametrize(
    ("count", "samples", "named"),
    [
        (0, [h.sample("b", [1], h.normsys("x", 2, 0.1))], []),
        (0, [h.sample("b", [1], h.histosys("x", [1.1], [0.9]))], []),  # 0.5 at the bound of −5
        (3, [h.sample("b", [1], h.histosys("x", [1.5], [0.5]))], ["negative sample"]),
        (0, [h.sample("b", [1], h.histosys("x", [1.5], [0.5]))], ["no events", "negative sample"]),
        (0, [h.sample("b", [1]), h.sample("fakes", [-0.5], h.normfactor("k"))], ["no events"]),
    ],
)
def test_only_corrections_within_a_models_reach_are_named(count, samples, named):
    workspace = hl.load(h.workspace(h.channel("SR", [count], *samples), poi=""))
    found = clipping_corrections(workspace, None)
    assert len(found) == len(named)
    assert all(words in each for words, each in zip(named, found, strict=True))


def test_a_resume_file_keeps_only_the_points_that_no_correction_can_move(tmp_path, monkeypatch):
    steep = signal(3)
    steep[0]["value"]["modifiers"].append(h.histosys("x", [5], [1]))
    release = hl.load_release(
        background(), patchset(background(), {(1,): signal(3), (2,): steep}, "m")
    )
    file = tmp_path / "progress.jsonl"

    def points_written(version):
        monkeypatch.setattr(resume, "__version__", version)
        hl.grid(release, resume=file, workers=1)
        return [json.loads(line)["name"] for line in file.read_text().splitlines()[1:]]

    assert points_written("0.1.0") == ["s_1", "s_2"]
    assert points_written("0.2.0") == points_written("0.2.0") == ["s_1", "s_2", "s_2"]
    file.unlink()
    assert points_written("0.2.0") == ["s_1", "s_2"]
    assert points_written("0.3.0") == ["s_1", "s_2"] * 2


def test_a_resume_file_is_refused_once_the_marks_change(tmp_path):
    patches, file = patchset(background(), {(1, 2): signal(3)}), tmp_path / "progress.jsonl"
    hl.grid(background(), patches, resume=file, workers=1)
    with pytest.raises(hl.HistlikeError, match="belongs to other inputs"):
        hl.grid(hl.load(background()).blind("SR"), patches, resume=file, workers=1)


def test_a_resume_file_of_the_first_release_is_continued(tmp_path):
    stored = h.shared("stored/0.1.0")
    lines = (stored / "progress.jsonl").read_text().splitlines(keepends=True)
    (file := tmp_path / "progress.jsonl").write_text("".join(lines[:-1]))
    release = hl.load_release(stored / "search").where("m2=0")
    found = hl.grid(release, limits=True, resume=file, workers=1)
    assert len(file.read_text().splitlines()) == len(found) + 1
    for old in map(json.loads, lines[1:]):
        wanted = old["limit"]["observed"]
        assert found[old["name"]].limit.observed == pytest.approx(wanted, rel=1e-4)
