"""Points of a grid that have no signal."""

import json
import math

import helpers as h
import pytest
from searches import background, patchset, signal

import histlike as hl

B = background()
NOTHING = {
    "empty patch": [],
    "zeros": signal(0),
    "zeros without the POI": [signal(0)[0] | {"value": h.sample("signal", [0])}],
}


@pytest.fixture(params=NOTHING)
def nothing(request):
    return NOTHING[request.param]


def plane(nothing):
    masses = [(x, y) for x in (100, 200, 300) for y in (0, 50)]
    return patchset(B, {(x, y): nothing if x == 200 else signal(40) for x, y in masses})


def test_they_are_not_excluded_and_shape_the_contour(nothing):
    grid = hl.grid(B, plane(nothing), limits=True)
    point = grid[200, 0]
    assert grid.failed == ()
    assert (point.cls.observed, *point.cls.expected) == (1,) * 6
    assert (point.limit.observed, *point.limit.expected) == (math.inf,) * 6
    json.dumps(grid.to_json(), allow_nan=False)
    contours = hl.exclusion(grid)
    first, second = sorted(line[:, 0].mean() for line in contours.lines["observed"])
    assert 100 < first < 200 < second < 300
    assert not any("every point" in warning for warning in contours.warnings)
    hl.plot(contours, limit_map=True)


def test_the_limit_curve_has_a_gap(nothing):
    grid = hl.grid(B, plane(nothing), limits=True).where("m2=0")
    curve = hl.limit_curve(grid, cross_sections={100: 2.0, 300: 1.0})
    assert curve.observed[1] == math.inf
    first, second = curve.crossings["observed"]
    assert 100 <= first < 200 < second <= 300
    assert curve.to_json()["limit_obs"][1] is None
    hl.plot(curve)


def test_they_resume(nothing, tmp_path):
    runs = [hl.grid(B, plane(nothing), limits=True, resume=tmp_path / "done") for _ in range(2)]
    assert runs[0].to_json() == runs[1].to_json()
    assert len((tmp_path / "done").read_text().splitlines()) == 7


def test_they_stay_blind(nothing):
    point = hl.grid(B, plane(nothing), limits=True, asimov=True)[200, 0]
    assert (point.cls.observed, point.cls.clb, point.limit.observed) == (None,) * 3


def test_a_signal_that_lacks_the_poi_still_fails():
    replaced = [{"op": "replace", "path": "/channels/0/samples/0/data", "value": [60]}]
    grid = hl.grid(B, patchset(B, {(1, 0): signal(5), (2, 0): replaced}), poi="typo")
    assert len(grid.failed) == 2


def test_they_add_no_trial(nothing):
    excess = background(observed=70)
    signals = {(m, 0): signal(10) for m in (100, 300)}
    without, found = (
        hl.look_elsewhere(excess, patchset(excess, signals | more), toys=1000, seed=1, workers=1)
        for more in ({}, {(200, 0): nothing})
    )
    assert found.failed == ()
    assert (found[200, 0].z, found[200, 0].p0_toys.value) == (0, 1)
    assert found.from_toys == without.from_toys
    assert not any("too high" in warning for warning in found.warnings)
    assert "failed" not in repr(found)
