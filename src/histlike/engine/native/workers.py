"""Compiling in other processes, one for each core.

Only there can numba be told not to optimise, which it would otherwise do again in every caller.
A worker reads its tasks from standard input, and ends when that closes, as on its parent's death.
"""

import gc
import importlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from histlike._util.cores import usable_cores
from histlike._util.progress import track
from histlike.engine.native.definitions import LINKED, SOURCES, Source

_MAX_WORKERS = 6  # Each takes 200 MB, and half a second to start.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_SETTINGS = {
    "NUMBA_OPT": "0",
    "NUMBA_DISABLE_JIT": "0",  # A .numba_config.yaml could set it.
    "NUMBA_DISABLE_INTEL_SVML": "1",
    "NUMBA_LLVM_REFPRUNE_PASS": "0",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONWARNINGS": "ignore",
}
_ANSWER = b"machine code follows\n"  # Whatever else Python may print is skipped.

Keep = Callable[[Source, list[bytes]], None]


def compile_modules(sources: Sequence[Source], levels: Sequence[str], keep: Keep) -> None:
    """Compile modules, and hand each to `keep` with its code for each level of processor."""
    largest_first = sorted(sources, key=_size, reverse=True)
    n_workers, idle = min(usable_cores(), _MAX_WORKERS, len(sources)), SimpleQueue[Any]()

    def delegate(source: Source) -> list[bytes] | None:
        worker = idle.get()
        try:
            return _ask(worker, source, levels) if worker else None
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(n_workers) as threads, ExitStack() as stack:
        for _ in range(n_workers):
            idle.put(stack.enter_context(_worker()))
        answers = track(threads.map(delegate, largest_first), len(sources), "compiling")
        for source, codes in zip(largest_first, answers, strict=True):
            if codes is None:  # This is slower, but needs no process, and reports a faulty kernel.
                from histlike.engine.native.compiler import compile_module

                codes = compile_module(source.module, levels)
            keep(source, codes)


def _size(source: Source) -> int:
    return sum(len(each.__code__.co_code) for each in LINKED[source.module].values())


@contextmanager
def _worker() -> Iterator[subprocess.Popen[bytes] | None]:
    """Start a worker, unless processes are forbidden or Python is embedded in another program."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    flags, worker = ["-B"] if sys.dont_write_bytecode else [], None
    if "python" in Path(sys.executable or "").name.lower():
        with suppress(OSError):
            worker = subprocess.Popen(
                [sys.executable, *flags, "-c", _PROGRAM, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=inherited | _SETTINGS,
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
    try:
        yield worker
    finally:
        if worker:
            with suppress(OSError), worker:
                worker.kill()


def _ask(worker: Any, source: Source, levels: Sequence[str]) -> list[bytes] | None:
    """Return a worker's code for a module, or None if the worker has ended."""
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        pickle.dump((source, levels), worker.stdin)
        worker.stdin.flush()
        if any(line.endswith(_ANSWER) for line in worker.stdout):
            return list(pickle.load(worker.stdout))
    return None


def serve() -> None:
    """Compile the modules that the parent asks for, until it closes the pipe.

    On any error, or if the source is not what the parent imported, the worker ends silently. The
    parent then compiles the module itself.
    """
    gc.disable()
    tasks = SimpleQueue[tuple[Source, Sequence[str]]]()
    # On Windows, loading OpenBLAS inspects standard input, and hangs while a thread reads that.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    # numba imports every package that extends it. Awkward, which comes with uproot, is a slow one.
    sys.modules["awkward"] = None  # type: ignore[assignment]
    answers, sys.stdout = sys.stdout, sys.stderr
    try:
        from histlike.engine.native.compiler import compile_module

        while True:
            source, levels = tasks.get()
            importlib.import_module(source.module)
            if SOURCES[source.module] != source:
                break
            answers.buffer.write(_ANSWER + pickle.dumps(compile_module(source.module, levels)))
            answers.buffer.flush()
    finally:
        os._exit(1)  # An orderly exit would wait for standard input.
