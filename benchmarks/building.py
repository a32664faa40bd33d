"""Time the builder against pyhf's validation of its output: python -m benchmarks.building"""

import gc
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyhf

from histlike import Workspace, build

SAMPLES, SYSTEMATICS, BINS = 10, 100, 10


def built(modifiers: int) -> Workspace:
    """Return a workspace whose modifiers are half normsys and half histosys, all different."""
    random, nominal = np.random.default_rng(1), np.linspace(100, 10, BINS)
    yields = iter(nominal * random.normal(1, 0.02, (2 * modifiers, BINS)))
    fractions = iter(random.uniform(0, 0.1, modifiers).tolist())

    def varied(channel: str, sample: str) -> np.ndarray:
        return next(yields)

    channels, each_kind = range(modifiers // (SAMPLES * SYSTEMATICS)), range(SYSTEMATICS // 2)
    return build.workspace(
        [build.channel(f"region{i}", SAMPLES * nominal) for i in channels],
        [build.sample(f"process{i}", varied) for i in range(SAMPLES)],
        [build.histosys(f"shape{i}", varied, varied) for i in each_kind],
        [build.normsys(f"norm{i}", lambda *_: next(fractions)) for i in each_kind],
        build.normfactor("mu", samples="process0"),
        poi="mu",
    )


def seconds(task: Callable[[], object]) -> float:
    """Return the least processor time of three runs."""
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        result = task()
        times.append(time.process_time() - start)
        del result
    return min(times)


if __name__ == "__main__":
    for size in (25_000, 100_000, 400_000):
        print(f"histlike, {size} modifiers: {seconds(partial(built, size)):.2f} s")
    validation = partial(pyhf.Workspace, built(100_000).to_json())
    print(f"pyhf.Workspace, 100000 modifiers: {seconds(validation):.2f} s")
