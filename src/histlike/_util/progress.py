"""One line on the terminal that shows what a long call is doing, and how far it has come.

Every command and public function runs as a `step`, and a loop within it may `track` its items. They
only keep a list. A thread reads that list, and draws once the outermost step has lasted a second.
Only the main thread of the main process takes part, and only if standard error is a terminal.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import wraps
from time import monotonic
from typing import Any, ParamSpec, TextIO, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

_PATIENCE_SECONDS = 1.0  # before anything is drawn
_BRIEF_SECONDS = 0.4  # An inner step is not named before this age, so that the line stays calm.
_TICK_SECONDS = 0.1
_IDLE_TICKS = 10  # The thread ends after these, so that a loop of quick calls starts only one.
_BAR_WIDTH, _USUAL_COLUMNS = 20, 80
_FANCY, _ASCII = "━─⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "#-|/-\\"  # a bar's full and empty cells, then the spinner
_ERASE = "\x1b[K"  # from the cursor to the end of the line
# The cursor is saved and restored, and wrapping is off meanwhile. So the text follows what is
# already on the line, is cut at the edge, and leaves no setting behind if the process is killed.
_DRAW = "\x1b7\x1b[?7l" + _ERASE + " {}\x1b[?7h\x1b8"
_NOTHING = nullcontext()


class _Step:
    """A call or a loop that is under way. `total` is 0 if there is nothing to count."""

    __slots__ = ("done", "name", "start", "total")

    def __init__(self, name: str, total: int = 0) -> None:
        self.name, self.total, self.done, self.start = name, total, 0, monotonic()

    def __enter__(self) -> None:
        _line.enter(self)

    def __exit__(self, *_: object) -> None:
        _line.leave(self)


class _Stream:
    """Stands in for standard output or error during a step, to erase the line before a write."""

    def __init__(self, stream: TextIO) -> None:
        self.wrapped = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def write(self, text: str) -> int:
        with hidden():
            return self.wrapped.write(text)

    def flush(self) -> None:
        with hidden():
            self.wrapped.flush()


class _StatusLine:
    """The steps that are under way, the outermost first, and the thread that draws them."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.hiders: list[None] = []  # one for each `hidden` that is under way, on any thread
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._dismissed = threading.Event()
        self._terminal, self._is_drawn, self.is_off = sys.stderr, False, False

    def enter(self, entered: _Step) -> None:
        if not self.steps:
            self._terminal, self.is_off = sys.stderr, False
            sys.stdout, sys.stderr = sys.stdout and _Stream(sys.stdout), _Stream(sys.stderr)
        with self._lock:
            self.steps.append(entered)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="progress", daemon=True)
                self._thread.start()

    def leave(self, left: _Step) -> None:
        """End a step, and those within it, which an error can leave in suspended generators."""
        if left in self.steps:
            del self.steps[self.steps.index(left) :]
            if not self.steps:
                self.erase()
                sys.stdout, sys.stderr = _unwrapped(sys.stdout), _unwrapped(sys.stderr)

    def erase(self) -> None:
        with self._lock:
            if self._is_drawn:
                self._write(_ERASE)
                self._is_drawn = False

    def before_fork(self) -> None:
        """End an idle thread, because Python warns of forking a process that has several."""
        if (thread := self._thread) and not self.steps:
            self._dismissed.set()
            thread.join()
            self._dismissed.clear()

    def _run(self) -> None:
        idle = 0
        while True:
            is_dismissed = self._dismissed.wait(_TICK_SECONDS)
            with self._lock:
                steps, now = self.steps[:], monotonic()
                idle = 0 if steps else idle + 1
                if is_dismissed or idle > _IDLE_TICKS:
                    self._thread = None
                    return
                if steps and now - steps[0].start > _PATIENCE_SECONDS and self._may_draw():
                    self._is_drawn = True
                    text = _text(steps, now, self._terminal.encoding)
                    self._write(_DRAW.format(text[: self._columns() - 2]))

    def _columns(self) -> int:
        with suppress(OSError, ValueError):
            return os.get_terminal_size(self._terminal.fileno()).columns or _USUAL_COLUMNS
        return _USUAL_COLUMNS

    def _may_draw(self) -> bool:
        workers = sys.modules.get("multiprocessing.process")
        is_worker = workers and workers.parent_process()
        if self.hiders or self.is_off or is_worker or os.getenv("TERM") == "dumb":
            return False
        if sys.platform == "win32":
            return "WT_SESSION" in os.environ  # The old console would print the escape codes.
        with suppress(OSError, ValueError):  # It is not the terminal that controls this process.
            return os.tcgetpgrp(self._terminal.fileno()) == os.getpgrp()  # not a background job
        return True

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # The work goes on if its terminal is closed.
            self._terminal.write(text)
            self._terminal.flush()


_line = _StatusLine()
if sys.platform != "win32":
    os.register_at_fork(before=_line.before_fork, after_in_child=_line.__init__)  # type: ignore[misc]


def step(name: str) -> AbstractContextManager[None]:
    """Return a context within which the terminal shows this name and the time, if it lasts long."""
    return _Step(name) if _is_main_thread() and (_line.steps or _at_terminal()) else _NOTHING


def shown(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make each call of a function a `step`."""
    name = function.__name__.replace("_", "-")

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with step(name):
            return function(*args, **kwargs)

    return call


def track(items: Iterable[_R], total: int, description: str) -> Iterator[_R]:
    """Yield the items. Within a `step` they are counted, for a bar."""
    if not (_line.steps and _is_main_thread()):
        yield from items
        return
    counter = _Step(description, total)
    with counter:
        for item in items:
            yield item
            counter.done += 1


@contextmanager
def hidden() -> Iterator[None]:
    """Keep the line off the terminal, while something else writes to it or waits for input."""
    hiders = _line.hiders
    hiders.append(None)
    try:
        _line.erase()
        yield
    finally:
        hiders.pop()


def hide_from_now_on() -> None:
    """Keep the line off the terminal until the outermost step ends."""
    _line.is_off = True
    _line.erase()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _at_terminal() -> bool:
    try:
        # IDLE's shell claims to be a terminal, but has no descriptor and prints escape codes.
        return sys.stderr.isatty() and os.isatty(sys.stderr.fileno())
    except (AttributeError, OSError, ValueError):  # It is absent, a logger's stand-in, or closed.
        return False


def _unwrapped(stream: Any) -> Any:
    return stream.wrapped if isinstance(stream, _Stream) else stream


def _text(steps: list[_Step], now: float, encoding: str) -> str:
    """Return the line. It has the outermost count, which best tells the time that is left."""
    full, empty, *spinner = list(_FANCY if encoding.lower().startswith("utf") else _ASCII)
    elapsed, names, bar = now - steps[0].start, [], ""
    for each in (each for each in steps if now - each.start > _BRIEF_SECONDS):
        names.append(each.name)
        if (total := each.total) > 1:
            done = each.done
            cells = (full * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, empty)
            left = f", {_clock((now - each.start) * (total / done - 1) + 1)} left" if done else ""
            bar = f"  {cells} {100 * done // total}%{left}"
            break
    frame = spinner[int(elapsed / _TICK_SECONDS) % len(spinner)]
    return f"{frame} {_clock(elapsed)} {': '.join(dict.fromkeys(names[:1] + names[-1:]))}{bar}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
