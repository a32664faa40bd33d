"""Write shape_analysis.json, an invented search for a resonance in one lepton plus jets.

Run it from anywhere: python workspaces/make_shape_analysis.py
"""

from pathlib import Path

import numpy as np

from histlike.workspace.files import readable

SEED = 7
# The data are drawn with these factors on the samples, so the fit has something to find.
TRUE_FACTORS = {"signal": 0.8, "ttbar": 0.94, "Wjets": 1.12, "Zjets": 1.05}
FREE_FACTORS = {"signal": "mu", "ttbar": "k_ttbar", "Wjets": "k_Wjets", "Zjets": "k_Zjets"}
MC_WEIGHT = {"ttbar": 0.15, "Wjets": 0.4, "Zjets": 0.3, "single_top": 0.1, "diboson": 0.05}
FALL = {"ttbar": 3.6, "Wjets": 2.8, "Zjets": 2.6, "single_top": 3.0, "diboson": 2.0}

N_BINS = {"SR": 10, "CR_top": 6, "CR_W": 6, "CR_Z": 4}
TOTAL_YIELDS = {
    "SR": {"signal": 70, "ttbar": 900, "Wjets": 380, "Zjets": 60, "single_top": 150, "diboson": 70},
    "CR_top": {"signal": 4, "ttbar": 7400, "Wjets": 310, "single_top": 620, "diboson": 45},
    "CR_W": {"ttbar": 640, "Wjets": 5200, "Zjets": 270, "single_top": 130, "diboson": 210},
    "CR_Z": {"ttbar": 110, "Zjets": 1900, "diboson": 120},
}

# Systematic: the typical relative change of the normalisation, and of the shape's ends.
DETECTOR = {
    **{f"JES_effective_{n}": (0.03 / n, 0.04 / n) for n in range(1, 7)},
    "JES_flavour_composition": (0.025, 0.03),
    "JES_flavour_response": (0.015, 0.02),
    "JES_pileup": (0.015, 0.015),
    "JES_eta_intercalibration": (0.01, 0.01),
    **{f"JER_{n}": (0.015 / n, 0.03 / n) for n in range(1, 5)},
    **{f"btag_b_{n}": (0.03 / n, 0) for n in range(1, 5)},
    **{f"btag_c_{n}": (0.015 / n, 0) for n in range(1, 4)},
    **{f"btag_light_{n}": (0.02 / n, 0) for n in range(1, 3)},
    "electron_identification": (0.01, 0),
    "electron_scale": (0.004, 0.008),
    "muon_identification": (0.008, 0),
    "muon_scale": (0.003, 0.008),
    "lepton_trigger": (0.01, 0),
    "MET_soft_scale": (0.008, 0.012),
    "MET_soft_resolution": (0.006, 0.012),
    "pileup_reweighting": (0.012, 0),
}
THEORY = {
    "signal": {"scale": (0.05, 0.02), "pdf": (0.04, 0)},
    "ttbar": {
        "generator": (0.05, 0.1),
        "shower": (0.04, 0.08),
        "ISR": (0.03, 0.05),
        "FSR": (0.02, 0.04),
        "pdf": (0.015, 0.02),
    },
    "Wjets": {"scale": (0.06, 0.1), "matching": (0.03, 0.05), "heavy_flavour": (0.1, 0)},
    "Zjets": {"scale": (0.06, 0.08), "matching": (0.03, 0.04), "heavy_flavour": (0.1, 0)},
    "single_top": {"xsec": (0.05, 0), "interference": (0.1, 0.2), "shower": (0.05, 0.06)},
    "diboson": {"xsec": (0.1, 0), "scale": (0.05, 0.08)},
}


def rounded(values, digits=2):
    return np.round(values, digits).tolist()


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def nominal_yields(sample, total, position):
    """Return a peak for the signal, and a falling spectrum for a background."""
    if sample == "signal":
        shape = np.exp(-0.5 * ((position - 0.3) / 0.25) ** 2) + 0.02
    else:
        shape = np.exp(-FALL[sample] * position / 2)
    return total * shape / shape.sum()


def systematic(rng, name, sizes, nominal, position):
    """Yield a change of normalisation and, if it has one, a tilt that keeps the total."""
    norm, tilt = np.array(sizes) * rng.uniform(0.5, 1.4, size=2)
    asymmetry = rng.uniform(0.85, 1.15)
    factors = {"hi": rounded(1 + norm, 4), "lo": rounded(1 - norm * asymmetry, 4)}
    yield modifier(name, "normsys", factors)
    if tilt:
        shape = position + rng.normal(0, 0.4) * position**2
        shift = tilt * nominal * (shape - np.average(shape, weights=nominal))
        hi, lo = rounded(nominal + shift, 3), rounded(nominal - shift * asymmetry, 3)
        yield modifier(name, "histosys", {"hi_data": hi, "lo_data": lo})


def make_sample(rng, channel, name, total, position):
    nominal = np.round(nominal_yields(name, total, position), 2)
    modifiers = [modifier("lumi", "lumi")]
    if name in FREE_FACTORS:
        modifiers.append(modifier(FREE_FACTORS[name], "normfactor"))
    if name in MC_WEIGHT:
        uncertainties = rounded(np.sqrt(nominal * MC_WEIGHT[name]))
        modifiers.append(modifier(f"staterror_{channel}", "staterror", uncertainties))
    theory = {f"{name}_{source}": sizes for source, sizes in THEORY[name].items()}
    for source, sizes in (DETECTOR | theory).items():
        modifiers += systematic(rng, source, sizes, nominal, position)
    return {"name": name, "data": nominal.tolist(), "modifiers": modifiers}


def make_workspace():
    rng = np.random.default_rng(SEED)
    channels, observations = [], []
    for channel, totals in TOTAL_YIELDS.items():
        position = np.linspace(-1, 1, N_BINS[channel])
        samples = [make_sample(rng, channel, *item, position) for item in totals.items()]
        rates = sum(TRUE_FACTORS.get(each["name"], 1) * np.array(each["data"]) for each in samples)
        channels.append({"name": channel, "samples": samples})
        observations.append({"name": channel, "data": rng.poisson(rates).tolist()})
    lumi = {
        "name": "lumi",
        "auxdata": [1.0],
        "sigmas": [0.017],
        "inits": [1.0],
        "bounds": [[0.9, 1.1]],
    }
    return {
        "channels": channels,
        "observations": observations,
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": [lumi]}}],
        "version": "1.0.0",
    }


if __name__ == "__main__":
    Path(__file__).with_name("shape_analysis.json").write_text(readable(make_workspace()) + "\n")
