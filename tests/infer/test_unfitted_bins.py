"""Blinded bins and validation regions, with every verb that examines a fit."""

import math

import helpers as h
import pytest
from extended_models import extended
from searches import patchset

import histlike as hl
from histlike.infer.measure.gather import gather
from histlike.present.tabulate import tables_of


def document(blinded=30, validation=260, signal=True):
    def region(name, counts, events, signals):
        top = h.sample("top", events, h.normfactor("k"), h.normsys(f"x_{name}", 1.05, 0.95))
        return h.channel(name, counts, top, *[h.sample("s", signals, h.normfactor())] * signal)

    found = extended(
        h.workspace(
            region("CR", [110], [100.0], [0.0]),
            region("SR", [48, blinded, 12], [40.0, 20.0, 3.0], [4.0, 9.0, 5.0]),
            region("VR", [validation], [200.0], [1.0]),
        )
    )
    found["observations"][1]["blind"] = [1]
    found["observations"][2]["validation"] = True
    return found


VERBS = {
    "yields": hl.yields,
    "gof": hl.gof,
    "check": hl.check,
    "summary": lambda model: hl.summary(model, ["mu", "k"], breakdowns=True),
    "compatibility": lambda model: hl.compatibility(model, ["mu", "k"]),
    "report": lambda model: gather(model, workers=1),
    "templates": lambda model: hl.templates(model, "x_VR"),
    "posterior": lambda model: hl.posterior(model, draws=200, seed=1, workers=1),
}


@pytest.mark.parametrize("name", VERBS)
def test_neither_changes_a_result(name):
    def answer(**counts):
        result = VERBS[name](hl.load(document(**counts)).model())
        return result.to_json(), repr(result)

    first = answer()
    assert answer(blinded=0) == first
    assert (answer(validation=900) == first) == (name not in ("yields", "report"))


def test_yields_show_what_is_not_blinded():
    result = hl.yields(hl.load(document()).model())
    assert result["SR"].observed.tolist() == pytest.approx([48, math.nan, 12], nan_ok=True)
    assert [channel.fitted for channel in result.channels] == [True, True, False]
    assert result["VR"].observed == 260
    best = hl.fit(hl.load(document()).model())
    assert result["VR"].postfit.total.sum == pytest.approx(200 * best["k"] + best["mu"])
    regions, *by_bin = tables_of(result)
    assert regions.rows[-1][3:5] == ["blinded", "blinded"]
    (own,) = (table for table in by_bin if table.title == "Yields in SR")
    assert [str(row[-1]) for row in own.rows] == ["48", "blinded", "12"]
    hl.plot(result)


@pytest.mark.parametrize(
    "verb",
    [
        lambda *files: hl.grid(*files, limits=True),
        lambda *files: hl.look_elsewhere(*files, toys=200, seed=1, workers=1),
    ],
)
def test_searches(verb):
    def answer(**counts):
        plain = document(**counts, signal=False)
        patches = {(0, 0): []}
        for mass, events in (1, [1, 9, 3]), (2, [5, 2, 8]):
            value = h.sample("s", events, h.normfactor())
            patches[mass, 0] = [{"op": "add", "path": "/channels/1/samples/1", "value": value}]
        return verb(plain, patchset(plain, patches)).to_json()

    first = answer()
    assert first == answer(blinded=0) == answer(validation=900)
    assert first["failed"] == []
    assert {point.get("CLs_obs", point.get("z")) for point in first["points"]} == {None}
