"""The builder's shapes and unbinned channels."""

import awkward as ak
import hist
import numpy as np
import pytest
import spectrum_models as s

import histlike as hl
from histlike import build as b

EVENTS = np.array(s.events())


def built(channel, *more, signal=None):
    return b.workspace(
        channel,
        b.sample("signal", 20, shape=signal or b.shape("gaussian", mean="mass", sigma=2)),
        b.sample("background", 1, shape=b.shape("exponential", slope="slope")),
        b.normfactor("mu", bounds=(0, 20), samples="signal"),
        b.normfactor("n_bkg", init=300, bounds=(0, 1e6), samples="background"),
        b.parameter("mass", init=125, bounds=(110, 150)),
        b.parameter("slope", init=-0.03, bounds=(-0.5, 0.5)),
        *more,
        poi="mu",
    )


def gg(events=EVENTS, **options):
    return b.unbinned("gg", events, between=(100, 160), observable="m", **options)


@pytest.mark.parametrize("convert", [np.array, list, ak.Array, lambda x: ak.Array({"m": x}).m])
def test_events_come_from_any_array(convert):
    workspace = built(gg(convert(EVENTS), weights=convert(EVENTS / 100), blind=(120, 130)))
    assert hl.diff(workspace, s.spectrum(weights=list(EVENTS / 100), blind=[[120, 130]])).same


def test_flow_drops_events_with_their_weights():
    workspace = built(gg([90, 110, 170], weights=[1, 2, 3], flow="drop"))
    assert workspace.to_json()["observations"] == [{"name": "gg", "events": [110], "weights": [2]}]


def test_a_channel_without_events_is_blind():
    assert built(gg(None)).blinded_ranges == {"gg": ((100, 160),)}


def test_a_binned_channel_takes_its_edges_from_its_histogram():
    histogram = hist.Hist.new.Reg(6, 100, 160).Double().fill(EVENTS)
    assert hl.diff(built(b.channel("gg", histogram, observable="m")), s.spectrum(bins=6)).same


def test_relative_sizes_and_expected_data_follow_the_bin_integrals():
    edges = np.linspace(100, 160, 4)
    workspace = built(
        b.channel("gg", edges=edges), b.shapesys("s", relative=0.1, samples="background")
    )
    p, shares = workspace.measurement().parameters, -np.diff(np.exp(-0.03 * edges))
    assert p.tau[p.components("s")] == pytest.approx(100)
    counts = workspace.to_json()["observations"][0]["data"]
    assert counts == pytest.approx(300 * shares / shares.sum())


def test_shapes_differ_by_channel_and_parameters_take_constraints():
    core = b.shape("gaussian", mean="mass * (1 + 0.01*scale)", sigma=2)
    both = b.shape(
        "sum", shapes={"a": core, "b": b.shape("power", exponent=1)}, fractions={"a": 0.9}
    )
    workspace = built(
        gg(),
        b.unbinned("zz", [111], between=(105, 140)),
        b.parameter("scale", sigma=1),
        b.normfactor("k", sigma=0.1, samples="signal"),
        signal={"gg": core, "zz": both},
    )
    assert [each.samples[1].shape.type for each in workspace.channels] == ["gaussian", "sum"]
    p = workspace.measurement().parameters
    rows = [[each[p.index(n)] for each in (p.auxdata, p.sigma, p.lower)] for n in ("scale", "k")]
    assert rows == [[0, 1, -5], [1, 0.1, 0.5]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: gg(ak.Array([[110, 111], [112]])), "ak.flatten"),
        (lambda: gg(ak.Array([110, None])), "ak.drop_none"),
        (lambda: gg(blind=[3]), r"a range such as \(120, 130\)"),
        (lambda: b.unbinned("gg", between=(2, 1)), "the lower one first"),
        (lambda: b.shape("gauss"), "Give one of 'gaussian'"),
        (lambda: built(gg([99])), "channel 'gg' has 99.0 as events.0.* outside the range"),
        (lambda: built(gg(weights=[1])), "1 weight for 320 events"),
        (lambda: built(gg(), b.sample("flat", [3], channels="gg")), "no shape for sample 'flat'"),
        (lambda: built(gg(), signal=s.PEAK), "Give what shape.. returns"),
        (lambda: built(gg(), signal=b.shape("gaussian", mean="mass")), "without 'sigma'"),
        (lambda: built(gg(), signal=b.shape("power", exponent="mass+k")), "unknown name 'k'"),
        (lambda: built(b.channel("gg", [1, 2])), "has shapes, but no edges"),
    ],
)
def test_a_mistake_names_its_line(mistake, message):
    with pytest.raises(hl.WorkspaceError, match=rf"test_building.py:\d+: .*{message}"):
        mistake()
