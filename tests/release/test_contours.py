"""Smooth contours on linear and logarithmic axes, their theory band, and their overlays."""

import json
import math
from statistics import NormalDist

import numpy as np
import pytest
from matplotlib.text import Text
from scipy.optimize import brentq
from searches import SEARCH, background, patchset, run, signal

import histlike as hl
from histlike.searches.forbidden import half_plane
from histlike.searches.published import published_lines

B = background()
Z95 = NormalDist().inv_cdf(0.95)
SQUARE = [(x, y) for x in range(0, 1001, 100) for y in range(0, 1001, 100)]


@pytest.fixture(scope="module")
def limit():
    """The number of signal events that is just excluded."""
    return hl.limit(hl.load(B, patches=[signal(1)]).model()).observed


def events(mass, lifetime):
    return 60 * math.exp(-mass / 900 - 0.39 * math.log10(lifetime) ** 2)


@pytest.fixture(scope="module")
def long_lived():
    points = [(m, 10.0**n) for m in range(200, 1500, 300) for n in range(-3, 4)]
    patches = patchset(B, {point: signal(events(*point)) for point in points}, ["mass", "lifetime"])
    for number, patch in enumerate(patches["patches"]):
        patch["metadata"]["name"] = f"point_{number}"
    return hl.grid(B, patches, limits=True, workers=1)


def test_an_axis_that_spans_decades_is_interpolated_in_its_logarithm(long_lived, limit):
    result = hl.exclusion(long_lived, theory_uncertainty=0.2)
    assert result.to_json()["scales"] == ["linear", "log"]
    assert hl.plot(result).axes[0].get_yscale() == "log"
    for curve, factor in ("observed", 1), ("theory_-1", 0.8), ("theory_+1", 1.2):
        longest = brentq(lambda t, f=factor: f * events(200, t) - limit, 1, 1e3)
        assert result.reach(curve)[1] == pytest.approx(longest, rel=0.06)
        on_line = [factor * events(*vertex) for line in result.lines[curve] for vertex in line]
        assert on_line == pytest.approx([limit] * len(on_line), rel=0.07)  # on 5 × 7 points
    assert hl.exclusion(long_lived, y_scale="linear").reach()[1] > 1.2 * result.reach()[1]


def test_a_line_of_points_over_decades(long_lived, limit):
    curve = hl.limit_curve(long_lived.where("mass=200"), theory_uncertainty={0: 0.1, 1e3: 0.1})
    low, high = curve.crossings["observed"]
    assert low * high == pytest.approx(1, rel=1e-3)  # as the signal is symmetric in the logarithm
    assert curve.crossings["theory_-1"][1] < high < curve.crossings["theory_+1"][1]
    assert hl.plot(curve).axes[0].get_xscale() == "log"


def test_a_prompt_point_at_0_joins_the_logarithmic_axis(with_significance):
    points = [(m, t) for m in (1, 100, 200, 300) for t in (0, 0.1, 1, 10, 100)]
    result = hl.exclusion(with_significance(points, lambda _, t: Z95 + 0.5 - math.log10(t or 0.01)))
    assert result.to_json()["scales"] == ["linear", "log"]
    assert result.lines["observed"][0][:, 1] == pytest.approx(10**0.5)
    assert hl.plot(result).axes[0].get_ylim()[0] == 0


def test_a_curved_contour_is_smooth(with_significance):
    coarse = [(x, y) for x in range(0, 1001, 200) for y in range(0, 1001, 200)]
    grid = with_significance(coarse, lambda x, y: Z95 + 2 - 2 * (x * x + y * y) / 700**2)
    (line,) = hl.exclusion(grid).lines["observed"]
    assert np.hypot(*line.T) == pytest.approx(700, rel=0.005)
    steps = np.diff(line, axis=0)
    steps = steps[np.hypot(*steps.T) > 1]
    assert np.abs(np.diff(np.unwrap(np.arctan2(*steps.T)))).max() < math.radians(6)


def test_a_jump_makes_no_island(with_significance):
    grid = with_significance(SQUARE, lambda x, _: Z95 - 0.05 if x > 250 else 5)
    (line,) = hl.exclusion(grid).lines["observed"]
    assert line[:, 0] == pytest.approx(298.5, abs=10)  # where a straight line from 200 to 300 is 0
    with pytest.raises(hl.HistlikeError, match="no limits"):
        hl.exclusion(grid, theory_uncertainty=0.1)


@pytest.mark.parametrize(
    ("condition", "plane"),
    [("m2 > m1", [0, -1, 0]), ("m1<m2+125", [0, -1, 125]), ("2*m2 >= m1/2 - 1e1", [1.5, -2, 10])],
)
def test_a_forbidden_region_is_found_on_other_axes(with_significance, condition, plane):
    result = hl.exclusion(with_significance(SQUARE, lambda x, _: 4 - x / 300), y="m1-m2")
    found = half_plane(condition, result.labels, result.points, result.mesh.points)
    assert found == pytest.approx(plane, abs=1e-9)


@pytest.mark.parametrize("condition", ["m2", "m3>1", "m1*m2>5", "m1>m2>0", "m1/0>2", "1>2", "m1>"])
def test_a_forbidden_region_that_is_no_half_plane_is_refused(with_significance, condition):
    with pytest.raises(hl.HistlikeError, match=r"Cannot read|no straight line"):
        hl.plot(with_significance(SQUARE, lambda x, _: 4 - x / 300), forbidden=condition)


def test_the_forbidden_side_is_shaded_and_paper_mode_has_no_points(with_significance):
    grid = with_significance(SQUARE, lambda x, _: 4 - x / 300)
    overlay = {"Run 1": [(0, 500), (400, 0)]}
    figure = hl.plot(grid, forbidden="m2>m1", published=overlay, paper=True)
    axes = figure.axes[0]
    (shaded,) = axes.collections[-2].get_paths()
    above, below = (axes.transData + axes.transAxes.inverted()).transform([(200, 700), (700, 200)])
    assert shaded.contains_point(above)
    assert not shaded.contains_point(below)
    assert axes.lines[-1].get_xydata().tolist() == [[0, 500], [400, 0]]
    assert {line.get_marker() for line in axes.lines} == {"None"}
    assert {"Run 1", "Kinematically forbidden"} <= {t.get_text() for t in figure.findobj(Text)}


HEPDATA = """independent_variables: [{header: {name: m}, values: [{value: 1}, {value: 3}]}]
dependent_variables: [{header: {name: n}, values: [{value: 2}, {value: '4'}]}]"""
FIRST_VERSION = {"version": 1, "axes": ["m2", "m1"], "contours": {"observed": [[[2, 1], [4, 3]]]}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", HEPDATA),
        ("a.csv", '#: name: Figure 6\n#: SQRT(S),13000\n"m(a, b) [GeV]",m [GeV]\n1,2\n3.0,4e0\n\n'),
        ("a.txt", "1  2\n\n3 4\n"),
        ("a.csv", "m2 [GeV];m1 [GeV]\n2;1\n;\n4;3\n"),
        ("a.csv", "curve,line,m1,m2\nobserved,0,1,2\nobserved,0,3,4\nexpected,0,5,6\n"),
        ("a.csv", "curve,line,m1,m2\nexpected_-2,0,5,6\nexpected,0,1,2\nexpected,0,3,4\n"),
        ("a.json", json.dumps(FIRST_VERSION)),
        ("a.csv", "Curve, Line, M1, M2,\nobserved,0,1,2,\n observed ,0,3,4,checked\n"),
        ("a.csv", ",m1,m2\n0,1,2\n1,3,4\n"),
        ("a.csv", "name,M2,M1 (GeV)\n-,GeV,GeV\na,2,1\nb,4,3\n"),
        ("a.txt", "# m2 [GeV]  m1 [GeV]\n2 1\n4 3  # the last, so far\n"),
        ("a.txt", "# m2 against m1\n1 2\n3 4\n"),
        ("a.csv", "x,x LOW,x HIGH,limit\n1,0.5,1.5,2\n3,2.5,3.5,4\n"),
        ("a.csv", "95% CL limit\nEnergy,13000\nx,y\n1,2\n3,4\n"),
    ],
)
def test_published_contours_are_read(tmp_path, name, text):
    (file := tmp_path / name).write_text(text)
    assert np.array(published_lines(file, ["m1", "m2"])).tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize("name", ["a.yaml", "a.csv", "a.json"])
@pytest.mark.parametrize("text", [b"", b"[1]", b"1,nan\n2,3", b"1\n2", b"\xff\x00", b'{"a": [}'])
def test_other_files_are_refused(tmp_path, name, text):
    (file := tmp_path / name).write_bytes(text)
    with pytest.raises(hl.HistlikeError, match=name):
        published_lines(file, ["m1", "m2"])


def test_a_published_limit_follows_the_column_of_its_mass(tmp_path):
    (file := tmp_path / "a.csv").write_text(",m1,observed,expected\n0,1,2,9\n1,3,4,9\n")
    assert np.array(published_lines(file, ["m1"])).tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\nNaN,0\n1,2\n3,4\n", r"Line 2 .* \['NaN', '0'\]"),
        ("1,2\n#DIV/0!,0\n3,4\n", r"Line 2 .* \['#DIV/0!', '0'\]"),
        ("1,2\n,0\n3,4\n", r"Line 2 .* \['', '0'\]"),
        ("900,2\n1,000,4\n", "Line 2 .* has 3 cells"),
        (",x,y\n0,1,2\n1,3,4\n", "first column in line 1 .* has no heading"),
        ("\tm1\tm2\n0\t1\t2\n1\t3\t4\n", "Line 2 .* more cells than the heading in line 1"),
        ("# Müller\n1,2\n3,4\n", "not UTF-8"),
    ],
)
def test_a_vertex_is_never_dropped_or_guessed(tmp_path, text, message):
    (file := tmp_path / "a.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(hl.HistlikeError, match=message):
        published_lines(file, ["m1", "m2"])


def test_the_command_overlays_its_own_contours_and_never_overwrites_them(tmp_path):
    lines, few = tmp_path / "lines.json", ["--where", "m2<100"]
    assert run("grid", SEARCH, *few, "--contours", lines, "--theory-uncertainty", "0.2").status == 0
    assert json.loads(lines.read_text())["contours"]["theory_+1"]
    options = ["--published", lines, "--forbidden", "m2>m1-190", "--style", "experiment=ATLAS"]
    assert run("grid", SEARCH, *few, *options, "--plot", tmp_path / "p.svg").status == 0
    assert all(word in (tmp_path / "p.svg").read_text() for word in ("Published", "ATLAS"))
    assert run("grid", SEARCH, *few, *options, "--contours", lines).status == 1
