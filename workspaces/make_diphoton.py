"""Write diphoton.json, an unbinned search for a narrow peak. Run it from anywhere."""

from pathlib import Path

import numpy as np

from histlike import build as b

LOW, HIGH = 105, 160


def events():
    """A background that falls as a power of the mass, and 75 signal events at 131 GeV."""
    random, power = np.random.default_rng(4), -3.5
    uniform = random.uniform(HIGH**power, LOW**power, 3000)
    return np.sort([*uniform ** (1 / power), *random.normal(131, 1.7, 75)]).round(2)


def diphoton():
    peak = b.shape(
        "crystal_ball",
        mean="mass * (1 + 0.003*scale)",
        sigma="0.013 * mass * 1.1**resolution",
        alpha_left=1.5,
        n_left=6,
    )
    axis = ("m [GeV]", r"$m_{\gamma\gamma}$ [GeV]")
    return b.workspace(
        b.unbinned("diphoton", events(), between=(LOW, HIGH), observable="m", axis=axis),
        b.sample("signal", 60, shape=peak, label="Signal"),
        b.sample("continuum", 3000, shape=b.shape("exponential", slope="slope"), label="Continuum"),
        b.normfactor("mu", samples="signal", label=("μ", r"$\mu$")),
        b.normfactor("k_continuum", bounds=(0.5, 2), samples="continuum"),
        b.normsys("efficiency", 0.05, samples="signal"),
        b.parameter("mass", init=130, bounds=(110, 155), fixed=True, label="Mass [GeV]"),
        b.parameter("slope", init=-0.03, bounds=(-0.2, 0.2)),
        b.parameter("scale", sigma=1),
        b.parameter("resolution", sigma=1),
        poi="mu",
    )


if __name__ == "__main__":
    diphoton().save(Path(__file__).with_name("diphoton.json"), overwrite=True)
