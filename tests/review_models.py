"""A small search with two signal regions, for the tests of what a review asks of a fit."""

import helpers as h
import numpy as np
import oracles
from iminuit import Minuit

import histlike as hl

SIDE_FILE = {
    "version": "histlike-meta-1",
    "channels": {"CR": {"role": "control"}, "SRa": {"role": "signal"}, "SRb": {"role": "signal"}},
    "groups": {"Jets": ["JES*"], "Theory": ["*_xsec"]},
}
COUNTS = {"CR": [430, 262], "SRa": [71, 40, 24], "SRb": [58], "VR": [150, 41]}
YIELDS = {  # the signal, top and diboson
    "CR": ([0.5, 0.5], [450, 280], [30, 22]),
    "SRa": ([3, 8, 11], [60, 25, 9], [9, 6, 3]),
    "SRb": ([14], [33], [8]),
    "VR": ([0.2, 0.2], [120, 50], [12, 5]),
}


def channel(name, counts, mu="mu", bins=slice(None)):
    signal, top, diboson = (np.array(each, dtype=float)[bins] for each in YIELDS[name])
    tilt = np.linspace(0.02, 0.08, len(YIELDS[name][0]))[bins]
    stat = h.staterror(f"stat_{name}", 0.3 * np.sqrt(top))
    jets = h.histosys("JES_shape", top * (1 + tilt), top * (1 - tilt))
    # The signal lies between the backgrounds, so that those are no run of neighbouring samples.
    return h.channel(
        name,
        np.array(counts, dtype=float)[bins],
        h.sample("diboson", diboson, h.normsys("diboson_xsec", 1.2, 0.8)),
        h.sample("signal", signal, h.normfactor(mu), h.normsys("JES_norm", 1.06, 0.95)),
        h.sample("top", top, h.normfactor("k_top"), jets, stat),
    )


def document(names=("CR", "SRa", "SRb"), **counts):
    return h.workspace(*(channel(name, (COUNTS | counts)[name]) for name in names))


def search(**counts):
    """Return the search with its validation region, roles and groups."""
    whole = document(COUNTS, **counts) | {"version": "histlike-1"}
    whole["observations"][-1]["validation"] = True
    return hl.load(whole, side_file=SIDE_FILE)


class PyhfFit:
    """A fit of pyhf's likelihood by MIGRAD, without bounds on the POIs."""

    def __init__(self, workspace, fixed=None, data=None):
        self.model, observed = oracles.pyhf_model(workspace)
        config, self.data = self.model.config, np.array(observed if data is None else data)
        self.minuit = Minuit(self.twice_nll, config.suggested_init(), name=config.par_names)
        self.minuit.tol, self.minuit.errors = 1e-4, 0.02
        for name, value in (fixed or {}).items():
            self.minuit.fixto(name, value)
        self.minuit.migrad().hesse()
        self.values, self.minimum = np.array(self.minuit.values), self.minuit.fval

    def twice_nll(self, values):
        return -2 * self.model.logpdf(values, self.data)[0]

    def estimate(self, name):
        return self.minuit.values[name], self.minuit.errors[name]

    def changed(self, **values):
        return [values.get(n, x) for n, x in zip(self.minuit.parameters, self.values, strict=True)]

    def bins(self, name):
        return self.model.config.channel_slices[name]
