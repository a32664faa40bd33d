"""The measurements as Markdown."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate

import histlike as hl
from benchmarks.commands import Command, Usage
from benchmarks.peers import Outcome
from benchmarks.race import Row
from benchmarks.tasks import TASKS

EXAMPLES = ("workspaces/", "hs3/")  # the folders of models that are not published likelihoods
PACKAGES = ("numpy", "scipy", "numba", "iminuit", "pyhf", "jax", "nextstat")


def setting() -> str:
    """Return the hardware and the versions."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores (one used), "
        f"{platform.system()}. Python {platform.python_version()}, histlike {hl.__version__}, "
        f"{versions}."
    )


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    align = ["left"] + ["right"] * (len(header) - 1)
    body = tabulate(list(rows), header, "pipe", colalign=align, disable_numparse=True)
    return f"### {title}\n\n{body}"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{_rounded(seconds * scale)} {unit}"


def _rounded(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _cell(outcome: Outcome) -> str:
    time = duration(outcome.seconds)
    cells = {"right": time, "stopped": f"> {time}", "failed": "failed"}
    return cells.get(outcome.status, f"{outcome.status} ({time})")


def _speedup(rows: Sequence[Row]) -> str:
    """Return the geometric mean of the ratios: a lower bound if any other was stopped."""
    if not all(row.other for row in rows):
        (row,) = rows
        wrong = [each.seconds for each in row.peers.values() if each.status == "wrong"]
        return f"({_rounded(min(wrong) / row.seconds)}×)" if wrong else "–"
    bound = "> " * any(row.other.status == "stopped" for row in rows)
    return f"{bound}{_rounded(geometric_mean(row.other.seconds / row.seconds for row in rows))}×"


def task_table(task: str, rows: Sequence[Row]) -> str:
    lines = [
        [row.model, duration(row.seconds), *map(_cell, row.peers.values()), _speedup([row])]
        for row in rows
    ]
    parts = [table(task, ["Model", "histlike", *rows[0].peers, "Speed-up"], lines)]
    if rated := [row for row in rows if row.other]:
        worst = min(rated, key=lambda row: row.other.seconds / row.seconds)
        parts.append(
            f"Geometric mean {_speedup(rated)} over {len(rated)} of {len(rows)} models; "
            f"worst case {_speedup([worst])} ({worst.model})."
        )
    notes = [
        f"- {peer} on {row.model}: `{outcome.why}`"
        for row in rows
        for peer, outcome in row.peers.items()
        if outcome.why
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))


def summary_table(rows: Sequence[Row]) -> str:
    """Return the means over the published likelihoods, by task and for all tasks but `fit`."""
    published = [row for row in rows if not row.model.startswith(EXAMPLES)]
    groups = {task: [row for row in published if row.task == task] for task in TASKS}
    groups["all but fit"] = [row for row in published if row.task != "fit"]
    lines = []
    for name, group in groups.items():
        if rated := [row for row in group if row.other]:
            worst = min(rated, key=lambda row: row.other.seconds / row.seconds)
            lines.append(
                [name, _speedup(rated), _speedup([worst]), str(len(rated)), _over_any(group)]
            )
    header = ["Task", "Geometric mean", "Worst case", "Models", "Over any answer"]
    return table("Published likelihoods", header, lines)


def _over_any(rows: Sequence[Row]) -> str:
    """Return the geometric mean of the ratios to the fastest peer, whatever its answer."""
    ratios = [
        min(times) / row.seconds
        for row in rows
        if (times := [each.seconds for each in row.peers.values() if each.status != "failed"])
    ]
    return f"{_rounded(geometric_mean(ratios))}×"


def _usage(usage: Usage | None) -> list[str]:
    return [duration(usage.seconds), f"{usage.megabytes:.0f} MB"] if usage else ["–", "–"]


def process_table(runs: Iterable[tuple[Command, Usage, Usage | None]]) -> str:
    lines = [
        [
            f"`{command.words}`" + ", very first run" * command.first_run,
            *_usage(ours),
            f"`{command.versus}`: {duration(theirs.seconds)}" if theirs else "–",
            f"{_rounded(theirs.seconds / ours.seconds)}×" if theirs else "–",
        ]
        for command, ours, theirs in runs
    ]
    return table("Whole processes", ["Command", "Time", "Peak memory", "Peer", "Speed-up"], lines)


def memory_table(runs: Iterable[tuple[str, Usage, Usage | None]]) -> str:
    header = ["Model", "`histlike fit`", "Peak memory", "`histlike limit`", "Peak memory"]
    return table("Memory", header, ([name, *_usage(a), *_usage(b)] for name, a, b in runs))
