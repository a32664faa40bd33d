"""Write cards/shapes.root, the histograms of the example datacards. The numbers are invented."""

from pathlib import Path

import numpy as np

from histlike.formats.xml.files import RootHistogram, root_file

EDGES = np.array([100, 150, 200, 250, 300, 375, 450, 550, 650, 800, 1000.0])
MASSES = range(300, 701, 100)
TITLE = "m_{#tau#tau} [GeV]"
ENERGY_SCALE = 0.03


def falling(total, length):
    return -total * np.diff(np.exp(-(EDGES - EDGES[0]) / length))


def peak(total, mass):
    return total * np.diff(1 / (1 + np.exp((mass - EDGES) / (0.08 * mass))))


def histogram(values, weight=1.0):
    errors = np.sqrt(weight * values)
    return RootHistogram(values.round(4).tolist(), errors.tolist(), EDGES.tolist(), title=TITLE)


def process(name, shape, total, scale, weight):
    """Return a process with its variations of the energy scale, which stretch it."""
    found = {name: histogram(shape(total, scale), weight)}
    for side, stretch in (("Up", 1 + ENERGY_SCALE), ("Down", 1 - ENERGY_SCALE)):
        found[f"{name}_tau_scale{side}"] = histogram(shape(total * stretch, scale * stretch))
    return found


def main():
    random, histograms = np.random.default_rng(2), {}
    for channel, top, fakes in (("signal", 300, 500), ("control", 2400, 200)):
        histograms |= process(f"{channel}/top", falling, top, 150, 0.1)
        histograms |= process(f"{channel}/fakes", falling, fakes, 80, 0.4)
        data = random.poisson(falling(1.1 * top, 150) + falling(fakes, 80))
        histograms[f"{channel}/data_obs"] = histogram(data.astype(float))
    for mass in MASSES:
        total = 60 * (300 / mass) ** 3
        histograms |= process(f"signal/ggH{mass}", peak, total, mass, 0.01)
        histograms |= process(f"signal/bbH{mass}", peak, 0.4 * total, 0.9 * mass, 0.01)
    (Path(__file__).parent / "cards" / "shapes.root").write_bytes(root_file(histograms))


if __name__ == "__main__":
    main()
