"""Time every verb on each kind of model, and at ten times its size: python -m benchmarks.verbs

Times are CPU times on one thread. "Python" is the call in a warm process. "Command" is the whole
command in a warm process, which reads the file and writes JSON. "Process" adds the start of Python.
Each direction has the factors by which the first two grow, and "Memory" the most that a call adds.
"""

import argparse
import gc
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from fnmatch import fnmatch
from functools import partial
from io import StringIO
from pathlib import Path
from string import Formatter
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import histlike as hl
from benchmarks.datacards import children_time
from benchmarks.every_verb import SIZELESS, VERBS, Case, Verb
from benchmarks.kinds import KINDS, Size, signal_maps
from benchmarks.report import duration, table
from histlike.cli.app import run

WAYS = "python", "command", "process"
REPEAT_FOR = 0.01  # seconds; a shorter call is repeated, for its least time
SLOW = 0.05  # seconds in Python. The command adds little to that, so it is timed at one size.
_PROCESS = Path("/proc/self")


class Cost(NamedTuple):
    seconds: float  # infinite if the call was stopped, and NaN if it was refused
    megabytes: float = 0.0


def arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.verbs", description=__doc__)
    add = partial(parser.add_argument, nargs="*")
    add("--verbs", default=["*"], metavar="PATTERN", help=f"of {', '.join(VERBS)}")
    add("--kinds", choices=KINDS, default=list(KINDS))
    add("--directions", choices=Size._fields, default=list(Size._fields))
    add("--ways", choices=WAYS, default=list(WAYS))
    add("--files", type=Path, default=[], help="time these models, in place of the kinds")
    parser.add_argument("--growth", type=int, default=10, help="the factor in each direction")
    parser.add_argument("--mass", type=float, help="of the datacards among those files")
    parser.add_argument("--patience", type=float, default=10, metavar="SECONDS", help="for a call")
    return parser.parse_args(words)


def generated(kind: str, size: Size, scratch: str) -> Case:
    folder = Path(mkdtemp(dir=scratch))
    maps = signal_maps(size) if kind == "datacards" else ()
    return Case(KINDS[kind][1](size, folder), folder, tuple(maps))


def _words(verb: Verb, case: Case) -> list[str]:
    names = (name for _, name, _, _ in Formatter().parse(verb.words) if name)
    return verb.words.format(**{name: getattr(case, name) for name in names}).split()


def _command(verb: Verb, case: Case) -> None:
    with redirect_stdout(StringIO()), redirect_stderr(said := StringIO()):
        try:
            run(_words(verb, case))
        except SystemExit as end:
            if end.code:
                raise hl.HistlikeError(said.getvalue()) from None


def call_of(verb: Verb, case: Case, way: str) -> Callable[[], object] | None:
    """Return what is timed, with its inputs made, or None if the verb cannot be used that way."""
    words = case.model and verb.words and _words(verb, case)
    return verb.prepare(case) if way == "python" else words and partial(_command, verb, case)


def _least_time(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < REPEAT_FOR:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", (_PROCESS / "status").read_text())[1]) * 1024 / 1e6


class _Stopped(BaseException):
    @classmethod
    def now(cls, *_: object) -> None:
        raise cls


def _cost(call: Callable[[], object], patience: float) -> Cost:
    gc.collect()
    gc.freeze()  # The other models must not slow this call's garbage collections.
    if _PROCESS.exists():
        (_PROCESS / "clear_refs").write_text("5")  # Linux then forgets the peak so far.
        before = _megabytes("VmRSS")
    signal.signal(signal.SIGALRM, _Stopped.now)
    signal.setitimer(signal.ITIMER_REAL, patience)
    try:
        seconds = _least_time(call)
    except _Stopped:
        seconds = math.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return Cost(seconds, max(_megabytes("VmHWM") - before, 0) if _PROCESS.exists() else 0.0)


def _costs(verb: Verb, cases: list[Case], way: str, patience: float) -> list[Cost]:
    """Return the cost on each case, as far as the verb takes them."""
    costs = [Cost(math.nan)] * len(cases)
    for index, case in enumerate(cases):
        try:
            if not (call := call_of(verb, case, way)):
                break
            costs[index] = _cost(call, patience)
            if index == 0 and costs[0].seconds < math.inf:  # That loaded modules and kernels.
                costs[0] = _cost(call, patience)
        except hl.HistlikeError as error:
            print(f"Refused: {error!s:.300}", file=sys.stderr)
    return costs


def _process_time(verb: Verb, case: Case) -> float:
    try:
        words, start = _words(verb, case), children_time()
    except hl.HistlikeError:  # The verb's inputs cannot be made from this model.
        return math.nan
    done = subprocess.run([sys.executable, "-m", "histlike", *words], capture_output=True)
    return math.nan if done.returncode else children_time() - start


def _cell(number: float, written: Callable[[float], str] = duration) -> str:
    return "–" if math.isnan(number) else "stopped" if math.isinf(number) else written(number)


def _factor(factor: float) -> str:
    return f"{factor:.{int(factor < 9.95)}f}"


def rows(
    names: list[str], cases: list[Case], asked: argparse.Namespace, started: set[str]
) -> Iterator[list[str]]:
    """Yield a row for each verb. The first case is the usual one, and the others are larger.

    `started` gathers the verbs that were run as a process, which is done on one model for each.
    """
    ways = [way for way in asked.ways if way != "process"]
    for name in names:
        verb, sized = VERBS[name], cases[:1] if name in SIZELESS else cases
        costs: list[list[Cost]] = []
        for way in ways:
            is_slow = costs and costs[0][0].seconds > SLOW
            costs.append(_costs(verb, sized[:1] if is_slow else sized, way, asked.patience))
        row = [name, *(_cell(each[0].seconds) for each in costs)]
        if "process" in asked.ways:
            is_due = verb.words and name not in started
            row.append(_cell(_process_time(verb, cases[0])) if is_due else "")
            started.add(name)
        timed = [each for each in costs if math.isfinite(each[0].seconds) and len(each) > 1]
        row += [
            " / ".join(_cell(each[i].seconds / each[0].seconds, _factor) for each in timed)
            for i in range(1, len(sized))
        ] or [""] * (len(cases) - 1)
        row.append(f"{max((cost.megabytes for each in costs for cost in each), default=0):.0f} MB")
        print(*row, sep=" | ", file=sys.stderr)
        yield row


def tables(asked: argparse.Namespace) -> Iterator[str]:
    names = [name for name in VERBS if any(fnmatch(name, each) for each in asked.verbs)]
    ways, started = [way.capitalize() for way in asked.ways], set()
    with TemporaryDirectory() as scratch:
        for file in asked.files:
            (case := Case(file, Path(scratch), mass=asked.mass)).load()  # or fail once
            lines = rows(names, [case], asked, set())
            yield table(f"Every verb: {file}", ["Verb", *ways, "Memory"], lines)
        for kind in () if asked.files else asked.kinds:
            usual = KINDS[kind][0]
            counts = {name: count for name, count in usual._asdict().items() if count}
            grown = [name for name in counts if name in asked.directions]
            sizes = [
                usual,
                *(usual._replace(**{name: asked.growth * counts[name]}) for name in grown),
            ]
            if chosen := [name for name in names if kind in VERBS[name].kinds]:
                cases = [generated(kind, size, scratch) for size in sizes]
                title = f"Every verb: {kind}, with " + ", ".join(
                    f"{n} {x}" for x, n in counts.items()
                )
                header = ["Verb", *ways, *(f"{name} ×{asked.growth}" for name in grown), "Memory"]
                yield table(title, header, rows(chosen, cases, asked, started))


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1)
    for text in tables(arguments()):
        print(text + "\n", flush=True)
