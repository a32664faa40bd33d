"""A fit with errors of parametric shapes, beside RooFit and iminuit with numba-stats.

RooFit runs in the Python of the ROOT that HISTLIKE_ROOT names. All times are CPU times on one
thread, of a warm process that has its model and its data in memory.
"""

import json
import os
import statistics
import subprocess
import sys
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import histlike as hl
from benchmarks.report import duration, table
from benchmarks.shapes_roofit import least_time

PROBLEMS = ("psi2s", "hgg_dscb", "zmumu", "dijet", "mixed", "weighted", "million")
MANY_EVENTS = 10_000
SIZES = (10**4, 10**5, 10**6, 10**7)
AGREEMENT = 0.1  # of the POI's uncertainty


def generated_events(size: int) -> np.ndarray:
    """Return a peak of 5% at 5.28 on an exponential of slope −2, between 5 and 5.6."""
    random = np.random.default_rng(0)
    background = 5 - np.log1p(random.random(size - size // 20) * np.expm1(-1.2)) / 2
    return random.permutation(np.append(background, random.normal(5.28, 0.025, size // 20)))


def generated(events: np.ndarray, size: int) -> dict:
    """Return a workspace for `generated_events` of some size."""
    shapes = {
        "n_sig": {"type": "gaussian", "mean": "mean", "sigma": "sigma"},
        "n_bkg": {"type": "exponential", "slope": "slope"},
    }
    factor = {"type": "normfactor", "data": None}
    samples = [
        {"name": name, "data": [1], "shape": shape, "modifiers": [factor | {"name": name}]}
        for name, shape in shapes.items()
    ]
    settings = {"n_sig": (0.04 * size, 0, size), "n_bkg": (0.9 * size, 0, 2 * size)}
    settings |= {"mean": (5.27, 5.2, 5.35), "sigma": (0.03, 0.005, 0.1), "slope": (-1, -10, 10)}
    parameters = [
        {"name": n, "inits": [x[0]], "bounds": [list(x[1:])]} for n, x in settings.items()
    ]
    observable = {"name": "m", "range": [5, 5.6]}
    return {
        "version": "histlike-1",
        "channels": [{"name": "b", "observable": observable, "samples": samples}],
        "observations": [{"name": "b", "events": events.tolist()}],
        "measurements": [{"name": "main", "config": {"poi": "n_sig", "parameters": parameters}}],
    }


def _document(name: str, folder: Path) -> dict | None:
    if name == "million":
        return generated(generated_events(10**6), 10**6)
    return next((hl.load(path).to_json() for path in folder.glob(f"{name}.json*")), None)


def _roofit(name: str, document: dict) -> tuple[float, float] | None:
    if not (prefix := os.environ.get("HISTLIKE_ROOT")):
        return None
    path = f"{prefix}/bin{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": "", "CONDA_PREFIX": prefix}
    with TemporaryDirectory() as folder:
        (given := Path(folder) / "problem.json").write_text(json.dumps(document))
        command = [
            f"{prefix}/bin/python",
            Path(__file__).with_name("shapes_roofit.py"),
            name,
            given,
        ]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return tuple(json.loads(done.stdout.splitlines()[-1]))


def _minuit(name: str, document: dict) -> tuple[float, float] | None:
    if not find_spec("numba_stats"):
        return None
    from benchmarks.shapes_minuit import fit_of

    fit = fit_of(name, document)
    return least_time(fit), fit()


def against_peers(folder: Path, names: tuple[str, ...] = PROBLEMS) -> str:
    """Return the table of the workspaces in a folder, and of a million generated events."""
    rows, ratios = [], []
    for name in names:
        if (document := _document(name, folder)) is None:
            continue
        workspace = hl.load(document)
        model, size = workspace.model(), len(document["observations"][0].get("events", ()))
        result, peers = hl.fit(model), [_roofit(name, document), _minuit(name, document)]
        poi = model.pois[0]
        for _, value in filter(None, peers):
            if abs(value - result[poi]) > AGREEMENT * result.uncertainty(poi):
                raise SystemExit(f"On {name}, a peer finds {poi} = {value}, and not {result[poi]}.")
        ours = least_time(lambda model=model: hl.fit(model))
        whole = least_time(lambda workspace=workspace: hl.fit(_compiled_anew(workspace)))
        ratio = min((each[0] for each in peers if each), default=np.nan) / ours
        ratios += [ratio] * (size >= MANY_EVENTS)
        theirs = (duration(each[0]) if each else "–" for each in peers)
        events = f"{size:,}" if size else "binned"
        rows.append([name, events, duration(ours), duration(whole), *theirs, f"{ratio:.1f}×"])
        print(*rows[-1], file=sys.stderr)
    mean = f"{statistics.geometric_mean(ratios):.1f}×" if ratios else "–"
    rows.append([f"geometric mean, from {MANY_EVENTS:,} events", *[""] * 5, mean])
    header = ["Problem", "Events", "histlike", "with the model's set-up", "RooFit", "iminuit"]
    return table("Shapes: a fit with errors", [*header, "Speed-up"], rows)


def _compiled_anew(workspace: hl.Workspace) -> hl.Model:
    model = workspace.model()
    return replace(model, likelihood=model.likelihood.recompiled())


def scaling() -> Iterator[list[str]]:
    """Yield the time and the memory of a fit that is given its events as an array."""
    for size in SIZES:
        events = generated_events(size)
        model = hl.load(generated(events[:10], size)).model()
        seconds = least_time(lambda m=model, x=events: hl.fit(m, data={"b": x}))
        tracemalloc.start()
        hl.fit(model, data={"b": events})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [
            f"{size:,}",
            duration(seconds),
            f"{1e9 * seconds / size:.1f}",
            f"{peak / 1e6:.1f} MB",
        ]
