import inspect
import json
import math
import os

import boost_histogram as bh
import helpers as h
import hist
import numpy as np
import pyhf
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

import histlike as hl
from histlike import build as b

EDGES = [0.0, 0.1, 0.3, 0.7]


def weighted(edges=EDGES, where=(0.05, 0.05, 0.2, 0.5), label="$m_T$ [TeV]"):
    return hist.Hist.new.Variable(edges, label=label).Weight().fill(where, weight=[1, 2, 3, 0.5])


def small(*parts, poi=None):
    return b.workspace(
        b.channel("SR", [12, 7], role="signal"),
        b.channel("CR", [99], role="control"),
        b.sample("signal", {"SR": [1, 3]}),
        b.sample("top", {"SR": [10, 5], "CR": [100]}),
        *parts,
        poi=poi,
    )


def modifiers(workspace):
    return {
        (channel["name"], sample["name"], each["name"], each["type"]): each["data"]
        for channel in workspace.to_json()["channels"]
        for sample in channel["samples"]
        for each in sample["modifiers"]
    }


def alone(yields, *parts, observed=(3, 3, 1), mc_stat=True, **options):
    return b.workspace(
        b.channel("SR", observed, **options), b.sample("top", yields, mc_stat=mc_stat), *parts
    )


def assert_pyhf_agrees(document, measurement=None, tolerance=2e-4):
    theirs = pyhf.Workspace(document)
    model = theirs.model(measurement_name=measurement)
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    try:
        wanted = pyhf.infer.hypotest(1.0, theirs.data(model), model)
    finally:
        pyhf.set_backend("numpy", "scipy")
    ours = hl.cls(hl.load(document).model(measurement), 1.0).observed
    assert ours == pytest.approx(float(wanted), rel=tolerance)


def test_declarations_give_the_document_that_one_would_write():
    built = small(
        b.normfactor("mu", samples="signal", bounds=(0, 5)),
        b.normsys("xsec", 0.25, samples="top", channels="signal"),
        b.histosys("JES", {"CR": [103]}, {"CR": [98]}),
        poi="mu",
    )
    signal = h.sample("signal", [1, 3], h.normfactor())
    assert built.to_json() == h.workspace(
        h.channel("SR", [12, 7], signal, h.sample("top", [10, 5], h.normsys("xsec", 1.25, 0.75))),
        h.channel("CR", [99], h.sample("top", [100], h.histosys("JES", [103], [98]))),
        parameters=[{"name": "mu", "bounds": [[0, 5]]}],
    )


@pytest.mark.parametrize("measurement", ["main", "frozen"])
def test_pyhf_reads_every_modifier_and_gets_the_same_cls(measurement, tmp_path):
    small(
        b.sample("fakes", {"SR": [2, 1], "CR": [6]}),
        b.sample("multijet", {"CR": [3]}),
        b.normfactor("mu", samples="signal"),
        b.shapefactor("free", samples="multijet", init=1.5, bounds=(0, 20)),
        b.lumi(0.02, exclude=["fakes", "multijet"]),
        b.normsys("xsec", {"top": 0.06, "signal": -0.03}),
        b.histosys("JES", {"SR": [11, 5.2], "CR": [102]}, samples="top", split=True),
        b.shapesys("fakes", relative=0.3, samples="fakes"),
        b.staterror({("SR", "top"): [0.5, 0.4], ("CR", "top"): [2]}),
        b.measurement("frozen", "mu", fixed={"JES": 0.5, "staterror_SR": 1}),
        poi="mu",
    ).save(tmp_path / "w.json")
    assert_pyhf_agrees(h.read(tmp_path / "w.json"), measurement)


@pytest.mark.parametrize(
    ("mu", "k"),
    [({"init": 12}, {"bounds": (20, 200)}), ({}, {"init": 50, "fixed": True})],
)
def test_pyhf_can_start_where_its_defaults_are_out_of_bounds(mu, k):
    workspace = b.workspace(
        [b.channel("SR", [52, 20]), b.sample("signal", [0.1, 9]), b.sample("t/W", [1, 0.4])],
        b.normfactor("mu", samples="signal", **mu),
        b.normfactor("k", samples="t/W", **k),
        b.staterror([0.05, 0.03], samples="t/W"),
        b.shapesys("a/b", relative=0.1, samples="t/W"),
        poi="mu",
    )
    assert_pyhf_agrees(workspace.to_json())


def test_counting_is_pyhfs_simple_model():
    numbers = {"signal": [12, 11], "background": [50, 52], "observed": [51, 48]}
    for correlated, theirs in (
        (False, pyhf.simplemodels.uncorrelated_background([12, 11], [50, 52], [3, 7])),
        (True, pyhf.simplemodels.correlated_background([12, 11], [50, 52], [53, 59], [47, 45])),
    ):
        ours = b.counting(**numbers, uncertainty=[3, 7], correlated=correlated)
        wanted = pyhf.infer.hypotest(1.0, [51, 48, *theirs.config.auxdata], theirs)
        assert hl.cls(ours.model(), 1.0).observed == pytest.approx(float(wanted), rel=1e-4)


@pytest.mark.parametrize(("on", "off", "tau"), [(140, 100, 1.2), (400, 1, 0.5), (6, 19, 14.4)])
def test_on_off_gives_li_and_mas_significance(on, off, tau):
    share = (on + off) / (1 + tau)
    wanted = math.sqrt(2 * (on * math.log(on / share) + off * math.log(off / (tau * share))))
    model = b.on_off(signal=1, on=on, off=off, tau=tau).model()
    assert hl.significance(model).observed == pytest.approx(wanted, rel=1e-6)


def test_pyhf_reads_on_off():
    assert_pyhf_agrees(b.on_off(signal=[5, 8], on=[20, 9], off=[45, 20], tau=2).to_json())


def test_a_channel_without_data_is_blind_and_holds_the_background():
    workspace = b.workspace(
        b.channel("SR"),
        [b.sample("signal", [5]), b.sample("top", [40])],
        [
            b.normfactor("mu", samples="signal"),
            b.normfactor("k", samples="top", init=1.5, fixed=True),
        ],
        poi="mu",
    )
    assert workspace.to_json()["observations"] == [{"name": "SR", "data": [60], "blind": True}]
    blind = hl.limit(workspace.model())
    seen = hl.limit(b.counting(signal=5, background=60, observed=60).model())
    assert blind.observed is None
    assert blind.expected == pytest.approx(seen.expected)


@pytest.mark.parametrize("library", ["hist", "boost", "uproot"])
def test_histograms_bring_variances_edges_and_titles(library, tmp_path):
    histogram = bh.Histogram(weighted()) if library == "boost" else weighted()
    if library == "uproot":
        with uproot.recreate(tmp_path / "h.root") as file:
            file["h"] = histogram
        with uproot.open(tmp_path / "h.root") as file:
            histogram = file["h"]
    workspace = alone(histogram)
    assert workspace.channels[0].samples[0].nominal.tolist() == [3, 3, 0.5]
    assert modifiers(workspace) == {("SR", "top", "staterror_SR", "staterror"): [5**0.5, 3, 0.5]}
    style = workspace.presentation.channel("SR")
    assert (style.edges, style.axis, style.axis.math) == (tuple(EDGES), "m_T [TeV]", "$m_T$ [TeV]")


def test_mc_statistics_need_real_variances():
    def plain():
        return bh.Histogram(bh.axis.Regular(3, 0, 3))

    assert [*modifiers(alone(plain().fill([0, 0, 0, 0, 2]))).values()] == [[2, 0, 1]]
    assigned = plain()
    assigned[...] = [0.5, 2, 1]
    for unknown in plain().fill([0, 1], weight=0.5), assigned:
        with pytest.raises(hl.WorkspaceError, match="no sums of squared weights"):
            alone(unknown)
        assert modifiers(alone(unknown, mc_stat=False)) == {}


def test_declared_statistics_replace_the_automatic_ones():
    assert [*modifiers(alone(weighted(), b.staterror([1, 1, 0]))).values()] == [[1, 1, 0]]
    own = modifiers(alone(weighted(), b.shapesys("mc")))
    assert own == {("SR", "top", "mc", "shapesys"): [5**0.5, 3, 0.5]}
    assert len(modifiers(alone(weighted(), b.shapesys("extra", relative=0.1)))) == 2


@pytest.mark.parametrize(
    ("under", "over", "folded"), [(1, 1, [2, 0, 5]), (1, 0, [2, 0, 1]), (0, 1, [0, 0, 5])]
)
def test_flow_bins_are_never_lost_in_silence(under, over, folded):
    axis = bh.axis.Regular(3, 0, 3, underflow=bool(under), overflow=bool(over))
    histogram = bh.Histogram(axis, storage=bh.storage.Weight()).fill([-1, 2, 9], weight=[2, 1, 4])
    with pytest.raises(hl.WorkspaceError, match="flow bin"):
        alone(histogram)
    (sample,) = alone(histogram, flow="fold").channels[0].samples
    assert sample.nominal.tolist() == folded
    assert sample.factors[0].uncertainties[-1] == (17**0.5 if over else 1)
    assert alone(histogram, flow="drop").channels[0].samples[0].nominal.tolist() == [0, 0, 1]


def test_axes_must_agree():
    def categories(*names):
        return hist.Hist.new.StrCat(names).Double().fill(["ee", "mm", "em"])

    alone(weighted(np.float32(EDGES)), edges=EDGES)
    same = alone(categories("ee", "em", "mm"), observed=categories("ee", "em", "mm"))
    assert same.presentation == hl.Presentation()
    for yields, observed, words in (
        (weighted([0, 0.1, 0.4, 0.7]), weighted(), "edge at 0.4 where the channel has 0.3"),
        (categories("em", "ee", "mm"), categories("ee", "em", "mm"), "same order"),
        (categories("ee", "em", "mm"), weighted(), "another kind of axis"),
        (hist.Hist.new.Reg(3, 0, 1).Mean(), weighted(), "is a profile"),
    ):
        with pytest.raises(hl.WorkspaceError, match=words):
            alone(yields, observed=observed)


def test_an_infinite_edge_is_left_out_of_the_side_file():
    open_ended = weighted([0, 0.1, 0.3, np.inf])
    assert alone(open_ended, observed=open_ended).presentation.channel("SR").edges is None


def test_declarations_copy_their_input():
    yields, histogram = np.array([1.0, 2.0, 3.0]), weighted()
    parts = [b.channel("SR", [1, 2, 3]), b.sample("a", yields), b.sample("b", histogram)]
    before = b.workspace(parts).digest()
    yields[0] = 9
    histogram.reset()
    assert b.workspace(parts).digest() == before


three_yields = st.lists(st.floats(0.01, 1e4), min_size=3, max_size=3)


@given(three_yields, three_yields, three_yields)
def test_a_split_variation_gives_back_its_templates(nominal, up, down):
    workspace = alone(nominal, b.histosys("x", up, down, split=True))
    shape = modifiers(workspace)["SR", "top", "x", "histosys"]
    assert [sum(each) for each in shape.values()] == pytest.approx([sum(nominal)] * 2)
    for alpha, template in (1, up), (-1, down):
        found = workspace.model().expected_yields({"x": alpha})["SR"]["top"]
        assert found == pytest.approx(template, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "up", "down"),
    [
        ({}, [12, 9, 3], [8, 11, 0]),
        ({"down": [11, 14, 1], "symmetrize": "average"}, [10.5, 7.5, 2], [9.5, 12.5, 0]),
        ({"down": [11, 14, 1], "symmetrize": "largest"}, [12, 6, 3], [8, 14, 0]),
        ({"down": [20, 20, 2], "shape_only": True}, [10.5, 7.875, 2.625], [10, 10, 1]),
    ],
)
def test_symmetrising(options, up, down):
    workspace = alone([10, 10, 1], b.histosys("x", [12, 9, 3], **options))
    assert [*modifiers(workspace).values()] == [{"hi_data": up, "lo_data": down}]


def test_selection_by_pattern_mapping_and_function():
    def places(*arguments, **options):
        return {key[:2] for key in modifiers(small(b.normsys("x", *arguments, **options)))}

    assert places(0.1) == {("SR", "signal"), ("SR", "top"), ("CR", "top")}
    assert places(0.1, channels="S*", exclude="signal") == {("SR", "top")}
    assert places({"top": 0.1}, channels="control") == {("CR", "top")}
    assert places(lambda _, sample: 0.1 if sample == "signal" else None) == {("SR", "signal")}


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: b.normsys("x", 0.1, samples="tpo"), "sample 'tpo'.*Did you mean 'top'"),
        (lambda: b.normsys("x", 0.1, sample="top"), "unknown option 'sample'.*'samples'"),
        (lambda: b.normsys("x", 0.1, samples="signal", channels="CR"), "is in no sample"),
        (lambda: b.normsys("x", 1.1), "0.1 for 10%, or factors"),
        (lambda: b.normsys("x", up=2.5), "Give down too"),
        (lambda: b.normsys("x", up=1.1, down=0), "positive"),
        (lambda: b.normsys("x", {"top": 0.1, "SR": 0.2}), "two values"),
        (lambda: b.normsys("x", {("CR", "signal"): 0.1}), r"no \(channel, sample\)"),
        (lambda: b.normsys(0.1), "has no name"),
        (lambda: [b.normsys("x", 0.1), b.normsys("x", 0.2, samples="top")], "repeats modifier"),
        (lambda: [b.normsys("x", 0.1), b.normfactor("x")], "cannot share"),
        (lambda: [b.lumi(0.1, samples="top"), b.lumi(0.2, samples="signal")], "other settings"),
        (lambda: b.histosys("x", [1, 2], channels="SR"), "one histogram for"),
        (lambda: b.histosys("x", {"CR": [1, 2]}), "2 bins, but the channel has 1"),
        (lambda: b.histosys("x", {"SR": [1, 2]}, {"CR": [1]}), "only one of up and down"),
        (lambda: b.histosys("x", lambda *_: [1, np.nan]), "'signal'.*nan in bin 1"),
        (lambda: b.shapefactor("x", samples="top"), "same binning"),
        (lambda: b.staterror({"CR": -1}), "0 or more"),
        (lambda: b.normfactor("x", init=7, bounds=(0, 5)), "outside its bounds"),
        (lambda: b.sample("w", {"SR": ["1", "2"]}), "one number for each bin"),
        (lambda: b.sample("w", {"CR": 1}, color="tael"), "Did you mean 'teal'"),
        (lambda: b.sample("top", {"CR": 1}), "Declare it once"),
        (lambda: b.channel("VR", [1]), "has no sample"),
        (lambda: b.channel("VR", [-1]), "negative count"),
        (lambda: [b.channel("VR", [1], edges=[0, 1, 2]), b.sample("w", {"VR": 1})], "3 edges"),
        (lambda: b.measurement("m", "mu"), "'mu', which no sample has"),
        (lambda: [b.lumi(0.1), b.measurement("m", None, fixed={"lumi": [1, 1]})], "2 values"),
    ],
)
def test_a_mistake_names_its_own_line(declare, words):
    line = f"{inspect.getsourcefile(declare)}:{declare.__code__.co_firstlineno}: "
    with pytest.raises(hl.WorkspaceError, match=words) as raised:
        small(declare())
    assert str(raised.value).startswith(line)


def test_an_error_in_a_users_function_says_what_was_asked():
    with pytest.raises(KeyError) as raised:
        small(b.histosys("JES", lambda channel, _: {}[channel]))
    assert "'JES' asked for this for sample 'signal' in channel 'SR'" in raised.value.__notes__[0]


@pytest.mark.parametrize("name", ["w.json", "w.json.gz"])
def test_saving_keeps_the_document_and_the_side_file(name, tmp_path):
    workspace = alone(weighted(), b.normsys("x[1]", 0.1, label="X", group="G"), blind=True)
    for _ in range(2):
        workspace.save(tmp_path / name)
    loaded = hl.load(tmp_path / name)
    assert (loaded.digest(), loaded.presentation) == (workspace.digest(), workspace.presentation)
    assert list(loaded.blinded) == ["SR"]
    assert (loaded.presentation.groups, loaded.presentation.parameter("x[1]")) == (
        {"G": ("x[1]",)},
        "X",
    )


def test_saving_replaces_both_files_or_neither(tmp_path, monkeypatch):
    def contents():
        return {file.name: file.read_text() for file in tmp_path.iterdir()}

    alone(weighted()).save(tmp_path / "w.json")
    before, other = contents(), alone([1, 2, 3])
    with pytest.raises(hl.HistlikeError, match="overwrite=True"):
        other.save(tmp_path / "w.json")
    calls = []

    def fail_on_the_second_file(descriptor):
        calls.append(descriptor)
        if len(calls) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_on_the_second_file)
    with pytest.raises(hl.HistlikeError, match="No space"):
        other.save(tmp_path / "w.json", overwrite=True)
    assert contents() == before
    other.save(tmp_path / "w.json", overwrite=True)
    assert json.loads(contents()["w.meta.json"]) == hl.Presentation().to_json()
