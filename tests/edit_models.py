"""Seeded random searches to edit, and comparisons with the models that are written out by hand."""

import copy

import helpers as h
import numpy as np
import pytest
from oracles import pyhf_model

import histlike as hl

SEEDS = range(3)
N_BINS = 6
EDGES = [0, 10, 20, 40, 70, 100, 200]
SIDE_FILE = {
    "title": "A search",
    "channels": {
        "CR": {"role": "control", "label": "Top region", "edges": EDGES, "axis": "mass"},
        "SR": {"role": "signal", "edges": EDGES},
    },
    "samples": {"top": {"label": "Top pairs", "color": "teal"}, "w": {"color": "red"}},
    "parameters": {"JES": {"text": "Jet scale", "math": "$j$ scale"}, "k": "Top factor"},
    "groups": {"Jets": ["JES", "JER"], "Theory": ["xsec*"]},
}


def search(seed, n_bins=N_BINS):
    """Return a plain workspace of two channels, with every modifier type but the shapefactor."""
    random = np.random.default_rng(seed)

    def sample(name, size, *modifiers):
        yields = size * random.uniform(0.5, 1.5, n_bins)
        shapes = [
            h.histosys(each, *(yields * random.uniform(0.85, 1.15, (2, n_bins))).tolist())
            for each in ("JES", "JER")
        ]
        norms = [
            h.normsys(each, random.uniform(1.02, 1.2), random.uniform(0.8, 0.98))
            for each in ("JES", f"xsec_{name}")
        ]
        errors = (yields * random.uniform(0.05, 0.2, n_bins)).tolist()
        return h.sample(
            name, yields.tolist(), h.lumi(), *shapes, *norms, *(m(errors) for m in modifiers)
        )

    def channel(name):
        def stat(errors):
            return h.staterror(f"stat_{name}", errors)

        samples = [
            sample("signal", 5, lambda _: h.normfactor()),
            sample("top", 40, stat, lambda _: h.normfactor("k")),
            sample("w", 15, stat),
            sample("z", 8, stat, lambda errors: h.shapesys(f"fake_{name}", errors)),
        ]
        return h.channel(name, random.poisson(65, n_bins).tolist(), *samples)

    return h.workspace(channel("CR"), channel("SR"), parameters=[h.lumi_settings()])


def loaded(document):
    return hl.load(document, side_file=SIDE_FILE)


def samples(document, channel=None):
    """Yield each sample after the name of its channel."""
    for each in document["channels"]:
        if channel in (None, each["name"]):
            yield from ((each["name"], sample) for sample in each["samples"])


def sample_of(document, channel, name):
    return next(each for _, each in samples(document, channel) if each["name"] == name)


def data_of(sample, name, kind):
    return next(m["data"] for m in sample["modifiers"] if (m["name"], m["type"]) == (name, kind))


def with_lists(document, channel, of_yields, of_errors):
    """Return a copy with functions applied to a channel's lists of yields, and of errors."""
    document = copy.deepcopy(document)
    for _, sample in samples(document, channel):
        sample["data"] = of_yields(sample["data"])
        for each in sample["modifiers"]:
            if each["type"] == "histosys":
                each["data"] = {key: of_yields(values) for key, values in each["data"].items()}
            elif each["type"] in ("staterror", "shapesys"):
                each["data"] = of_errors(each["data"])
    for each in document["observations"]:
        if channel in (None, each["name"]):
            each["data"] = of_yields(each["data"])
    return document


def random_values(model, seed):
    """Return a value near the start for each label."""
    random = np.random.default_rng(seed)
    steps = np.where(model.nominal == 0, 0.8, 0.04 * model.nominal) * ~model.parameters.fixed
    values = model.nominal + steps * random.uniform(-1, 1, len(steps))
    return {
        n: v
        for n, v in zip(model.labels, values, strict=True)
        if n not in model.parameters.formulas
    }


def assert_as_pyhf(workspace, by_hand):
    """Assert that a workspace has the likelihood which pyhf gives a document."""
    model, (theirs, data) = workspace.model(), pyhf_model(by_hand)
    assert sorted(model.labels) == sorted(theirs.config.par_names)
    for seed in range(2):
        values = random_values(model, seed)
        vector = [values[name] for name in theirs.config.par_names]
        assert model.twice_nll(values) == pytest.approx(
            -2 * theirs.logpdf(vector, data)[0], rel=1e-9
        )


def rates(workspace, values=None):
    """Return the expected total of each channel."""
    by_channel = workspace.model().expected_yields(values)
    return {name: np.sum(list(each.values()), axis=0) for name, each in by_channel.items()}


def assert_same_rates(ours, theirs, rel=1e-9):
    assert ours.keys() == theirs.keys()
    for name in ours:
        assert ours[name] == pytest.approx(theirs[name], rel=rel, abs=1e-7)
