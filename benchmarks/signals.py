"""Time a grid from a table against its fits alone: python -m benchmarks.signals BKGONLY [POINTS]

The signals are random, in the channels whose names start with SR. Each batch of them is timed as a
grid, from its table to its result, and then as `cls` of models that are ready. Short
batches see the same load on the machine in both.
"""

import argparse
import time

import numpy as np

import histlike as hl


def table(workspace: hl.Workspace, size: int, seed: int, uncertain: bool) -> dict:
    random = np.random.default_rng(seed)
    regions = [each for each in workspace.channels if each.name.startswith("SR")]
    columns = {each.name: random.exponential(2, (size, each.n_bins)) for each in regions}
    if uncertain:
        errors = {f"{c}_err": y * random.uniform(0, 0.2, y.shape) for c, y in columns.items()}
        columns |= errors | {"sys_theory": random.uniform(0.05, 0.2, size)}
    return columns


def seconds(workspace: hl.Workspace, columns: dict) -> tuple[float, float]:
    """Return the processor time of the grid, and that of its fits."""
    start = time.process_time()
    grid = hl.grid(workspace, columns, workers=1)
    whole, fits = time.process_time() - start, 0.0
    background = workspace.model()
    for row, point in enumerate(grid):
        cells = {heading: column[row] for heading, column in columns.items()}
        model = background.with_signal(
            {c: cells[c] for c in background.bins if c in cells},
            {c: cells[f"{c}_err"] for c in background.bins if f"{c}_err" in cells},
            systematics={"theory": cells["sys_theory"]} if "sys_theory" in cells else None,
        )
        start = time.process_time()
        result = hl.cls(model)
        fits += time.process_time() - start
        if result.observed != point.cls.observed:
            raise SystemExit(f"The grid and cls disagree at {point.name}.")
    return whole, fits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("background")
    parser.add_argument("points", nargs="?", type=int, default=10_000)
    parser.add_argument("--uncertainties", action="store_true", help="per bin, and a systematic")
    parser.add_argument("--batch", type=int, default=10_000, help="the points of one grid")
    asked = parser.parse_args()
    workspace, size = hl.load(asked.background), min(asked.batch, asked.points)
    seconds(workspace, table(workspace, 5, 0, asked.uncertainties))  # loads the kernels
    tables = [table(workspace, size, n, asked.uncertainties) for n in range(asked.points // size)]
    whole, fits = np.sum([seconds(workspace, each) for each in tables], axis=0)
    print(
        f"{len(tables) * size} points: {whole:.2f} s, fits {fits:.2f} s, ratio {whole / fits:.3f}"
    )
