"""Merging samples, and scaling a model for a projection."""

import math
from dataclasses import replace

import datacard_models as d
import edit_models as m
import extended_models as e
import helpers as h
import numpy as np
import pytest
import spectrum_models as s

import histlike as hl


@pytest.mark.parametrize("seed", m.SEEDS)
def test_samples_with_one_normalisation_merge_exactly(seed):
    document = m.search(seed)
    for channel in "CR", "SR":
        w, z = (m.sample_of(document, channel, name) for name in "wz")
        z["modifiers"] = [x for x in z["modifiers"] if x["type"] in ("histosys", "staterror")]
        z["modifiers"] += [x for x in w["modifiers"] if x["type"] in ("normsys", "lumi")]
    result = m.loaded(document).merge_samples(["w", "z"], into="V")
    m.assert_as_pyhf(result, document)
    assert [each.name for each in result.channels[0].samples] == ["V", "signal", "top"]
    assert result.presentation.sample("V").color == "red"
    assert not any("differ" in note for note in result.notes)


@pytest.mark.parametrize("seed", m.SEEDS)
@pytest.mark.parametrize("is_card", [False, True])
def test_unlike_samples_keep_their_sum_at_one_sigma(seed, is_card):
    workspace = hl.load(d.random_document(seed) if is_card else m.search(seed))
    result = workspace.merge_samples("[wz]", into="w")
    names = d.SYSTEMATICS if is_card else ("JES", "JER", "xsec_w", "xsec_z")
    for values in {}, *({name: side} for name in names for side in (1, -1)):
        m.assert_same_rates(m.rates(result, values), m.rates(workspace, values))
    assert "nearly their sum" in result.notes[1]


def test_merged_mc_errors_add_in_quadrature():
    def sample(name, y, error, count):
        modifiers = h.shapesys(f"sys_{name}", [error]), d.counted(f"n_{name}", 0, count)
        return d.sample(name, [y], *modifiers, d.additive(f"e_{name}", 0, error))

    bounds = {"name": "n_a", "bounds": [[0, 9]]}
    document = d.document(
        {"A": ([9], [sample("a", 6, 3, 4), sample("b", 8, 4, 4)])}, bounds, poi=""
    )
    modifiers = h.shapesys("sys_a", [5]), d.counted("n_a", 0, 14**2 / 25), d.additive("e_a", 0, 5)
    wanted = d.document({"A": ([9], [d.sample("all", [14], *modifiers)])}, poi="")
    assert hl.diff(hl.load(document).merge_samples("*", into="all"), wanted).same


def test_terms_and_shapes_merge_exactly():
    a = h.sample("a", [5, 6]) | {"terms": {"c*c": [1, 2], "c": [1, 0]}}
    b = h.sample("b", [1, 1]) | {"terms": {"c * c": [3, 3]}}
    terms = hl.load(e.extended(h.workspace(h.channel("A", [5, 5], a, b), poi="c")))
    m.assert_same_rates(m.rates(terms.merge_samples("*", into="x"), {"c": 2}), {"A": [24, 27]})
    document = s.spectrum()
    document["channels"][0]["samples"][0]["modifiers"] = [s.factor("n_bkg")]
    spectrum, values = hl.load(document), {"mass": 123, "slope": -0.02, "n_bkg": 15}
    merged = spectrum.merge_samples("*", into="x").model()
    assert merged.twice_nll(values) == pytest.approx(spectrum.model().twice_nll(values), rel=1e-10)


@pytest.mark.parametrize("seed", m.SEEDS)
def test_scale_as_by_hand(seed):
    document = m.search(seed)
    result = m.loaded(document).scale(
        3, systematics={"*": 0.5, "Theory": 0.2, "JER": 1}, mc_stat=0.25
    )
    wanted = m.with_lists(
        document, None, lambda v: [3 * y for y in v], lambda v: [0.75 * y for y in v]
    )
    for _, sample in m.samples(wanted):
        for name, factor in ("JES", 0.5), (f"xsec_{sample['name']}", 0.2):
            data = m.data_of(sample, name, "normsys")
            data.update({side: 1 + factor * (data[side] - 1) for side in data})
        data = m.data_of(sample, "JES", "histosys")
        data.update({side: (np.add(data[side], sample["data"]) / 2).tolist() for side in data})
    wanted["measurements"][0]["config"]["parameters"] = [h.lumi_settings(0.01)]
    m.assert_as_pyhf(result, wanted)
    assert result.presentation == replace(m.loaded(document).presentation, scaled_data=True)


def test_without_uncertainties_the_error_falls_as_the_root_of_the_luminosity():
    workspace = hl.load(m.search(0))
    errors = [
        hl.fit(workspace.scale(lumi, systematics={"*": 0}, mc_stat=0), asimov=True).uncertainty("k")
        for lumi in (1, 16)
    ]
    assert errors[0] / errors[1] == pytest.approx(4, rel=1e-4)


@pytest.mark.parametrize("seed", m.SEEDS)
def test_every_rate_of_a_card_scales_and_mc_errors_shrink(seed):
    workspace = hl.load(d.random_document(seed))
    values = m.random_values(workspace.model(), seed)
    wanted = {name: 5 * each for name, each in m.rates(workspace, values).items()}
    m.assert_same_rates(m.rates(workspace.scale(5), values), wanted)
    result = workspace.scale(systematics={"k": 0.5, "a": 0.5}, mc_stat=0.5)
    for before, after in zip(
        workspace.channels[0].samples, result.channels[0].samples, strict=True
    ):
        assert after.additive.sizes == pytest.approx(before.additive.sizes / 2)
        assert after.counted.sizes == pytest.approx(before.counted.sizes * 4)
    assert result.channels[0].samples[0].normsys.hi == pytest.approx([1.1**0.5])
    (entry,) = result.to_json()["measurements"][0]["config"]["parameters"]
    assert (entry["sigmas"], entry["sigmas_below"]) == ([0.1], [0.05])
    assert not workspace.scale(mc_stat=0).channels[0].samples[1].counted.names


def test_a_poisson_constraint_keeps_its_centre():
    control = {"name": "n", "constraint": "poisson", "auxdata": [9], "factors": [1], "inits": [9]}
    document = e.extended(
        h.workspace(h.channel("A", [5], h.sample("b", [0.5], h.normfactor("n"))), poi=""), control
    )
    parameters = hl.load(document).scale(systematics={"n": 1 / 3}).measurement().parameters
    assert parameters.centres(parameters.auxdata) == pytest.approx([9])
    assert parameters.widths(parameters.auxdata) == pytest.approx([1])


def test_samples_channels_and_kept_data():
    workspace = hl.load(m.search(0))
    result = workspace.scale(2, samples={"sig*": 1.5}, channels="SR", keep_data=True)
    before, after = (each.model().expected_yields() for each in (workspace, result))
    assert after["SR"]["signal"] == pytest.approx(3 * before["SR"]["signal"])
    assert after["SR"]["top"] == pytest.approx(2 * before["SR"]["top"])
    assert after["CR"]["signal"] == pytest.approx(before["CR"]["signal"])
    assert result.to_json()["observations"] == workspace.to_json()["observations"]


def test_terms_shapes_and_gaussian_data_scale():
    sample = h.sample("b", [9, 8]) | {"terms": {"c": [1, 2]}}
    document = e.extended(h.workspace(h.channel("A", [10, 7], sample), poi="c"))
    document["observations"][0]["sigmas"] = [1, 2]
    workspace = hl.load(document)
    before, after = hl.fit(workspace), hl.fit(workspace.scale(4, channels="A"))
    assert (after["c"], after.uncertainty("c")) == pytest.approx(
        (before["c"], before.uncertainty("c") / 2)
    )
    with pytest.raises(hl.WorkspaceError, match=r"are Gaussian.* Name the channels"):
        workspace.scale(4)
    spectrum = hl.load(s.spectrum())
    errors = [hl.fit(w, asimov=True).uncertainty("mu") for w in (spectrum, spectrum.scale(4))]
    assert errors[0] / errors[1] == pytest.approx(2, rel=1e-3)
    assert spectrum.scale(4).blinded == {"gg": (0,)}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda w: w.merge_samples(["w", "top"], into="x"),
            "only some of them have the factor 'k'",
        ),
        (lambda w: w.merge_samples(["w", "z"], into="top"), "a sample 'top' already"),
        (lambda w: w.merge_samples("w", into="x"), "two or more"),
        (lambda w: w.merge_samples(["w", "topp"], into="x"), "Did you mean 'top'"),
        (lambda w: w.scale(0), "luminosity is 0"),
        (lambda w: w.scale(math.inf), "a number from 1e-15 to"),
        (lambda w: w.scale(mc_stat=-1), "Give 0, or a number"),
        (lambda w: w.scale(systematics={"Theroy": 0.5}), "Did you mean 'Theory'"),
        (lambda w: w.scale(systematics={"k": 0.5}), "no uncertainty to scale"),
        (lambda w: w.scale(systematics={"JES": 0.5}), "also reads 'JES'"),
    ],
)
def test_refusals(edit, message):
    with pytest.raises(hl.HistlikeError, match=message):
        edit(m.loaded(e.extended(m.search(0), expressions={"twice": "2 * JES"})))
