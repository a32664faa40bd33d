"""histlike on CMS datacards, beside the CPU times that were recorded for Combine."""

import json
import math
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import uproot

import histlike as hl
from benchmarks.commands import measure
from benchmarks.report import duration, table

MIN_PARAMETERS = 30  # Smaller cards time little but Combine's start.
REPEATS = 3
BINS, PROCESSES, SYSTEMATICS = 20, 10, 200  # of each channel of a generated card
PAIRS = (6_000, 60_000)
RECORDED = (
    "Combine's times are recorded ones, from `reference.json`: it was not run here. They are CPU "
    "times of single runs on a like machine, and scatter by about 30%. histlike's are CPU times "
    f"too, the best of {REPEATS}."
)


def cpu_time(call: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """Return the least CPU time of a call, after one that warms it up."""
    times = []
    for _ in range(REPEATS + 1):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times[1:])


def children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def limits(card: dict, folder: Path) -> tuple[float, float]:
    model, recorded = _load(card, folder).model(), _recorded_limits(card)
    found, wanted = hl.limit(model), card["limits"]
    pairs = (found.observed, wanted["observed"]), (found.expected[2], wanted["expected"][2])
    if not all(math.isclose(ours, theirs, rel_tol=4e-3) for ours, theirs in pairs):
        raise SystemExit(f"The limits of {card['card']} differ from Combine's: {pairs}.")
    return cpu_time(lambda: hl.limit(model)), recorded


def impacts(card: dict, folder: Path) -> tuple[float, float] | None:
    if "impacts" not in card:
        return None
    model = _load(card, folder).model()
    found = hl.impacts(model, method="interval", workers=1)
    for each in card["impacts"]["top"]:
        ours = found[each["name"]].postfit_down, found[each["name"]].postfit_up
        if not np.allclose(ours, each["delta_r"], rtol=0, atol=5e-3 * found.uncertainty):
            raise SystemExit(f"The impact of {each['name']} differs from Combine's: {ours}.")
    seconds = cpu_time(lambda: hl.impacts(model, method="interval", workers=1))
    return seconds, card["impacts"]["cpu_s"]


def whole_process(card: dict, folder: Path) -> tuple[float, float]:
    words, where = (
        f"histlike limit {card['card']} --mass {card['mass']}",
        folder / card["directory"],
    )
    seconds = cpu_time(lambda: measure(words, str(where)), children_time)
    return seconds, card["text2workspace"]["cpu_s"] + _recorded_limits(card)


def _load(card: dict, folder: Path) -> hl.Workspace:
    return hl.load(folder / card["directory"] / card["card"], mass=card["mass"])


def _recorded_limits(card: dict) -> float:
    """Return Combine's shortest time for limits, whichever of its settings gave it."""
    keys = ("limits", "limits_default_settings", "limits_strategy0")
    return min(card[key]["cpu_s"] for key in keys if key in card)


def against_combine(folder: Path) -> Iterator[str]:
    """Yield a table for each task, on the larger cards of the `reference.json` in a folder."""
    cards = json.loads((folder / "reference.json").read_text(encoding="utf-8"))["cards"]
    for title, task in (
        ("Datacards: limits, in a warm process", limits),
        ("Datacards: impacts, in a warm process", impacts),
        ("Datacards: from the card to limits, as a whole process", whole_process),
    ):
        rows, ratios = [], []
        for name, card in cards.items():
            if card["n_parameters"] >= MIN_PARAMETERS and (times := task(card, folder)):
                ratios.append(times[1] / times[0])
                cells = str(card["n_parameters"]), *map(duration, times), f"{ratios[-1]:.1f}×"
                rows.append([name, *cells])
        rows.append(["geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.1f}×"])
        header = ["Card", "Parameters", "histlike", "Combine, recorded", "Speed-up"]
        yield f"{table(title, header, rows)}\n\n{RECORDED}"


def generate(folder: Path, pairs: int) -> Path:
    """Write a card with this many pairs of templates, and its compressed ROOT file."""
    random, edges = np.random.default_rng(pairs), np.linspace(0.0, 1.0, BINS + 1)
    channels = [f"c{index}" for index in range(math.ceil(pairs / (PROCESSES * SYSTEMATICS)))]
    columns = [(channel, index) for channel in channels for index in range(PROCESSES)]
    with uproot.recreate(folder / "shapes.root") as file:
        for channel in channels:
            nominals = random.uniform(20, 200, (PROCESSES, BINS))
            histograms = {"data_obs": random.poisson(nominals[1:].sum(axis=0)).astype(float)}
            for index, nominal in enumerate(nominals):
                histograms[f"p{index}"] = nominal
                for row, shift in enumerate(random.normal(0, 0.01, (SYSTEMATICS, BINS))):
                    histograms[f"p{index}_s{row}Up"] = nominal * (1 + shift)
                    histograms[f"p{index}_s{row}Down"] = nominal * (1 - shift)
            file.update({f"{channel}/{name}": (each, edges) for name, each in histograms.items()})
    lines = [
        "shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC",
        f"bin {' '.join(channels)}",
        "observation" + " -1" * len(channels),
        f"bin {' '.join(channel for channel, _ in columns)}",
        f"process {' '.join(f'p{index}' for _, index in columns)}",
        f"process {' '.join(str(index) for _, index in columns)}",
        "rate" + " -1" * len(columns),
        *(f"s{row} shape" + " 1" * len(columns) for row in range(SYSTEMATICS)),
        "* autoMCStats 0",
    ]
    (folder / "card.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / "card.txt"


def reading() -> str:
    """Return the table of the time to load generated cards of several sizes."""
    rows = []
    for pairs in PAIRS:
        with TemporaryDirectory() as folder:
            card = generate(Path(folder), pairs)
            seconds = cpu_time(lambda card=card: hl.load(card))
        rows.append([f"{pairs:,}", duration(seconds), duration(seconds / pairs)])
    return table("Datacards: reading", ["Pairs of templates", "load", "For each pair"], rows)
