"""Rebinning gives the model that one would write with the coarser histograms."""

import copy
import math

import datacard_models as d
import edit_models as m
import extended_models as e
import helpers as h
import hist
import numpy as np
import pytest
import spectrum_models as s

import histlike as hl
from histlike import build


def by_hand(document, channel, groups):
    return m.with_lists(
        document,
        channel,
        lambda values: [sum(values[i] for i in each) for each in groups],
        lambda errors: [math.hypot(*(errors[i] for i in each)) for each in groups],
    )


@pytest.mark.parametrize(
    ("seed", "options", "groups", "edges"),
    [
        (0, {"merge": 2}, [[0, 1], [2, 3], [4, 5]], (0, 20, 70, 200)),
        (1, {"merge": 4}, [[0, 1, 2, 3], [4, 5]], (0, 70, 200)),
        (2, {"edges": np.array([10, 40.0000001, 100])}, [[1, 2], [3, 4]], (10, 40, 100)),
        (3, {"drop": [0, 5]}, [[1], [2], [3], [4]], (10, 20, 40, 70, 100)),
        (4, {"merge": 2, "drop": [1]}, [[0], [2, 3], [4, 5]], None),
    ],
)
def test_as_by_hand(seed, options, groups, edges):
    document = m.search(seed)
    result = m.loaded(document).rebin("control", **options)
    m.assert_as_pyhf(result, by_hand(document, "CR", groups))
    style = result.presentation.channel("CR")
    assert (style.edges, style.label, style.axis) == (edges, "Top region", "mass")
    assert style.breaks == (() if edges else (1,))
    assert result.presentation.channel("SR").edges == tuple(m.EDGES)


def falling(errors, signal=(1, 1, 1, 1, 1, 1)):
    background = h.sample("b", [100, 50, 20, 8, 3, 1], h.staterror("stat", errors))
    samples = h.sample("s", signal, h.normfactor()), background
    return h.workspace(h.channel("SR", [99, 52, 18, 9, 2, 4], *samples))


def test_automatic_bins_reach_the_precision_from_the_tail():
    document = falling([5, 4, 3, 1, 1, 1], signal=[1e3] * 6)
    result = hl.load(document).rebin(mc_precision=0.15)
    m.assert_as_pyhf(result, by_hand(document, "SR", [[0], [1], [2], [3, 4, 5]]))
    assert hl.load(document).rebin(min_yield=13).channels[0].observed.tolist() == [99, 52, 33]
    assert hl.load(document).rebin(min_yield=13, samples="s").channels[0].n_bins == 6


def test_leftover_bins_join_until_they_are_precise_too():
    result = hl.load(falling([22, 0.1, 0.1, 0.1, 0.1, 0.1])).rebin(mc_precision=0.14)
    assert result.channels[0].observed.tolist() == [169, 9, 2, 4]
    hopeless = hl.load(falling([50] * 6)).rebin(mc_precision=0.1)
    assert hopeless.channels[0].n_bins == 1
    assert "fall short" in hopeless.notes[0]


@pytest.mark.parametrize("options", [{"merge": 2}, {"mc_precision": 0.06}, {"drop": [0]}])
def test_nothing_depends_on_blinded_counts(options):
    def shown(count):
        document = m.search(0)
        document["observations"][1]["data"][3] = count
        result = m.loaded(document).blind("SR", bins=[3]).rebin(**options)
        assert len(result.blinded["SR"]) == 1
        return result.digest(), result.notes, result.presentation

    assert shown(0) == shown(5000)


def test_the_mark_follows_its_bin():
    blinded = m.loaded(m.search(0)).blind("SR", bins=[3])
    assert blinded.rebin(merge=2).blinded == {"SR": (1,)}
    assert "now blinded too" in blinded.rebin(merge=2).notes[-1]
    assert blinded.rebin(drop=[3]).blinded == {}
    assert blinded.blind("SR").rebin(merge=5).blinded == {"SR": (0, 1)}


def test_settings_of_a_staterror_over_two_channels_follow_their_bins():
    def channel(name, yields):
        return h.channel(name, yields, h.sample("b", yields, h.staterror("g", [1] * len(yields))))

    settings = {"name": "g", "sigmas": [0.1, 0.2, 0.3, 0.4], "auxdata": [1.2, 0.8, 1, 1.1]}
    settings |= {"inits": [1, 1.4, 1, 0.9], "bounds": [[0, 2], [0.5, 3], [0, 4], [0, 5]]}
    document = h.workspace(channel("A", [30, 10]), channel("B", [5, 6]), parameters=[settings])
    document = e.extended(document, expressions={"last": "2 * g[3]"})
    side = {"parameters": {"g[3]": "Last", "g[1]": "Gone"}, "groups": {"tail": ["g[3]"]}}
    result = hl.load(document, side_file=side).rebin("A", merge=2)
    config = result.to_json()["measurements"][0]["config"]
    (entry,) = config["parameters"]
    assert entry["sigmas"] == pytest.approx([math.hypot(3, 2) / 40, 0.3, 0.4])
    assert entry["auxdata"] == pytest.approx([1.1, 1, 1.1])
    assert entry["inits"] == pytest.approx([1.1, 1, 0.9])
    assert entry["bounds"] == [[0, 3], [0, 4], [0, 5]]
    assert result.measurement().parameters.formulas["last"].names == ("g[2]",)
    assert result.presentation.parameters == {"g[2]": "Last"}
    assert result.presentation.groups == {"tail": ("g[2]",)}
    with pytest.raises(hl.WorkspaceError, match=r"uses 'g\[3\]', whose bin this would merge"):
        hl.load(document).rebin("B", merge=2)


def test_the_counts_of_a_shapesys_add_up():
    settings = {"name": "g", "factors": [4, 12], "auxdata": [5, 11]}
    sample = h.sample("b", [10, 30], h.shapesys("g", [1, 1]))
    result = hl.load(h.workspace(h.channel("A", [9, 9], sample), parameters=[settings])).rebin(
        merge=2
    )
    parameters = result.measurement().parameters
    assert (*parameters.tau, *parameters.auxdata) == pytest.approx((16, 16))


def test_a_shared_shapefactor_keeps_the_yields_at_its_starts():
    def channel(name, yields, errors):
        modifiers = h.shapefactor("f"), h.staterror(f"stat_{name}", errors)
        return h.channel(name, [1] * 4, h.sample("b", yields, *modifiers))

    channels = (
        channel("CR", [1] * 4, [0, 0, 0, 0.5]),
        channel("SR", [0.1, 0.2, 0.3, 0.5], [0.03, 0, 0, 0]),
    )
    settings = {"name": "f", "inits": [100, 50, 20, 4], "bounds": [[0, 1e3]] * 4}
    workspace = hl.load(h.workspace(*channels, parameters=[settings]))
    m.assert_same_rates(m.rates(workspace.rebin(merge=2)), {"CR": [150, 24], "SR": [20, 8]})
    m.assert_same_rates(
        m.rates(workspace.rebin(mc_precision=0.2)), {"CR": [150, 24], "SR": [20, 8]}
    )
    with pytest.raises(hl.WorkspaceError, match="share the shapefactor 'f'"):
        workspace.rebin("SR", merge=2)


def test_terms_and_gaussian_data_are_summed():
    sample = h.sample("b", [9, 8, 7, 6]) | {"terms": {"c": [1, 2, 3, 4], "c**2": [0, 1, 0, 1]}}
    covariance = e.random_covariance(np.random.default_rng(0), 4)
    document = e.extended(h.workspace(h.channel("A", [9, 7, 8, 5], sample), poi="c"))
    document["observations"][0]["covariance"] = np.asarray(covariance).tolist()
    model, join = hl.load(document).rebin(merge=2).model(), np.array([[1, 1, 0, 0], [0, 0, 1, 1]])

    def chi2(c):
        residual = np.array([16, 13]) - [17 + 3 * c + c**2, 13 + 7 * c + c**2]
        return residual @ np.linalg.solve(join @ covariance @ join.T, residual)

    assert model.twice_nll({"c": 2}) - model.twice_nll({"c": 0}) == pytest.approx(chi2(2) - chi2(0))


def test_combines_mc_statistics_as_written_by_hand():
    def card(counts, top, w):
        signal = d.sample("s", [n / 8 for n in counts], d.modifier("r", "normfactor"))
        return d.document({"A": (counts, [signal, d.sample("top", *top), d.sample("w", *w)])})

    def name(b, sample=""):
        return f"prop_binA_bin{b}{sample}"

    top = [
        d.additive(name(0), 0, 3),
        d.additive(name(1, "_top"), 1, 4),
        d.counted(name(2, "_top"), 2, 3),
    ]
    top += [d.counted(name(3, "_top"), 3, 1), d.additive(name(4), 4, 1)]
    w = [d.additive(name(0), 0, 1), d.counted(name(1, "_w"), 1, 4), d.additive(name(4), 4, 2)]
    document = card([50, 30, 9, 4, 7], ([40, 20, 6, 2, 3], *top), ([10, 8, 1, 1, 5], *w))
    bounds = [{"name": name(3, "_top"), "bounds": [[0, 9]]}, {"name": name(4), "bounds": [[-2, 2]]}]
    document["measurements"][0]["config"]["parameters"] += bounds
    top = d.additive(name(0), 0, 5), d.counted(name(1, "_top"), 1, 4), d.additive(name(2), 2, 1)
    w = d.additive(name(0), 0, 17**0.5), d.additive(name(2), 2, 2)
    wanted = card([80, 13, 7], ([60, 8, 3], *top), ([18, 2, 5], *w))
    wanted["measurements"][0]["config"]["parameters"] += [{"name": name(2), "bounds": [[-2, 2]]}]
    assert not hl.diff(hl.load(document).rebin(merge=2), wanted, tolerance=1e-12).differences


@pytest.mark.parametrize("seed", m.SEEDS)
def test_dropping_bins_keeps_the_others_at_one_sigma_under_fixed_totals(seed):
    document = d.random_document(seed)
    for _, sample in m.samples(document):  # A floor that is reached changes the total.
        sample["data"] = np.maximum(sample["data"], 2).tolist()
        sample |= {"floor": d.FLOOR} if "floor" in sample else {}
    workspace = hl.load(document)
    result = workspace.rebin(drop=[0])
    for values in {}, *({name: side} for name in d.SYSTEMATICS for side in (1, -1)):
        wanted = {name: each[1:] for name, each in m.rates(workspace, values).items()}
        m.assert_same_rates(m.rates(result, values), wanted)


def test_shapes_in_fewer_bins_and_events_in_bins():
    edges = np.linspace(s.LOW, s.HIGH, 7)
    assert hl.diff(hl.load(s.spectrum(bins=12)).rebin(merge=2), s.spectrum(bins=6)).same
    assert hl.diff(hl.load(s.spectrum()).rebin(edges=edges), s.spectrum(bins=6)).same
    blinded = hl.load(s.spectrum(values=[105, 120, 125, 130, 131], blind=[[120, 130]]))
    observed = blinded.rebin(edges=edges).channels[0].observed
    assert observed == pytest.approx([1, 0, np.nan, 1, 0, 0], nan_ok=True)


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        (s.spectrum(bins=6), {"drop": [0]}, "normalised over all of them. To leave bins out"),
        (s.spectrum(), {"merge": 2}, "is unbinned. To bin its events, give only edges"),
        (s.spectrum(values=[110], weights=[2]), {"edges": [100, 160]}, "have weights"),
        (s.spectrum(bins=6), {"edges": [100, 122]}, "no bin edge at 122.* The nearest is 120"),
        (s.spectrum(bins=6), {"mc_precision": 0.1}, "have no MC statistics"),
        (m.search(0), {"channels": "SRR", "merge": 2}, "Did you mean 'SR'"),
        (m.search(0), {"merg": 2}, "Did you mean 'merge'"),
        (m.search(0), {"merge": 0}, "Give a number of bins"),
        (m.search(0), {"merge": 1.5}, "must be a whole number"),
        (m.search(0), {}, "Give one way"),
        (m.search(0), {"merge": 2, "edges": [0, 6]}, "Give one way"),
        (m.search(0), {"edges": [4, 2]}, "numbers that rise"),
        (m.search(0), {"edges": [0, 6], "drop": [2]}, "lies inside the new bin"),
        (m.search(0), {"drop": [6]}, "no bin 6"),
        (m.search(0), {"drop": range(6)}, "every bin"),
    ],
)
def test_refusals(document, options, message):
    before = copy.deepcopy(document)
    with pytest.raises(hl.HistlikeError, match=message):
        hl.load(document).rebin(**options)
    assert document == before


def two_axes(seed, weight=None):
    empty = hist.Hist.new.Reg(2, 0, 1, label="x").Reg(3, 0, 1, label="y").Weight()
    points = np.random.default_rng(seed).uniform(-0.1, 1.1, (2, 300))
    inside = np.histogram2d(*points.clip(0.01, 0.99), [2, 3], [(0, 1), (0, 1)])[0].ravel()
    return empty.fill(*points, weight=weight), inside


def test_the_builder_unrolls_two_axes_and_rows_stay_apart():
    (data, counts), (mc, events) = two_axes(0), two_axes(1, weight=0.5)
    workspace = build.workspace(build.channel("SR", data, flow="fold"), build.sample("b", mc))
    sample = h.sample("b", events / 2, h.staterror("staterror_SR", events**0.5 / 2))
    assert hl.diff(
        workspace, h.workspace(h.channel("SR", counts, sample), poi=""), tolerance=1e-12
    ).same
    assert workspace.presentation.channel("SR").axis == "x × y"
    result = workspace.rebin(merge=2)
    assert result.channels[0].observed.tolist() == np.add.reduceat(counts, [0, 2, 3, 5]).tolist()
    assert result.presentation.channel("SR").breaks == (2,)
    with pytest.raises(hl.WorkspaceError, match="entries in its overflow"):
        build.workspace(build.channel("SR", data), build.sample("b", mc))
    turned = mc.project(1, 0)
    with pytest.raises(hl.WorkspaceError, match="has the categories"):
        build.workspace(build.channel("SR", data, flow="drop"), build.sample("b", turned))


def test_uncertainties_as_a_histogram_with_two_axes():
    errors = hist.Hist.new.Reg(2, 0, 1).Reg(2, 0, 1).Double()
    errors[...] = [[1, 2], [3, 4]]
    parts = build.channel("SR", errors * 9), build.sample("b", errors * 9, mc_stat=False)
    (factor,) = build.workspace(*parts, build.staterror(errors)).channels[0].samples[0].factors
    assert factor.uncertainties.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("breaks", [[0], [6], [3, 2], [1.5]])
def test_breaks_lie_between_bins(breaks):
    with pytest.raises(hl.WorkspaceError, match="Give rising bins from 1 to 5"):
        hl.load(m.search(0), side_file={"channels": {"SR": {"breaks": breaks}}})
