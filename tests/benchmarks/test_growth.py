"""The short cuts that large models take give the answers of the long ways."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import histlike as hl
from histlike._util.json_text import indented
from histlike.minimize.fitter import Fitter
from histlike.workspace.edit.smooth import local_fits

pytest.importorskip("uproot")
from benchmarks.kinds import KINDS, Size, histfactory, shapes

SHAPES = KINDS["shapes"][0]._replace(events=500)


@pytest.fixture
def fits(monkeypatch):
    """A list that gains an entry for each fit that is made singly."""
    made, fit = [], Fitter.fit
    monkeypatch.setattr(Fitter, "fit", lambda *given: made.append(None) or fit(*given))
    return made


@pytest.mark.parametrize("decades", [1, 25])
@pytest.mark.parametrize("bandwidth", [5.5, 40, 700, np.inf])
def test_wide_smoothing_is_the_weighted_line_through_each_bin(bandwidth, decades):
    random, x = np.random.default_rng(1), np.arange(300)
    ratios, weights = random.normal(size=(2, 300)), np.logspace(decades, 0, 300)
    weights[[7, 100, 101]] = 0
    found = local_fits(ratios, weights, bandwidth)[0]
    for at in (0, 3, 150, 299):
        near = weights * np.clip(1 - np.abs((x - at) / bandwidth) ** 3, 0, 1) ** 3
        wanted = np.polyfit(x - at, ratios.T, 1, w=near**0.5)[1]
        assert found[:, at] == pytest.approx(wanted, rel=1e-7, abs=1e-9)


def test_a_common_value_takes_few_fits_however_many_channels(fits):
    workspace = hl.load(histfactory(Size(bins=3, channels=30, systematics=4, pois=1)))
    result = hl.poi_by_channel(workspace)
    assert len(result.channels) > 10
    assert len(fits) < 40
    common = list(result.compatibility.tested.values())
    assert common == pytest.approx([result.combined.value] * len(common), 1e-3)


@pytest.mark.parametrize("document", [histfactory(Size(pois=5)), shapes(SHAPES._replace(pois=5))])
def test_many_pois_together_get_the_answers_of_each_alone(document):
    model = hl.load(document).model()
    together = hl.summary(model, breakdowns=True)
    for estimate in together.pois:
        alone, found = hl.breakdown(model, poi=estimate.name), together.breakdowns[estimate.name]
        assert found.warnings == alone.warnings
        for part in (alone.total, alone.statistical, alone.systematic, *alone.groups):
            numbers = [[each.up, each.down, each.shifted] for each in (part, found[part.name])]
            assert numbers[1] == pytest.approx(numbers[0], abs=2e-3 * alone.total.up)
        interval = hl.interval(model, estimate.name)
        assert estimate.pieces[0] == pytest.approx((interval.lower, interval.upper), abs=1e-4)


def test_a_spectrum_before_the_fit_is_that_of_its_channel_alone():
    document = shapes(SHAPES._replace(channels=4))
    document["channels"][1]["samples"][0]["modifiers"].append(
        {"name": "stat", "type": "staterror", "data": [1.0] * SHAPES.bins}
    )
    whole = hl.load(document)
    alone = whole.prune(channels=["c0", "c1", "c3"])
    for verb, read in (
        (hl.yields, lambda found: found["c2"].spectrum.prefit.total.uncertainties),
        (
            lambda each: hl.templates(each, "scale0"),
            lambda found: [t.up for t in found.templates if t.channel == "c2"],
        ),
    ):
        assert np.array(read(verb(whole))) == pytest.approx(np.array(read(verb(alone))), rel=1e-8)


_SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=3)
_FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(st.recursive(_SCALARS | _FINITE, lambda x: st.lists(x) | st.dictionaries(st.text(), x)))
def test_indented_json_is_that_of_the_standard_library(value):
    assert indented(value) == json.dumps(value, indent=4, sort_keys=True)
