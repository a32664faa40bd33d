"""A small valid workspace of each kind of model, between them with every key of the schema."""

import datacard_models
import extended_models as x
import helpers as h
import spectrum_models as s


def example(name):
    return lambda: h.read(h.EXAMPLES / f"{name}.json")


def terms():
    signal = h.sample("s", [9, 5], h.normsys("theory", 1.1, 0.9))
    signal["terms"] = {"a": [2, 1], "a**2": [1, 3], "a*b": [0.5, -0.5], "b**2": [2, 1]}
    document = h.workspace(h.channel("SR", [31, 14], signal, h.sample("b", [20, 8])), poi="a b")
    return x.extended(document, x.new("a", 0), x.new("b", 0), expressions={"sum": "a + b"})


def datacard():
    return datacard_models.random_document(2, n_channels=1, n_bins=2)


def marked():
    document = x.gaussian(x.two_signals(), CR=[[200, 20], [20, 100]])
    document["channels"][0]["clip_samples"] = True
    document["channels"].append({"name": "VR", "samples": [h.sample("b", [7, 3])]})
    document["observations"].append({"name": "VR", "data": [8, 2], "validation": True})
    document["observations"][0]["blind"] = [2]
    return x.extended(document, interpolation={"normsys": "code1", "histosys": "code0"})


def _few_events():
    return s.events(n_background=25, n_signal=6)


def unbinned():
    signal, background = s.SHAPES["two-tails"][0], s.SHAPES["formula"][0]
    return s.spectrum(signal, background, values=_few_events())


def weighted():
    events = _few_events()
    background = s.SHAPES["bernstein"][0]
    return s.spectrum(
        s.SHAPES["sum"][0], background, values=events, weights=[1.5] * 31, blind=[[150, 155]]
    )


def binned_shapes():
    background = s.envelope(exp=s.FALLING, poly=s.SHAPES["chebyshev"][0]) | {"penalty": 2}
    return s.with_counting_channel(s.spectrum(s.SHAPES["voigtian"][0], background, bins=6))


KINDS = {
    **{name: example(name) for name in ("counting", "control_region", "couplings", "spectrum")},
    **{f.__name__: f for f in (terms, datacard, marked, unbinned, weighted, binned_shapes)},
}
