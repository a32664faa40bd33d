import io
import json

import helpers as h
import matplotlib
import matplotlib.pyplot
import numpy as np
import pytest
from figures import assert_text_is_legible, drawn_text, markers
from scipy.stats import chi2
from typer.testing import CliRunner

import histlike as hl
from histlike.cli.app import app
from histlike.present.plotting import image
from histlike.present.text import labels

EXAMPLE = h.EXAMPLES / "shape_analysis.json"


@pytest.fixture(scope="module")
def model():
    return hl.load(EXAMPLE).model()


def test_the_ranking_draws_each_number_and_no_pull_for_a_free_factor(model):
    result = hl.impacts(model, top=10)
    figure = hl.plot(result, presentation=model.presentation)
    changes, pulls = figure.axes
    stages = ("prefit_up", "prefit_down", "postfit_up", "postfit_down")
    for stage, bars in zip(stages, changes.collections, strict=False):
        lengths = [path.vertices[1, 0] for path in bars.get_paths()]
        assert lengths == [getattr(impact, stage) or 0 for impact in result.impacts]
    expected = [[i.pull, row] for row, i in enumerate(result.impacts) if i.pull is not None]
    assert markers(pulls).tolist() == expected
    assert len(expected) < 10
    assert f"free: {result['k_ttbar'].value:.3f} ± " in " ".join(drawn_text(figure))
    assert result.definition in " ".join(drawn_text(figure))
    assert_text_is_legible(figure)


def test_a_stack_follows_the_side_file_and_adds_up(model):
    result = hl.yields(model)
    main, ratio = hl.plot(result, channel="SR", presentation=model.presentation).axes
    edges, total = np.arange(400, 1601, 120), result["SR"].postfit.total.values
    counts = np.array(h.read(EXAMPLE)["observations"][0]["data"])
    *layers, band = main.patches
    assert matplotlib.colors.to_hex(layers[-2].get_facecolor()) == "#3f90da"
    np.testing.assert_allclose(layers[-1].xy[:20:2], np.column_stack([edges[:-1], total]))
    np.testing.assert_allclose(band.xy[:20:2, 1], total + result["SR"].postfit.total.uncertainties)
    np.testing.assert_allclose(markers(ratio), np.column_stack([edges[:-1] + 60, counts / total]))
    garwood = [chi2.ppf(0.158655, 2 * counts) / 2, chi2.ppf(0.841345, 2 * counts + 2) / 2]
    np.testing.assert_allclose(
        np.array(main.collections[0].get_segments())[..., 1].T, garwood, 1e-6
    )


def test_a_negative_sample_leaves_the_top_of_the_stack_at_the_total():
    samples = h.sample("a", [10, 8], h.normfactor()), h.sample("b", [-3, 2])
    result = hl.yields(hl.load(h.workspace(h.channel("SR", [7, 10], *samples))).model())
    assert hl.plot(result, prefit=True).axes[0].patches[-2].xy[:4:2, 1].tolist() == [7, 10]


@pytest.mark.parametrize("summary", [False, True])
def test_blinded_data_leave_no_trace(summary):
    def picture(counts):
        document = h.read(h.EXAMPLES / "control_region.json")
        next(o for o in document["observations"] if o["name"] == "SR")["data"] = counts
        blinded = hl.load(document, side_file={"channels": {"SR": {"blind": True}}}).model()
        return image(hl.plot(hl.yields(blinded), summary=summary), "svg", outlines=False)

    first = picture([1, 2, 3])
    assert b">Blinded<" in first
    assert first == picture([900, 50, 0])


def test_the_curves_pass_through_the_limit_and_the_interval(model):
    lines = hl.plot(hl.cls_scan(model, points=5)).axes[0].lines
    limit = hl.limit(model)
    for line, crossing in ((lines[0], limit.observed), (lines[3], limit.expected[2])):
        assert np.interp(crossing, *line.get_data()) == pytest.approx(0.05, rel=1e-3)
    profile, interval = hl.plot(hl.scan(model, points=9)).axes[0].lines[0], hl.interval(model)
    ends = np.interp([interval.lower, interval.upper], *profile.get_data())
    assert ends == pytest.approx(1, abs=0.01)


def test_names_are_drawn_as_they_are(hostile):
    names, document = hostile
    model = hl.load(document).model()
    for result, shown in (
        (hl.impacts(model), ["systematic"]),
        (hl.pulls(model), ["systematic", "poi"]),
        (hl.correlations(model), ["systematic", "poi"]),
        (hl.yields(model), ["channel", "sample"]),
        (hl.templates(model, names["systematic"]), ["systematic", "channel", "sample"]),
        (hl.contour(model, names["poi"], names["systematic"]), ["systematic", "poi"]),
    ):
        assert {names[key] for key in shown} <= set(drawn_text(hl.plot(result)))


def test_many_long_names_stay_legible():
    def name(kind, number):
        return f"{kind}_{'W' * (number % 40)}_with_a_long_name_{number}"

    channels = [
        h.channel(
            name("region", c),
            [40 + c],
            h.sample("signal", [2], h.normfactor()),
            h.sample(
                name("sample", c % 15),
                [40 + c],
                *(h.normsys(name("systematic", 12 * c + i), 1.05, 0.95) for i in range(12)),
            ),
        )
        for c in range(50)
    ]
    model = hl.load(h.workspace(*channels)).model()
    pulls = hl.plot(hl.pulls(model, optimizer="newton"))
    assert len({text.get_text() for axes in pulls.axes[1:] for text in axes.texts}) == 600
    assert_text_is_legible(pulls)
    assert_text_is_legible(hl.plot(hl.yields(model, optimizer="newton")))


def test_shortened_names_stay_distinct():
    assert len(set(labels([f"{'a' * 50}{n}{'b' * 50}" for n in range(3)]))) == 3


def test_a_figure_neither_changes_nor_follows_the_users_settings(model):
    def saved():
        buffer = io.BytesIO()
        hl.plot(result).savefig(buffer, format="rgba", dpi=40)
        return buffer.getvalue()

    result = hl.scan(model, points=5)
    plain = saved()
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "xtick.direction": "out"}):
        before = matplotlib.rcParams.copy()
        assert saved() == plain
        assert dict.items(matplotlib.rcParams) == dict.items(before)
    assert hl.plot(result)._repr_png_().startswith(b"\x89PNG")
    assert not matplotlib.pyplot.get_fignums()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chanel": "SR"}, "Did you mean 'channel'"),
        ({"channel": "CR_tpo"}, "Did you mean 'CR_top'"),
        ({"file": "yields.docx"}, r"\.pdf, \.png or \.svg"),
    ],
)
def test_bad_options_are_explained(model, options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.plot(hl.yields(model), **options)


def test_a_bad_formula_is_explained():
    side_file = {"title": {"text": "x", "math": r"$\nonsense$"}}
    model = hl.load(h.EXAMPLES / "counting.json", side_file=side_file).model()
    with pytest.raises(hl.HistlikeError, match=r"formula .*nonsense.* of the side file"):
        hl.plot(hl.pulls(model), presentation=model.presentation)


@pytest.mark.parametrize(
    ("command", "file", "start"),
    [
        ("impacts --top 5", "a.pdf", b"%PDF"),
        ("pulls --plot-top 5", "a.PNG", b"\x89PNG"),
        ("yields --prefit --log --plot-channel CR_Z", "a.svg", b"<?xml"),
        ("limit --log", "a.svg", b"<?xml"),
        ("scan --points 5", "a.svg", b"<?xml"),
        ("contour -x mu -y k_ttbar", "a.svg", b"<?xml"),
        ("breakdown", "a.svg", b"<?xml"),
        ("correlations --plot-top 4", "a.svg", b"<?xml"),
        ("templates --parameter JER_1 --plot-channel SR --plot-sample ttbar", "a.svg", b"<?xml"),
    ],
)
def test_commands_save_a_plot_and_still_print(tmp_path, command, file, start):
    run = CliRunner().invoke(app, [*command.split(), str(EXAMPLE), "--plot", str(tmp_path / file)])
    assert run.exit_code == 0
    assert "warnings" in json.loads(run.stdout)
    content = (tmp_path / file).read_bytes()
    assert content.startswith(start)
    assert b"Resonance search" in content or not file.endswith("svg")


@pytest.mark.parametrize("file", ["plot.txt", "nowhere/plot.pdf"])
def test_a_bad_file_is_refused_before_the_workspace_is_read(file):
    run = CliRunner().invoke(app, ["impacts", "absent.json", "--plot", file])
    assert run.exit_code == 2


@pytest.mark.parametrize("roles", [{}, {"A": "signal", "C": "control"}])
def test_a_channel_marked_for_validation_is_drawn_as_a_validation_region(roles):
    channels = (h.channel(name, [10], h.sample("b", [9], h.normfactor())) for name in "ABC")
    document = h.workspace(*channels) | {"version": "histlike-1"}
    document["observations"][1]["validation"] = True
    side_file = {"channels": {name: {"role": role} for name, role in roles.items()}}
    result = hl.yields(hl.load(document, side_file=side_file).model())
    main, _, lowest = hl.plot(result, summary=True).axes
    order = ["C", "B *", "A"] if roles else ["B *", "A", "C"]
    assert [text.get_text() for text in lowest.texts] == order
    (heading,) = (text for text in main.texts if text.get_text() == "Validation")
    assert heading.get_position()[0] == order.index("B *") + 0.5
