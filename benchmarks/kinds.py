"""A seeded model of each kind, at any size. Each has the POI `mu`, and others beside it."""

import json
from collections.abc import Callable
from itertools import combinations_with_replacement
from pathlib import Path
from typing import NamedTuple

import numpy as np
import uproot

from benchmarks.combination import modifier

LOW, HIGH = 100.0, 180.0  # the range of a shape's observable
_UNIT_GAUSSIAN = {"constraint": "gaussian", "auxdata": [0], "sigmas": [1]}


class Size(NamedTuple):
    """`bins`, `samples` and `events` are those of each channel. A 0 does not apply to the kind."""

    bins: int = 10
    channels: int = 4
    samples: int = 4  # the backgrounds
    systematics: int = 30
    pois: int = 2
    events: int = 0


def poi_names(size: Size) -> list[str]:
    return ["mu", *(f"mu{index}" for index in range(1, size.pois))]


def _document(channels, observations, pois, version="histlike-1", **config):
    config = {"poi": " ".join(pois), "parameters": []} | config
    measurements = [{"name": "main", "config": config}]
    parts = {"channels": channels, "observations": observations, "measurements": measurements}
    return parts | {"version": version}


def _template(random, name, nominal, systematics, channel):
    """Return a sample that has half of the systematics: the even as normsys, the odd as shapes."""
    x = np.linspace(0, 1, len(nominal))
    modifiers = [modifier(f"stat_{channel}", "staterror", (0.03 * nominal).tolist())]
    for j in np.flatnonzero(random.random(systematics) < 0.5).tolist():
        size = random.normal(0, 0.15 / systematics**0.5)
        shift = nominal * size * np.cos(random.uniform(1, 6) * x)
        shapes = {
            "hi_data": (nominal + shift).tolist(),
            "lo_data": (nominal - 0.8 * shift).tolist(),
        }
        factors = {"hi": 1 + size, "lo": 1 - 0.8 * size}
        modifiers.append(
            modifier(f"s{j}", *(("histosys", shapes) if j % 2 else ("normsys", factors)))
        )
    return {"name": name, "data": nominal.tolist(), "modifiers": modifiers}


def _peak(size: Size, channel: int, index: int, count: int) -> np.ndarray:
    """Return one of `count` peaks, which lie in a row across the bins of all channels."""
    x = (channel + (np.arange(size.bins) + 0.5) / size.bins) / size.channels
    return 0.01 + np.exp(-0.5 * ((x - (index + 0.5) / count) * 4 * count) ** 2)


def histfactory(size: Size) -> dict:
    """Return a workspace in which each POI scales a signal of its own."""
    random, x = np.random.default_rng(0), np.linspace(0, 1, size.bins)
    channels, observations = [], []
    for c in range(size.channels):
        name, samples = f"c{c}", []
        for index, poi in enumerate(poi_names(size)):
            peak = 30 * _peak(size, c, index, size.pois)
            samples.append(_template(random, f"signal{index}", peak, 4, name))
            samples[-1]["modifiers"].append(modifier(poi, "normfactor"))
        for index in range(size.samples):
            falling = random.uniform(200, 600) / size.samples * np.exp(-random.uniform(0, 2) * x)
            samples.append(_template(random, f"b{index}", falling, size.systematics, name))
        counts = random.poisson(np.sum([each["data"] for each in samples], axis=0))
        channels.append({"name": name, "samples": samples})
        observations.append({"name": name, "data": counts.tolist()})
    return _document(channels, observations, poi_names(size), version="1.0.0")


def formulas(size: Size) -> dict:
    """Return a workspace with a background that is quadratic in the other POIs, as in an EFT.

    Every second background is scaled by a formula of its own.
    """
    document, names = histfactory(size._replace(pois=1)), poi_names(size)[1:]
    scaled = {f"f{index}": f"(k**2 + {index}) / {index + 1}" for index in range(1, size.samples, 2)}
    for c, channel in enumerate(document["channels"]):
        _, varied, *others = channel["samples"]
        nominal = np.array(varied["data"])
        slopes = {n: 0.3 * _peak(size, c, i, 2 * len(names)) for i, n in enumerate(names)}
        varied["terms"] = {n: (2 * nominal * slopes[n]).tolist() for n in names} | {
            f"{a}*{b}": ((1 + (a != b)) * nominal * slopes[a] * slopes[b]).tolist()
            for a, b in combinations_with_replacement(names, 2)
        }
        for sample, name in zip(others[::2], scaled, strict=True):
            sample["modifiers"].append(modifier(name, "normfactor"))
    settings = [{"name": "k", "inits": [1], "bounds": [[0, 5]]}]
    parts = document["channels"], document["observations"], poi_names(size)
    return _document(*parts, expressions=scaled, parameters=settings)


def shapes(size: Size) -> dict:
    """Return a workspace of peaks on an exponential, in unbinned and binned channels in turn.

    Each POI scales a peak, and the backgrounds but one are broad peaks. A third of the systematics
    move the signal.
    """
    random, edges = np.random.default_rng(0), np.linspace(LOW, HIGH, size.bins + 1)
    moving = "".join(f" + 0.1*scale{j}" for j in range(size.systematics // 3))
    settings = [{"name": "mass", "inits": [125], "bounds": [[110, 170]], "fixed": True}]
    settings += [
        {"name": f"scale{j}", "inits": [0], "bounds": [[-5, 5]]} | _UNIT_GAUSSIAN
        for j in range(size.systematics // 3)
    ]
    channels, observations = [], []
    for c in range(size.channels):
        name, slope = f"c{c}", {"type": "exponential", "slope": f"slope{c}"}
        settings.append({"name": f"slope{c}", "inits": [-0.02], "bounds": [[-0.2, 0.2]]})
        samples = [_shaped("b0", size.events, slope, [modifier(f"norm{c}", "normfactor")])]
        events = [LOW - np.log1p(random.random(size.events) * np.expm1(-1.6)) / 0.02]
        peaks = [
            (f"signal{i}", 1.5 * size.events**0.5, 125 + 45 * i / size.pois, 1.0, poi)
            for i, poi in enumerate(poi_names(size))
        ] + [
            (f"b{i}", 0.1 * size.events / size.samples, random.uniform(130, 150), 6.0, None)
            for i in range(1, size.samples)
        ]
        for sample, count, mean, sigma, poi in peaks:
            place = f"mass + {mean - 125}{moving}" if poi else mean
            met = [j for j in range(size.systematics) if j % 3 and random.random() < 0.5]
            modifiers = [modifier(f"s{j}", "normsys", {"hi": 1.02, "lo": 0.98}) for j in met]
            modifiers += [modifier(poi, "normfactor")] if poi else []
            peak = {"type": "gaussian", "mean": place, "sigma": sigma}
            samples.append(_shaped(sample, count, peak, modifiers))
            events.append(random.normal(mean, sigma, random.poisson(count)).clip(LOW, HIGH))
        axis, observed = {"range": [LOW, HIGH]}, {"events": np.concatenate(events).tolist()}
        if c % 2:
            axis = {"edges": edges.tolist()}
            observed = {"data": np.histogram(observed["events"], edges)[0].tolist()}
        channels.append({"name": name, "observable": {"name": "m"} | axis, "samples": samples})
        observations.append({"name": name} | observed)
    return _document(channels, observations, poi_names(size), parameters=settings)


def _shaped(name, count, shape, modifiers):
    return {"name": name, "data": [count], "shape": shape, "modifiers": modifiers}


def write_datacard(size: Size, folder: Path) -> Path:
    """Write the templates of `histfactory` as a card and its ROOT file."""
    document, edges = histfactory(size), np.linspace(0.0, 1.0, size.bins + 1)
    histograms = {f"{each['name']}/data_obs": each["data"] for each in document["observations"]}
    columns, rows = [], {}
    for channel in document["channels"]:
        for index, sample in enumerate(channel["samples"]):
            histograms[place := f"{channel['name']}/{sample['name']}"] = sample["data"]
            for name, kind, data in (each.values() for each in sample["modifiers"]):
                if kind == "normsys":
                    rows.setdefault(f"{name} lnN", {})[len(columns)] = f"{data['lo']}/{data['hi']}"
                elif kind == "histosys":
                    rows.setdefault(f"{name} shape", {})[len(columns)] = "1"
                    histograms[f"{place}_{name}Up"] = data["hi_data"]
                    histograms[f"{place}_{name}Down"] = data["lo_data"]
            columns.append((channel["name"], sample["name"], str(index + 1 - size.pois), "-1"))
    with uproot.recreate(folder / "shapes.root") as file:
        file.update({name: (np.array(each, float), edges) for name, each in histograms.items()})
    headings = "bin", "process", "process", "rate"
    lines = [
        "shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC",
        "bin" + "".join(f" {each['name']}" for each in document["channels"]),
        "observation" + " -1" * size.channels,
        *(" ".join(cells) for cells in zip(headings, *columns, strict=True)),
        *(
            " ".join([n, *(row.get(i, "-") for i in range(len(columns)))])
            for n, row in rows.items()
        ),
        "* autoMCStats 0",
    ]
    (folder / "card.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / "card.txt"


def signal_maps(size: Size) -> list[str]:
    return [f".*/signal{index}$:{poi}[1,0,10]" for index, poi in enumerate(poi_names(size))]


def _as_json(generate: Callable[[Size], dict]) -> Callable[[Size, Path], Path]:
    def write(size: Size, folder: Path) -> Path:
        (file := folder / "workspace.json").write_text(json.dumps(generate(size)))
        return file

    return write


# The usual size of each kind, and what writes its files into a folder.
KINDS = {
    "histfactory": (Size(), _as_json(histfactory)),
    "formulas": (Size(), _as_json(formulas)),
    "shapes": (Size(40, 2, 2, 6, events=3000), _as_json(shapes)),
    "datacards": (Size(), write_datacard),
}
