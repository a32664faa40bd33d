"""Write the examples of an EFT fit, a morphing and an unfolding. Run it from anywhere."""

import json
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from histlike import build as b


def eft():
    """Top pairs in six bins of mass. The linear terms cannot tell ctq8 from cQq8."""
    sm = np.array([5200, 3100, 1400, 520, 160, 40])
    growth = np.array([0.02, 0.04, 0.07, 0.12, 0.2, 0.35])
    octet, square = (sm * 0.5 * growth).round(1), (sm * 3 * growth**2).round(1)
    return b.workspace(
        b.channel(
            "mtt",
            [5935, 3420, 1571, 570, 186, 57],
            edges=[400, 500, 650, 850, 1100, 1500, 2000],
            axis=("mtt [GeV]", r"$m_{t\bar{t}}$ [GeV]"),
        ),
        b.eft(
            "ttbar",
            sm,
            linear={"ctG": (sm * (0.3 - 0.3 * growth)).round(1), "ctq8": octet, "cQq8": octet},
            quadratic={"ctG": (sm * (0.04 + growth)).round(1), "ctq8": square, "cQq8": square},
            cross={("ctG", "ctq8"): 0.2 * octet, ("ctG", "cQq8"): 0.2 * octet},
            bounds=(-10, 10),
        ),
        b.sample("others", [620, 340, 130, 45, 12, 3]),
        b.lumi(0.017),
        b.normsys("ttbar_xsec", 0.04, samples="ttbar", group="Theory"),
        b.normsys("others_xsec", 0.15, samples="others", group="Theory"),
        b.histosys("JES", (sm * (0.99 + 0.2 * growth)).round(1), samples="ttbar", group="Jets"),
        b.parameter("ctG", label=("ctG", r"$c_{tG}$")),
        b.parameter("ctq8", label=("ctq8", r"$c_{tq}^{8}$")),
        b.parameter("cQq8", label=("cQq8", r"$c_{Qq}^{8}$")),
    )


def morphing():
    """A mass peak, simulated at five masses. The data are drawn at 173.1."""
    edges = np.arange(140, 206, 5)

    def peak(mass):
        return (4000 * np.diff(ndtr((edges - mass) / 11))).round(2)

    background = np.linspace(120, 60, len(edges) - 1)
    data = np.random.default_rng(3).poisson(peak(173.1) + background)
    return b.workspace(
        b.channel("mass", data, edges=edges, axis="Reconstructed mass [GeV]"),
        b.morphing("top", "mass", {m: peak(m) for m in (167.5, 170, 172.5, 175, 177.5)}),
        b.sample("background", background),
        b.normfactor("yield", samples="top"),
        b.histosys("JES", peak(172.8), peak(172.2), samples="top", group="Jets"),
        b.normsys("background", 0.2, samples="background", group="Background"),
    )


TRUTH_EDGES = np.array([0, 50, 100, 150, 250, 400])
TRUTH = np.array([31.0, 42.0, 24.0, 15.0, 4.5])
PREDICTIONS = {
    "LO": TRUTH.tolist(),
    "NLO": {"values": [29.5, 43.0, 26.5, 17.5, 5.6], "uncertainties": [1.2, 1.5, 1.0, 0.9, 0.4]},
}


def unfolding():
    """Five bins of momentum, seen in ten. The data are drawn from the harder prediction."""
    edges = np.array([0, 25, 50, 75, 100, 125, 150, 200, 250, 325, 400])

    def response(scale=1.0):
        true = np.linspace(TRUTH_EDGES[:-1], TRUTH_EDGES[1:], 20)
        below = ndtr((edges[:, None, None] - scale * true) / (8 + 0.08 * true))
        return (60 * TRUTH * np.diff(below, axis=0).mean(axis=1)).round(2)

    background = np.array([160, 210, 190, 150, 110, 80, 90, 45, 25, 10])
    expected = response() @ (PREDICTIONS["NLO"]["values"] / TRUTH) + background
    axis = ("pT [GeV]", r"$p_\mathrm{T}$ [GeV]")
    signal = b.unfolding(
        "signal", response(), TRUTH, edges=TRUTH_EDGES, axis=axis, quantity="σ [fb]"
    )
    return b.workspace(
        b.channel("reco", np.random.default_rng(1).poisson(expected), edges=edges, axis=axis),
        signal,
        signal.histosys("scale", response(1.015), response(0.985), group="Detector"),
        b.normsys("efficiency", 0.025, samples="signal_*", group="Detector"),
        b.sample("background", background),
        b.normsys("background", 0.1, samples="background", group="Background"),
        b.lumi(0.017, group="Luminosity"),
    )


if __name__ == "__main__":
    here = Path(__file__).parent
    for make in eft, morphing, unfolding:
        make().save(here / f"{make.__name__}.json", overwrite=True)
    (here / "predictions.json").write_text(json.dumps(PREDICTIONS) + "\n")
