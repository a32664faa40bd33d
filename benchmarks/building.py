"""Time the builder against pyhf's validation of its output: python -m benchmarks.building"""

import time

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


if __name__ == "__main__":
    for size in (10_000, 400_000, 100_000):
        start = time.process_time()
        workspace = built(size)
        print(f"histlike, {size} modifiers: {time.process_time() - start:.2f} s")
    document, start = workspace.to_json(), time.process_time()
    pyhf.Workspace(document)
    print(f"pyhf.Workspace, {size} modifiers: {time.process_time() - start:.2f} s")
