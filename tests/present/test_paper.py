"""Figures as they go into a paper: the style, data against prediction, templates and factors."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import helpers as h
import matplotlib
import numpy as np
import pytest
from figures import assert_text_is_legible, drawn_text, markers
from matplotlib.text import Text
from typer.testing import CliRunner

import histlike as hl
from histlike.cli.app import app
from histlike.present.markup import typeset
from histlike.present.plotting import image
from histlike.present.rc import house_style

EXAMPLE = h.EXAMPLES / "shape_analysis.json"
BEAMS = {"status": "Preliminary", "energy": 13.6, "luminosity": 139}


@pytest.fixture(scope="module")
def model():
    return hl.load(EXAMPLE).model()


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def flat(edges=(0, 10, 20, 60), axis="m_{T}(#mu) [GeV]", **samples):
    """Return the yields of a spectrum that is flat, with 6 events per GeV."""
    widths = np.diff(edges)
    parts = [h.sample(name, (n * widths).tolist()) for name, n in (("a", 1), ("b", 2), ("c", 2))]
    signal = h.sample("s", widths.tolist(), h.normfactor())
    document = h.workspace(h.channel("SR", (6 * widths).tolist(), signal, *parts))
    side_file = {"channels": {"SR": {"edges": list(edges), "axis": axis}}, "samples": samples}
    return hl.yields(hl.load(document, side_file=side_file).model())


@pytest.mark.parametrize("experiment", ["ATLAS", "CMS"])
def test_the_label_is_on_every_kind_of_figure_and_clear_of_all_text(model, experiment):
    yields, style = hl.yields(model), BEAMS | {"experiment": experiment}
    for result, options in (
        (yields, {"channel": "SR"}),
        (yields, {"channel": "CR*", "summary": True}),
        (hl.impacts(model, top=3), {}),
        (hl.scan(model, points=5), {}),
        (hl.templates(model, "JER_1"), {"top": 1}),
        (hl.poisson_interval(3), {}),
    ):
        figure = hl.plot(result, style=style, **options)
        assert {experiment, "Preliminary"} <= set(texts(figure))
        assert any("13.6 TeV" in text and "139 fb" in text for text in texts(figure))
        assert_text_is_legible(figure)


def test_an_option_overrides_the_side_files_style_key_by_key():
    side_file = {"title": "Draft", "style": BEAMS | {"experiment": "CMS", "paper": True}}
    workspace = hl.load(h.EXAMPLES / "counting.json", side_file=side_file)
    assert workspace.presentation.to_json() == side_file | {"version": "histlike-meta-2"}
    result = hl.pulls(workspace.model())
    shown = texts(hl.plot(result, style={"status": None, "luminosity": "2 nb^{-1}"}))
    assert "CMS" in shown
    assert "2 nb$^{-1}$ (13.6 TeV)" in shown
    assert not {"Preliminary", "Draft"} & set(shown)
    assert "Draft" in texts(hl.plot(result, paper=False))


def test_paper_mode_drops_the_footnote_and_the_flags_but_names_asimov_data():
    background = h.sample("b", [1000, 1000], h.normsys("wide", 1.5, 0.5))
    document = h.workspace(
        h.channel("SR", [1000, 1010], h.sample("s", [0, 10], h.normfactor()), background)
    )
    result = hl.impacts(hl.load(document).model(), asimov=True)
    plain, paper = (" ".join(drawn_text(hl.plot(result, paper=each))) for each in (False, True))
    for words in ("over-constrained", "Error bars are"):
        assert words in plain
        assert words not in paper
    assert "Asimov data" in paper


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"style": {"experimnt": "CMS"}}, "Did you mean 'experiment'"),
        ({"style": {"luminosity": -1}}, "must be positive"),
        ({"style": {"energy": [13]}}, "number of TeV"),
        ({"y_range": (5, 1)}, "the lower first"),
        ({"y_range": (0, 1), "log": True}, "cannot start at 0"),
        ({"ratio_range": (0, np.inf)}, "finite"),
        ({"signal_scale": 0}, "positive factor"),
        ({"per_width": -1}, "positive width"),
        ({"order": ["bb"]}, "no sample 'bb'"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.plot(flat(), **options)


def test_the_command_takes_the_style_and_the_ranges(tmp_path):
    options = "--paper --plot-channel SR --y-range 1 900 --signal-scale 5 --order Wjets,diboson"
    style = ["--style", "experiment=CMS,status=Work in progress, really,energy=13"]
    command = ["yields", str(EXAMPLE), *options.split(), "--plot", str(tmp_path / "a.svg")]
    assert CliRunner().invoke(app, [*command, *style]).exit_code == 0
    content = (tmp_path / "a.svg").read_text()
    assert all(text in content for text in ("Work in progress, really", "13 TeV", "Signal × 5"))
    assert "Resonance search" not in content
    assert CliRunner().invoke(app, [*command, "--style", "CMS"]).exit_code == 2


def test_mplhep_is_imported_only_for_a_label():
    code = "import histlike as hl, sys; hl.plot(hl.poisson_interval(3)); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"mplhep", "matplotlib.pyplot"} & set(run.stdout.split())


def test_threads_draw_the_same_figure_and_nobody_sees_the_settings_change():
    result, before = flat(), dict(dict.items(matplotlib.rcParams))
    alone = image(hl.plot(result), "svg")
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: image(hl.plot(result), "svg"), range(3))) == {alone}
        with house_style():
            assert matplotlib.rcParams["xtick.direction"] == "in"
            seen = pool.submit(lambda: dict(dict.items(matplotlib.rcParams.copy()))).result()
    assert seen == before == dict(dict.items(matplotlib.rcParams))


def test_a_context_of_matplotlibs_own_leaves_none_of_our_settings_behind():
    with matplotlib.rc_context():
        before = dict(dict.items(matplotlib.rcParams))
        with house_style(), matplotlib.rc_context():
            assert matplotlib.rcParams["xtick.direction"] == "in"
        assert dict(dict.items(matplotlib.rcParams)) == before
        assert type(matplotlib.rcParams) is matplotlib.RcParams


def test_a_setting_that_another_thread_makes_meanwhile_is_kept():
    with matplotlib.rc_context():
        with house_style():
            other = threading.Thread(target=matplotlib.rcParams.update, args=[{"font.size": 33}])
            other.start()
            other.join()
        assert matplotlib.rcParams["font.size"] == 33


@pytest.mark.parametrize(
    ("per_width", "heights", "title"),
    [
        (None, [60] * 3, "Events / 10 GeV"),
        (1, [6] * 3, "Events / GeV"),
        (False, [60, 60, 240], "Events / bin"),
    ],
)
def test_a_flat_spectrum_in_unequal_bins_is_drawn_flat(per_width, heights, title):
    main, ratio = hl.plot(flat(), per_width=per_width, signal_scale=3, prefit=True).axes
    *_, top, _band, overlay = main.patches
    assert markers(main)[:, 1] == pytest.approx(heights)
    assert top.xy[:6:2, 1] == pytest.approx(heights)
    assert overlay.get_data().values == pytest.approx(np.array(heights) / 2)
    assert markers(ratio)[:, 1] == pytest.approx(1)
    assert main.get_ylabel() == title
    assert ratio.get_xlabel() == r"m$_{\mathrm{T}}$($\mu $) [GeV]"


def test_samples_that_share_a_label_are_one_layer_in_the_chosen_order():
    result = flat(a={"label": "Other"}, c={"label": "Other", "color": "teal"})
    assert legend_of(hl.plot(result)) == ["Data", "s", "Other", "b", "Uncertainty"]
    figure = hl.plot(result, order=["b", "s", "c"], prefit=True)
    assert legend_of(figure) == ["Data", "b", "s", "Other", "Uncertainty"]
    bottom = figure.axes[0].patches[0]
    assert bottom.xy[0, 1] == pytest.approx(30)
    assert bottom.get_facecolor() == matplotlib.colors.to_rgba("teal")


def test_ranges_and_the_marks_of_ratios_beyond_them():
    ranges = {"x_range": (0, 30), "y_range": (2, 500), "ratio_range": (1.1, 1.9)}
    main, ratio = hl.plot(flat(), **{name: np.array(x) for name, x in ranges.items()}).axes
    assert (ratio.get_xlim(), main.get_ylim(), ratio.get_ylim()) == tuple(ranges.values())
    assert [len(line.get_xdata()) for line in ratio.lines if line.get_marker() == "v"] == [3]


@pytest.mark.parametrize("top", [9, 90_000])
def test_the_y_title_is_just_beside_the_ticks(top):
    figure = hl.plot(flat(), y_range=(0, top), log=False, ratio_range=(0, 2))
    with house_style():
        figure.draw_without_rendering()
        main = figure.axes[0]
        ticks = min(text.get_window_extent().x0 for text in main.get_yticklabels()[:-1])
        title = main.yaxis.label.get_window_extent()
    assert title.x0 > 0
    assert 0 < (ticks - title.x1) / figure.dpi < 0.3


@pytest.mark.parametrize(
    "text",
    ["#muons", "# of jets", "a_b^c", "x_{1}_{2}", "x_{}", "x_{5%}", r"\a_{1}", "#bar{" * 2000],
)
def test_what_is_no_markup_stays_text(text):
    assert type(typeset(text)) is str


def test_roots_markup_can_be_drawn():
    markup = "#Delta#phi(#ell^{+},#bar{t}) #sqrt{s} #it{p}_{T}^{#tau_{h}} #rightarrowbb #LT#mu#GT"
    drawn = "".join(
        ElementTree.fromstring(image(hl.plot(flat(axis=markup)), "svg", outlines=False)).itertext()
    )
    assert set("Δτ→ℓ") <= set(drawn)
    assert not set("#^_") & set(drawn)


def test_the_summary_shows_each_regions_significance():
    control = h.channel("CR", [100], h.sample("b", [100], h.normfactor("k")))
    others = [h.channel(name, [n], h.sample("c", [50])) for name, n in (("V", 70), ("B", 90))]
    document = h.workspace(control, *others, poi="k")
    side_file = {"channels": {"CR": {}, "V": {"role": "validation"}, "B": {"blind": True}}}
    result = hl.yields(hl.load(document, side_file=side_file).model())
    bars = hl.plot(result).axes[2].containers[0]
    poisson = np.sqrt(2 * (70 * np.log(70 / 50) - 20))
    assert [bar.get_height() for bar in bars] == pytest.approx([poisson, 0, 0], abs=1e-3)
    assert len(hl.plot(result, significance=False).axes) == 2


def test_templates_have_their_mc_band_and_no_rounding_noise():
    errors = {"name": "stat", "type": "staterror", "data": [3, 4]}
    real = h.sample("real", [30, 40], h.histosys("JES", [33, 41], [27, 39]), errors, h.normfactor())
    noise = h.sample("noise", [7, 0], h.histosys("JES", [7 + 1e-13, 1e-13], [7, 0]))
    result = hl.templates(hl.load(h.workspace(h.channel("SR", [37, 40], real, noise))), "JES")
    assert [each.sample for each in result.templates] == ["real"]
    main, ratio = hl.plot(result).axes
    assert main.patches[0].xy[:4:2, 1] == pytest.approx([33, 44])
    assert ratio.patches[0].xy[:4:2, 1] == pytest.approx([10, 10])


def test_mc_statistics_are_not_flagged_as_over_constrained():
    errors = {"name": "stat", "type": "staterror", "data": [3000]}
    channels = (
        h.channel("A", [10_000], h.sample("a", [10_000], errors)),
        h.channel("B", [10_000], h.sample("b", [10_000], h.normsys("wide", 1.3, 0.7))),
        h.channel("C", [5], h.sample("s", [5], h.normfactor())),
    )
    result = hl.pulls(hl.load(h.workspace(*channels)).model())
    assert result["stat[0]"].constraint < 0.1
    assert (result["stat[0]"].flags, result["wide"].flags) == ((), ("over-constrained",))
    assert "stat" not in " ".join(result.warnings)


def test_each_free_factors_error_bar_can_be_seen():
    sizes = {"mu": 1, "k": 1.2, "small": 0.002, "mass": 125, "events": 50_000}
    channels = [
        h.channel(name, [2500], h.sample(name, [2500 / size], h.normfactor(name)))
        for name, size in sizes.items()
    ]
    document = h.workspace(*channels)
    settings = [{"name": n, "inits": [x], "bounds": [[0, 9 * x]]} for n, x in sizes.items()]
    document["measurements"][0]["config"]["parameters"] = settings
    model = hl.load(document).model()
    fits = hl.compare_fits({"a": hl.pulls(model), "b": hl.pulls(model, asimov=True)})
    for result in hl.pulls(model), fits, hl.summary(model, list(sizes)):
        figure = hl.plot(result)
        assert len(figure.axes) == 4
        for axes in figure.axes:
            middle = np.mean(axes.get_xlim())
            assert 0.04 * middle > 0.1 * np.ptp(axes.get_xlim())  # Each is known to 2%.
        assert_text_is_legible(figure)
