import csv
import io
import json
import math
import pickle
from statistics import NormalDist

import pyhf
import pytest
from helpers import published, read
from searches import SEARCH, background, patchset, run, signal, tar_bytes, write_folder

import histlike as hl
from histlike.searches.point import PointTest

B = background()
SET = patchset(B, {(m, 0): signal(m / 10) for m in (100, 200, 300, 400)})


def test_closed_form():
    point = hl.grid(B, SET)[200, 0]
    q = 2 * (20 - 50 * math.log(1 + 20 / 50))
    assert point.cls.observed == pytest.approx(2 * NormalDist().cdf(-math.sqrt(q)), rel=1e-6)


def test_against_pyhf_and_single_points():
    result = hl.grid(SEARCH, limits=True, workers=2)
    assert result.to_json() == hl.grid(SEARCH, limits=True, workers=1).to_json()
    patches = pyhf.PatchSet(read(SEARCH / "patchset.json"))
    for name in ("signal_300_200", "signal_700_0"):
        theirs = patches.apply(pyhf.Workspace(read(SEARCH / "BkgOnly.json")), name)
        model = theirs.model()
        observed, expected = pyhf.infer.hypotest(1, theirs.data(model), model, return_expected=True)
        ours = result[name].cls
        assert [ours.observed, ours.expected[2]] == pytest.approx(
            [float(observed), float(expected)], rel=2e-3
        )
        alone = hl.limit(hl.load(theirs).model())
        assert result[name].limit.observed == pytest.approx(alone.observed, rel=1e-5)


def test_the_best_expected_region_wins_whatever_is_observed(tmp_path):
    files = {"lucky/BkgOnly.json": background(50, 30), "sharp/BkgOnly.json": background(10, 20)}
    files |= {f"{region}/patch.s_1.json": signal(10) for region in ("lucky", "sharp")}
    files |= {"lucky/patch.s_2.json": signal(10)}
    files |= {"sharp/patch.s_2.json": [{"op": "test", "path": "/version", "value": "1.0.0"}]}
    both, one = hl.grid(write_folder(tmp_path, files), limits=True)
    assert (both.region, one.region) == ("sharp", "lucky")
    assert both.by_region["lucky"].observed < both.cls.observed
    assert both.limit.observed > 1
    assert "The patch for sharp adds no signal" in one.warnings[-1]


def test_failures_are_named_and_the_rest_go_on(tmp_path):
    files = {"BkgOnly.json": B, "patch.s_1.json": signal(5), "patch.s_2.json": b"[{"}
    files |= {"patch.s_3.json": signal(0), "patch.s_4.json": signal(9)}
    status, out, err = run("grid", write_folder(tmp_path, files), "--limits")
    document = json.loads(out)
    assert (status, document["failed"]) == (1, ["s_2"])
    assert "1 of 4 points failed: 's_2'" in err
    assert [p["limit_obs"] is None for p in document["points"]] == [False, True, True, False]
    assert document["points"][2]["CLs_obs"] == 1  # Its limit is infinite.


def test_warnings_are_grouped():
    few = background(1, 1)
    result = hl.grid(few, patchset(few, {(m, 0): signal(m) for m in range(1, 9)}))
    assert len(result.warnings) == 1
    assert "too few" in result.warnings[0]
    assert {tuple(point["warning_indices"]) for point in result.to_json()["points"]} == {(0,)}


def test_one_cause_of_failure_is_told_once():
    result = hl.grid(B, SET, measurement="other")
    assert (len(result.failed), len(result.warnings)) == (4, 1)


def test_csv_has_a_row_for_each_point():
    rows = list(csv.DictReader(io.StringIO(run("grid", SEARCH, "--table", "csv").out)))
    result = hl.grid(SEARCH)
    assert [row["name"] for row in rows] == [point.name for point in result]
    observed = [point.cls.observed for point in result]
    assert [float(row["CLs obs"]) for row in rows] == pytest.approx(observed, rel=1e-3)


@pytest.mark.parametrize("form", ["files", "folder", "archive"])
def test_the_side_file_blinds_a_grid(tmp_path, form):
    side = {"version": "histlike-meta-1", "channels": {"SR": {"blind": True}}}
    files = {"b.json": B, "p.json": SET, "b.meta.json": side}
    folder = write_folder(tmp_path / "in", files)
    (tmp_path / "in.tgz").write_bytes(tar_bytes(files))
    sources = {"files": [folder / "b.json", folder / "p.json"], "folder": [folder]}
    result = hl.grid(*sources.get(form, [tmp_path / "in.tgz"]))
    assert [point.cls.observed for point in result] == [None] * 4


def test_a_file_in_the_folder_is_not_overwritten(tmp_path):
    write_folder(tmp_path, {"b.json": B, "p.json": SET})
    status, _, err = run("grid", tmp_path, "-o", tmp_path / "b.json")
    assert (status, read(tmp_path / "b.json")) == (1, B)
    assert "is an input" in err


@pytest.fixture
def tested(monkeypatch):
    """The names of the points that are fitted. The test goes through pickle on the way."""
    names, call = [], PointTest.__call__

    def spy(self, point):
        names.append(point.name)
        return call(*pickle.loads(pickle.dumps((self, point))))

    monkeypatch.setattr(PointTest, "__call__", spy)
    return names


@pytest.mark.parametrize("whole_lines", [1, 3, 5])
@pytest.mark.parametrize("torn", [0, 40])
def test_resume_after_a_kill(tmp_path, tested, whole_lines, torn):
    file = tmp_path / "state"
    expected = hl.grid(B, SET, limits=True, resume=file).to_json()
    content = file.read_bytes()
    kept = sum(map(len, content.splitlines(keepends=True)[:whole_lines]))
    file.write_bytes(content[: kept + torn])
    for remaining in (5 - whole_lines, 0):
        tested.clear()
        assert hl.grid(B, SET, limits=True, resume=file).to_json() == expected
        assert len(tested) == remaining


def test_points_are_saved_as_they_finish(tmp_path, monkeypatch):
    call, file, saved = PointTest.__call__, tmp_path / "state", []

    def spy(self, point):
        saved.append(len(file.read_bytes().splitlines()) - 1)
        return call(self, point)

    monkeypatch.setattr(PointTest, "__call__", spy)
    hl.grid(B, SET, resume=file, workers=1)
    assert saved == [0, 1, 2, 3]


def test_resume_refuses_what_is_not_its_own(tmp_path):
    file = tmp_path / "state"
    hl.grid(B, SET, resume=file)
    before = file.read_bytes()
    other = patchset(B, {(m, 0): signal(m / 11) for m in (100, 200, 300, 400)})
    for patches, options, message in [
        (other, {}, "other inputs"),
        (SET, {"limits": True}, "limits was False, not True"),
        (SET, {"asimov": True}, "asimov was False"),
    ]:
        with pytest.raises(hl.HistlikeError, match=message):
            hl.grid(B, patches, resume=file, **options)
    assert file.read_bytes() == before
    file.write_text("my notes")
    with pytest.raises(hl.HistlikeError, match="not a resume file"):
        hl.grid(B, SET, resume=file)
    assert file.read_text() == "my notes"


def test_1lbb_excludes_what_the_paper_does():
    result = hl.grid(published("1Lbb/1Lbb-likelihoods.tar.gz"))
    assert (len(result), result.failed) == (125, ())
    assert hl.exclusion(result).reach()[0] == pytest.approx(740, abs=5)  # arXiv:1909.09226


def test_sbottom_excludes_what_the_paper_does():
    release = hl.load_release(published("sbottom/sbottom-likelihoods.tar.gz"))
    assert sum(len(point.patches) for point in release) == 650
    result = hl.grid(release)
    assert result.failed == ()
    reach, _ = hl.exclusion(result.where("m3=60")).reach()
    assert reach == pytest.approx(1500, abs=50)  # arXiv:1908.03122 has 1.5 TeV
    with pytest.raises(hl.HistlikeError, match="no one plane"):
        hl.exclusion(result)
