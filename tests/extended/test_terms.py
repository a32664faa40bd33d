"""A sample's `terms`, against NumPy and against a sample for each term."""

import copy
import json

import numpy as np
import pytest
from helpers import modifier

import histlike as hl
from histlike.formats.terms import as_samples

FORMULAS = {
    "a": lambda p: p["a"],
    "b": lambda p: p["b"],
    "a**2": lambda p: p["a"] ** 2,
    "a * b": lambda p: p["a"] * p["b"],
    "sin('c-1') * jes": lambda p: np.sin(p["c-1"]) * p["jes"],
    "mu": lambda p: p["mu"],
    "jer": lambda p: p["jer"],
}


def document(seed=0, keys=tuple(FORMULAS), mc="staterror"):
    """Return two channels, whose signal has terms, every kind of modifier and an empty bin."""
    random, channels = np.random.default_rng(seed), []
    for name in "AB":
        nominal = random.uniform(20, 60, 5) * [1, 1, 0, 1, 1]
        shapes = [
            modifier(
                key,
                "histosys",
                {
                    "hi_data": (nominal * random.uniform(0.9, 1.2, 5) + 0.5).tolist(),
                    "lo_data": (nominal * random.uniform(0.8, 1.1, 5)).tolist(),
                },
            )
            for key in ("jes", "jer")
        ]
        signal = {
            "name": "signal",
            "data": nominal.tolist(),
            "modifiers": [
                *shapes,
                modifier("mu", "normfactor"),
                modifier("xsec", "normsys", {"hi": 1.1, "lo": 0.85}),
                modifier(f"mc{name}", mc, (0.05 * nominal).tolist()),
            ],
            "terms": {key: random.normal(0, 2, 5).tolist() for key in keys},
        }
        other = [modifier("k", "normfactor")]
        if mc == "staterror":
            other.append(modifier(f"mc{name}", mc, [3] * 5))
        background = {"name": "b", "data": random.uniform(80, 99, 5).tolist(), "modifiers": other}
        channels.append({"name": name, "samples": [signal, background]})
    return {
        "channels": channels,
        "observations": [{"name": n, "data": random.poisson(125, 5).tolist()} for n in "AB"],
        "measurements": [{"name": "m", "config": {"poi": "a", "parameters": []}}],
        "version": "histlike-1",
    }


def point(model, seed):
    values = model.nominal + np.random.default_rng(seed).normal(0, 0.3, len(model.labels))
    return np.where(model.parameters.fixed, model.nominal, values)


def by_hand(channel, p):
    """Return the signal's yields under codes 0 and 1."""
    sample = channel["samples"][0]
    nominal, shift = np.array(sample["data"]), 0
    for each in sample["modifiers"][:2]:
        alpha = p[each["name"]]
        shift += abs(alpha) * (each["data"]["hi_data" if alpha > 0 else "lo_data"] - nominal)
    added = sum(FORMULAS[key](p) * np.array(each) for key, each in sample["terms"].items())
    relative = np.divide(shift, nominal, out=np.zeros(5), where=nominal != 0)
    template = np.where(nominal != 0, (nominal + added) * (1 + relative), added + shift)
    gammas = [p[f"mc{channel['name']}[{i}]"] for i in range(5)]
    return template * p["mu"] * (1.1 if p["xsec"] > 0 else 0.85) ** abs(p["xsec"]) * gammas


@pytest.mark.parametrize("seed", range(4))
def test_a_histosys_is_relative_to_the_yields_with_their_terms(seed):
    source = document(seed)
    model = hl.load(source).model(normsys="code1", histosys="code0")
    values = point(model, seed)
    found = model.expected_yields(values)
    for channel in source["channels"]:
        assert list(found[channel["name"]]) == ["b", "signal"]
        expected = by_hand(channel, dict(zip(model.labels, values, strict=True)))
        assert found[channel["name"]]["signal"] == pytest.approx(expected, rel=1e-12)


def with_forms_of_datacards(source):
    modifiers = source["channels"][0]["samples"][0]["modifiers"]
    modifiers[0]["data"]["smooth_within"] = 0.5
    modifiers.append(modifier("added", "additive_staterror", {"bin": 1, "error": 3}))
    return source


def test_terms_become_samples_beside_the_forms_of_datacards():
    source = with_forms_of_datacards(document())
    source["measurements"][0]["config"]["parameters"] = [{"name": "a", "bounds": [[None, 4]]}]
    workspace = hl.load(source)
    assert same_likelihood(workspace, as_samples(workspace, by_sign=False)[0])


@pytest.mark.parametrize("mu", [None, 0.0])
@pytest.mark.parametrize("seed", range(3))
def test_derivatives_match_differences(seed, mu):
    model = hl.load(with_forms_of_datacards(document(seed))).model()
    values, free = point(model, seed), np.flatnonzero(~model.parameters.fixed)
    if mu is not None:
        values[model.parameters.index("mu")] = mu
    steps = 1e-5 * np.eye(len(values))[free]
    slopes = [model.twice_nll(values + h) - model.twice_nll(values - h) for h in steps]
    bends = np.array([model.gradient(values + h) - model.gradient(values - h) for h in steps])
    assert model.gradient(values)[free] == pytest.approx(np.divide(slopes, 2e-5), abs=1e-5)
    assert model.hessian(values)[free][:, free] == pytest.approx(bends[:, free] / 2e-5, abs=1e-5)


def test_a_linear_term_is_measured_as_in_closed_form():
    sample = {"name": "s", "data": [10, 0], "modifiers": [], "terms": {"c": [2, -1]}}
    source = document() | {
        "channels": [{"name": "x", "samples": [sample]}],
        "observations": [{"name": "x", "data": [4, 3], "sigmas": [1, 1]}],
        "measurements": [{"name": "m", "config": {"poi": "c", "parameters": []}}],
    }
    best = hl.fit(hl.load(source))
    assert (best["c"], best.uncertainty("c")) == pytest.approx((-3, 5**-0.5))
    band = hl.yields(hl.load(source)).channels[0].postfit.total.uncertainties
    assert band == pytest.approx(np.array([2, 1]) * 5**-0.5)


def same_likelihood(before, after, names=None):
    first, second, names = before.model(), after.model(), names or {}
    differences = []
    for seed in range(4):
        values = point(first, seed)
        named = {
            names.get(label, label): value
            for label, value in zip(first.labels, values, strict=True)
            if label not in first.parameters.formulas
        }
        differences.append(first.twice_nll(values) - second.twice_nll(named))
    return np.ptp(differences) < 1e-7


@pytest.mark.parametrize("mc", ["staterror", "shapesys"])
def test_terms_are_converted_to_hs3_exactly(tmp_path, mc):
    given = document(keys=["a", "b", "a**2", "a * b", "mu", "jer"], mc=mc)
    for channel in given["channels"]:
        channel["clip_samples"] = True  # as ROOT always does
    source = hl.load(given)
    result = hl.convert_file(source, tmp_path / "out.hs3.json")
    assert "Each term of 'signal' is written as a sample of its own." in result.warnings
    assert same_likelihood(source, hl.load(tmp_path / "out.hs3.json"))


def test_pyhf_gets_linear_terms_and_no_others(tmp_path):
    pyhf = pytest.importorskip("pyhf")
    source = hl.load(document(keys=["a", "b"]))
    hl.convert_file(source, tmp_path / "out.json", to="pyhf")
    pdf = pyhf.Workspace(json.loads((tmp_path / "out.json").read_text())).model()
    model = source.model()
    values = point(model, 1)
    theirs = [values[model.labels.index(name)] for name in pdf.config.par_names]
    assert pdf.expected_actualdata(theirs) == pytest.approx(model.asimov(values)[:10])
    with pytest.raises(hl.HistlikeError, match="Nothing is written"):
        hl.convert_file(document(keys=["a", "a**2"]), tmp_path / "no.json", to="pyhf")
    with pytest.raises(hl.HistlikeError, match="the terms of 'signal'"):
        hl.to_pyhf(model)


def test_renaming_rewrites_the_terms():
    source, names = hl.load(document()), {"a": "c-a", "c-1": "a", "jes": "scale"}
    renamed = source.rename(modifiers=names)
    assert "'c-a' * b" in renamed.to_json()["channels"][0]["samples"][0]["terms"]
    assert renamed.model().pois == ("c-a",)
    assert same_likelihood(source, renamed, names)


def test_pruning_a_parameter_drops_its_terms():
    source = hl.load(document(keys=["a", "b", "a**2", "a * b"]))
    pruned = source.prune(modifiers=["b"])
    assert list(pruned.to_json()["channels"][0]["samples"][0]["terms"]) == ["a", "a**2"]
    assert same_likelihood(pruned, source)
    assert source.prune(modifiers=["a", "b"]).to_json()["version"] == "1.0.0"


def test_a_combination_shares_the_coefficients():
    source = hl.load(document(keys=["a", "a**2"]))
    halves = [source.prune(channels=[name]) for name in "AB"]
    joined = halves[0].combine(halves[1], join="outer")
    assert any("correlates" in note and "'a'" in note for note in joined.notes)
    assert same_likelihood(source, joined)


def test_diff_compares_terms_by_meaning():
    first = document(keys=["a", "a * b"])
    second = copy.deepcopy(first)
    terms = second["channels"][0]["samples"][0]["terms"]
    terms |= {"(a*b)": terms.pop("a * b"), "b": [0] * 5}
    assert hl.diff(first, second).same
    terms["a"][0] += 1
    terms["b"][1] = 1
    found = [(each.change, each.what, each.name) for each in hl.diff(first, second).differences]
    assert found == [("changed", "term", "a"), ("added", "term", "b")]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"a^2": [1] * 5}, "has the term 'a\\^2', whose formula has a \\^"),
        ({"a": [1] * 4}, "has 4 values in the term 'a', but the channel has 5 bins"),
        ({"a": [1, 1, 1, 1, "1"]}, "where a finite number belongs"),
        ({"mcA": [1] * 5}, "one component per bin"),
        ({"mcA[7]": [1] * 5}, "unknown name 'mcA\\[7\\]'"),
        ([1, 2], "where an object belongs"),
    ],
)
def test_faulty_terms_are_explained(terms, message):
    source = document()
    source["channels"][0]["samples"][0]["terms"] = terms
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load(source)


def test_terms_need_the_extended_version():
    with pytest.raises(hl.WorkspaceError, match="has 'terms', which version"):
        hl.load(document() | {"version": "1.0.0"})
