"""Write the examples that need the extended format. Run it from anywhere."""

from pathlib import Path

from histlike import build as b

WIDTH = "0.75*kF**2 + 0.25*kV**2"

couplings = b.workspace(
    b.channel("inclusive", [612, 298, 131]),
    b.channel("dijet", [41, 38, 33]),
    b.channel("top", [14]),
    b.sample("ggF", {"inclusive": [30, 45, 40], "dijet": [4, 3, 1]}),
    b.sample("VBF", {"inclusive": [2, 2, 1], "dijet": [6, 12, 20]}),
    b.sample("tH", {"top": [1.5]}),
    b.sample("background", {"inclusive": [570, 240, 80], "dijet": [32, 20, 8], "top": [11]}),
    b.normfactor("mu_ggF", samples="ggF"),
    b.normfactor("mu_VBF", samples="VBF"),
    b.normfactor("mu_tH", samples="tH"),
    b.normsys("scale", 0.07, samples="ggF", group="Theory"),
    b.normsys("background", 0.04, samples="background", group="Background"),
    b.parameter("kF", bounds=(-3, 3), label=("κF", r"$\kappa_F$")),
    b.parameter("kV", bounds=(0, 3), label=("κV", r"$\kappa_V$")),
    b.measurement(
        "couplings",
        ["kF", "kV"],
        formulas={
            "width": WIDTH,
            "mu_ggF": "kF**2 * kV**2 / width",
            "mu_VBF": "kV**4 / width",
            "mu_tH": "(1.2*kF**2 + 1.4*kV**2 - 1.6*kF*kV) * kV**2 / width",
            "ratio": "mu_VBF / mu_ggF",
        },
    ),
    b.measurement("strengths", ["mu_ggF", "mu_VBF", "mu_tH"]),
)

# A cross-section in four bins, published with its covariance, against a quadratic prediction.
spectrum = b.workspace(
    b.channel(
        "pT",
        [41.0, 22.9, 8.9, 2.6],
        covariance=[
            [4.0, 1.2, 0.3, 0.05],
            [1.2, 1.7, 0.3, 0.06],
            [0.3, 0.3, 0.5, 0.05],
            [0.05, 0.06, 0.05, 0.09],
        ],
        edges=[0, 100, 200, 400, 800],
        axis="pT [GeV]",
    ),
    b.sample("SM", {"pT": [40.0, 22.0, 8.0, 2.0]}),
    b.sample("interference", {"pT": [0.4, 0.5, 0.4, 0.2]}),
    b.sample("square", {"pT": [0.1, 0.2, 0.3, 0.3]}),
    b.normfactor("linear", samples="interference"),
    b.normfactor("quadratic", samples="square"),
    b.normsys("scale", 0.05, samples="SM"),
    b.parameter("c", init=0, bounds=(-10, 10)),
    b.measurement("eft", "c", formulas={"linear": "c", "quadratic": "c**2"}),
)

if __name__ == "__main__":
    couplings.save(Path(__file__).with_name("couplings.json"), overwrite=True)
    spectrum.save(Path(__file__).with_name("spectrum.json"), overwrite=True)
