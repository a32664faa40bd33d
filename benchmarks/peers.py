"""The other libraries, each in a process of its own so that it can be stopped."""

import contextlib
import json
import logging
import multiprocessing
import signal
import time
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, Literal, NamedTuple

from benchmarks.tasks import TASKS, Answer, DeeperMinimumError

REPEAT_FOR = 0.5  # seconds


class Outcome(NamedTuple):
    status: Literal["right", "wrong", "deeper", "failed", "stopped"]
    seconds: float = 0.0  # a lower bound if stopped
    why: str = ""


def timed(call: Callable[[], Answer]) -> tuple[float, Answer]:
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def best_time(call: Callable[[], Answer], first: float) -> float:
    """Return the shortest time of a call. One that is slow enough to be steady is not repeated."""
    times = [first]
    while first < 4 * REPEAT_FOR and sum(times[1:]) < REPEAT_FOR:
        times.append(timed(call)[0])
    return min(times)


def build_nextstat(text: str) -> tuple[Any, ...]:
    import nextstat

    nextstat.set_threads(1)
    return nextstat, nextstat.from_pyhf(text)


def build_pyhf(backend: str, text: str) -> tuple[Any, ...]:
    import pyhf

    pyhf.set_backend(backend, precision="64b")
    workspace = pyhf.Workspace(json.loads(text))
    model = workspace.model()
    built = pyhf, model, workspace.data(model)
    if backend == "jax":
        for task in ("fit", "cls"):  # between them, these compile all that the tasks use
            with contextlib.suppress(pyhf.exceptions.FailedMinimization):
                TASKS[task].pyhf(*built)
    return built


# The library of each peer, and how it builds a model. The likely fastest comes first.
PEERS = {
    "nextstat": ("nextstat", build_nextstat),
    "pyhf-jax": ("pyhf", partial(build_pyhf, "jax")),
    "pyhf-numpy": ("pyhf", partial(build_pyhf, "numpy")),
}


class Peer:
    """A peer with one model built, which it keeps from task to task."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text, self.library = name, text, PEERS[name][0]
        self.process = None

    def run(self, task: str, ours: Answer, rounding: float, patience: float) -> Outcome:
        """Check and time a task, unless it takes more than `patience` seconds."""
        try:
            if self.process is None:
                self._start()
            self.pipe.send((task, ours, rounding, patience))
            # Python code stops itself on time, but native code has to be killed.
            if self.pipe.poll(patience + 0.5):
                self.pipe.recv()
                return self.pipe.recv()
            outcome = Outcome("stopped", patience)
        except (EOFError, ConnectionError):
            outcome = Outcome("failed", why="its process ended; see the standard error stream")
        self.close()
        return outcome

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(self.name, self.text, far_end))
        self.process.start()
        far_end.close()
        self.pipe.recv()  # building and compiling are off the clock

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


class _TimeUp(BaseException):
    """Not an `Exception`, so that a peer's own handlers let it through."""


def _time_up(*_: object) -> None:
    raise _TimeUp


def _serve(name: str, text: str, pipe: Connection) -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, _time_up)
    library, build = PEERS[name]
    built = build(text)
    pipe.send("built")
    while True:
        task_name, ours, rounding, patience = pipe.recv()
        task = TASKS[task_name]
        call = partial(getattr(task, library), *built)
        outcome = _first_call(call, partial(task.disagreement, ours, rounding=rounding), patience)
        pipe.send("in time")
        if outcome.status == "right":
            outcome = Outcome("right", best_time(call, outcome.seconds))
        pipe.send(outcome)


def _first_call(
    call: Callable[[], Answer], check: Callable[[Answer], str | None], patience: float
) -> Outcome:
    signal.setitimer(signal.ITIMER_REAL, patience)
    try:
        seconds, answer = timed(call)
    except _TimeUp:
        return Outcome("stopped", patience)
    except Exception as error:
        return Outcome("failed", why=f"{error!r:.120}")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        why = check(answer)
    except DeeperMinimumError as error:
        return Outcome("deeper", seconds, str(error))
    return Outcome("wrong", seconds, why) if why else Outcome("right", seconds)
