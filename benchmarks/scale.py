"""How cost grows: with the size of a model, the number of toys and the number of cores."""

import json
import multiprocessing
import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import histlike as hl
from benchmarks.combination import combination, modifier
from benchmarks.peers import best_time, timed
from benchmarks.report import duration

SIZES = ((10, 100), (100, 10), (100, 100))  # channels, and bins in each
STEPS = {
    "fit": hl.fit,
    "covariance impacts": partial(hl.impacts, method="covariance"),
    "yields": hl.yields,
    "limit": hl.limit,
}


def three_parameters(signal=(12.0, 11.0)):
    samples = [
        {"name": "signal", "data": list(signal), "modifiers": [modifier("mu", "normfactor")]},
        {"name": "b", "data": [50.0, 52.0], "modifiers": [modifier("b", "shapesys", [3.0, 7.0])]},
    ]
    return {
        "channels": [{"name": "SR", "samples": samples}],
        "observations": [{"name": "SR", "data": [51, 48]}],
        "measurements": [{"name": "scan", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def _peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB"


def _in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def _combination_row(channels: int, bins: int) -> list[str]:
    for step in STEPS.values():  # loads the kernels
        step(hl.load(three_parameters()).model())
    document = combination(channels, bins)
    seconds, model = timed(lambda: hl.load(document).model())
    document.clear()
    times = [duration(timed(partial(step, model))[0]) for step in STEPS.values()]
    return [f"{channels} × {bins}", f"{len(model.labels):,}", duration(seconds), *times, _peak()]


def combinations() -> Iterator[list[str]]:
    return (_in_new_process(_combination_row, *size) for size in SIZES)


def _toy_row(toys: int, workers: int) -> list[str]:
    model = hl.load(three_parameters()).model()
    hl.cls(model, toys=10, seed=1)
    seconds, _ = timed(lambda: hl.cls(model, toys=toys // 2, seed=1, workers=workers))
    return [f"{toys:,}", str(workers), duration(seconds), _peak()]


def toy_runs() -> Iterator[list[str]]:
    runs = ((100_000, 1), (1_000_000, 1), (1_000_000, 2))
    return (_in_new_process(_toy_row, *run) for run in runs)


def scan_point() -> Iterator[list[str]]:
    """Yield what one point of a theorist's scan costs, new yields and CLs, and what a toy does."""
    import nextstat

    nextstat.set_threads(1)
    signal, model = [10.0, 9.0], hl.load(three_parameters()).model()
    theirs = nextstat.from_pyhf(json.dumps(three_parameters()))
    races = {
        "new yields and CLs": (
            lambda: hl.cls(model.with_yields("signal", {"SR": signal})).observed,
            lambda: nextstat.hypotest(1, nextstat.from_pyhf(json.dumps(three_parameters(signal)))),
            1,
        ),
        "one toy": (
            lambda: hl.cls(model, toys=4000, seed=1, workers=1).observed,
            lambda: nextstat.hypotest_toys(1, theirs, n_toys=4000, seed=1),
            8000,
        ),
    }
    for name, (*calls, units) in races.items():
        answers = [call() for call in calls]
        ours, peer = (best_time(call, timed(call)[0]) / units for call in calls)
        times = (f"{duration(t)} (CLs {x:.4f})" for t, x in zip((ours, peer), answers, strict=True))
        yield [name, *times, f"{peer / ours:.2g}×"]
