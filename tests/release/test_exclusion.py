import csv
import json
import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from searches import SEARCH, background, patchset, run, signal

import histlike as hl
from histlike.searches.plane import triangulate

Z95 = NormalDist().inv_cdf(0.95)
SQUARE = [(x, y) for x in range(0, 1001, 100) for y in range(0, 1001, 100)]


def test_a_significance_that_is_linear_gives_the_exact_line(with_significance):
    result = hl.exclusion(with_significance(SQUARE, lambda x, y: Z95 + (730 - x - 2 * y) / 400))
    (line,) = result.lines["observed"]
    assert line @ [1, 2] == pytest.approx(730)
    assert result.reach() == pytest.approx((730, 365))
    assert result.warnings == ()


def test_an_island_gives_a_closed_line(with_significance):
    grid = with_significance(SQUARE, lambda x, y: Z95 + 2 - math.hypot(x - 500, y - 500) / 165)
    (line,) = hl.exclusion(grid).lines["expected"]
    assert (line[0] == line[-1]).all()
    assert np.hypot(*(line - 500).T) == pytest.approx(330, rel=0.03)


def test_a_jump_is_reported_where_it_is(with_significance):
    result = hl.exclusion(with_significance(SQUARE, lambda x, y: 4.5 if x < 450 else 0))
    assert set(result.coarse[..., 0].ravel()) == {400, 500}
    assert "too coarse" in result.warnings[0]
    assert "reaches the grid's end, m2 = 1000" in result.warnings[1]


def test_axes(with_significance):
    tilted = with_significance([(x, y, y - 130) for x, y in SQUARE], lambda x, *_: 4 - x / 300)
    assert hl.exclusion(tilted).axes == ("m1", "m2")
    assert hl.exclusion(tilted, y="m1-m2").axes == ("m1", "m1-m2")
    with pytest.raises(hl.HistlikeError, match="do not spread out"):
        hl.exclusion(tilted, x="m2", y="m3")
    with pytest.raises(hl.HistlikeError, match="span a plane"):
        hl.exclusion(tilted.where("m2=0"))


@given(st.integers(0, 10**6), st.integers(4, 40))
def test_lines_cross_each_edge_between_opposite_signs_once(seed, n_points):
    random = np.random.default_rng(seed)
    mesh, heights = triangulate(random.random((n_points, 2))), random.normal(size=n_points)
    assert len(np.unique(mesh.triangles)) == n_points
    lines = [line[:-1] if line[0] == line[-1] else line for line in mesh.contours(heights)]
    wanted = [(a, b) for a, b in mesh.edges if heights[a] * heights[b] < 0]
    assert sorted(edge for line in lines for edge in line) == sorted(wanted)


@pytest.fixture(scope="module")
def falling():
    """A signal that falls exponentially with the mass, so that the limit's logarithm is linear."""
    patches = {(m,): signal(100 * math.exp(-m / 200)) for m in (500, 100, 300, 700)}
    return hl.grid(background(), patchset(background(), patches, ["m"]), limits=True)


def test_limit_curve(falling):
    events = hl.limit(hl.load(background(), patches=[signal(1)]).model()).observed
    curve = hl.limit_curve(falling, cross_sections={m: math.exp(-m / 200) for m in (0, 800)})
    assert curve.masses.tolist() == [100, 300, 500, 700]
    assert curve.observed == pytest.approx(events / 100, rel=1e-5)
    assert curve.crossings["observed"] == pytest.approx([200 * math.log(100 / events)], rel=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\ufeff# pb\r\nmass;xs\r\n100;2\r\n\r\n700\t2e0 # last\r\n", None),
        ("100;2,5\n700;1,5\n", "Line 1 .* decimal points"),
        ("100,2\n#REF!,5\n700,2\n", "Line 2 .* '#REF!,5'"),
        ("100 2\n600 1\n", "cover the points"),
        ("100 2\n700 0\n", "positive"),
        ("100 2\n100 3\n700 1\n", "repeats"),
    ],
)
def test_cross_section_files(falling, tmp_path, text, message):
    (file := tmp_path / "xs.txt").write_bytes(text.encode())
    if message is None:
        assert hl.limit_curve(falling, cross_sections=file).theory == pytest.approx(2)
    else:
        with pytest.raises(hl.HistlikeError, match=message):
            hl.limit_curve(falling, cross_sections=file)


def test_the_plot_draws_the_exported_lines(tmp_path):
    files = ["--limit-map", tmp_path / "map.png", "--contours", tmp_path / "lines.csv"]
    assert run("grid", SEARCH, *files).status == 0
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    rows = csv.DictReader((tmp_path / "lines.csv").read_text().splitlines())
    exported = [[float(row["m1"]), float(row["m2"])] for row in rows if row["curve"] == "observed"]
    drawn = hl.plot(hl.grid(SEARCH)).axes[0].lines[0].get_xydata()
    assert drawn == pytest.approx(np.array(exported), rel=1e-5)


@pytest.mark.parametrize("where", ["m2=0", "m2>=0"])
def test_blind_plots_have_no_observed_curve(tmp_path, where):
    files = ["--plot", tmp_path / "p.svg", "--contours", tmp_path / "c.json"]
    assert run("grid", SEARCH, "--asimov", "--where", where, *files).status == 0
    document = json.loads((tmp_path / "c.json").read_text())
    curves = document.get("contours") or document["crossings"]
    assert curves["expected"]
    assert "observed" not in curves
    assert "Observed" not in (tmp_path / "p.svg").read_text()


def test_titles(falling, tmp_path):
    named = replace(falling, labels=(r"$\m$",))
    assert hl.plot(named, tmp_path / "p.png").axes[0].get_xlabel() == r"\$\m\$"
    with pytest.raises(hl.HistlikeError, match="formula"):
        hl.plot(falling, x_label=r"$\m$")


@pytest.mark.parametrize(
    ("text", "asked", "unit", "value"),
    [
        ("mass,xsec [fb]\n100,2\n700,2\n", None, "fb", 2),
        ("mass,xsec [fb]\n100,2\n700,2\n", "pb", "pb", 0.002),
        ("m xsec_fb err_pb\n100 2 0.1\n700 2 0.1\n", None, "fb", 2),
        ("# 139 fb^-1, σ in nb\n100 2\n700 2\n", None, "nb", 2),
        ("# m [GeV]  σ (fb)  error [%]\n100 2 5\n700 2 5\n", None, "fb", 2),
        ("mb,m2,cross-section/ab,unc\n100,60,2,\n700,60,2,9%\n", None, "ab", 2),
        ("| 100 GeV | 2 fb ± 6% |\n| 700 GeV | 0.002 pb ± 9% |\n", None, "fb", 2),
        ("error,xsec [fb],mass\n0.1,2,100\n0.1,2,700\n", None, "fb", 2),
        ("# in fb, at NLO\n100 2\n700 2\n", None, "fb", 2),
        ("13 TeV, NNLO\nm,xsec [fb]\n100,2\n700,2\n", None, "fb", 2),
        ("Mass,Cross Section In Fb\n100,2\n700,2\n", None, "fb", 2),
        ("# Pb-Pb, in nb\n100 2\n700 2\n", None, "nb", 2),
        ("100 2 fb\n700 2 fb\n", None, "fb", 2),
        ("100\t2\t0.3\n700\t2\t0.3\n", "fb", "fb", 2),
        ("100 2 0.3\n700 2 0.3\n", None, "pb", 2),
    ],
)
def test_cross_sections_keep_their_unit(falling, tmp_path, text, asked, unit, value):
    (file := tmp_path / "xs.txt").write_bytes(text.encode())
    curve = hl.limit_curve(falling, cross_sections=file, unit=asked)
    assert (curve.unit, curve.theory) == (unit, pytest.approx(value))
    assert f"[{unit}]" in hl.plot(curve).axes[0].get_ylabel()
    assumed = any("names no unit" in warning for warning in curve.warnings)
    assert assumed == (unit == "pb" and asked is None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("100 2,5\n700 1,5\n", "Line 1 .* decimal points"),
        ("mass,xsec\n100,2,5\n700,1,5\n", "more columns than the heading"),
        ("100, 2\n1,000, 1\n", "Line 2 .* same columns"),
        ("m1 m2 y\n100 60 2\n700 60 1\n", "Cannot tell which"),
        ("# in fb or pb\n100 2\n700 1\n", "Say which one"),
    ],
)
def test_ambiguous_cross_sections_are_refused(falling, tmp_path, text, message):
    (file := tmp_path / "xs.txt").write_bytes(text.encode())
    with pytest.raises(hl.HistlikeError, match=message):
        hl.limit_curve(falling, cross_sections=file)
