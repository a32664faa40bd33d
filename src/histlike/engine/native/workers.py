"""Compiling in other processes, one for each core.

Only there can numba be told not to optimise, which it would otherwise do again in every caller.
A worker reads its tasks from standard input, and ends as soon as that does or its parent.
"""

import gc
import importlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from histlike._util.cores import usable_cores
from histlike.engine.native.definitions import LINKED, SOURCES, Source

_MAX_WORKERS = 6  # Each takes 200 MB, and half a second to start.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_SETTINGS = {"NUMBA_OPT": "0", "NUMBA_LLVM_REFPRUNE_PASS": "0", "OPENBLAS_NUM_THREADS": "1"}
_GREETING = b"histlike's worker\n"  # Whatever Python prints before this is ignored.

Keep = Callable[[Source, list[bytes]], None]


def compile_modules(sources: Sequence[Source], levels: Sequence[str], keep: Keep) -> None:
    """Compile modules, and hand each to `keep` as it is done, with its code for each level."""
    waiting, done = SimpleQueue[Source](), set()
    for source in sorted(sources, key=lambda each: -_size(each)):
        waiting.put(source)

    def feed(worker: subprocess.Popen[bytes]) -> None:
        assert worker.stdin
        assert worker.stdout
        with suppress(Empty, OSError, EOFError, pickle.UnpicklingError):
            any(line.endswith(_GREETING) for line in worker.stdout)
            while source := waiting.get_nowait():
                worker.stdin.write(pickle.dumps((source, levels)))
                worker.stdin.flush()
                keep(source, pickle.load(worker.stdout))
                done.add(source)

    n_workers = min(usable_cores(), _MAX_WORKERS, len(sources))
    with ThreadPoolExecutor(n_workers) as threads, ExitStack() as stack:
        workers = []
        with suppress(OSError):
            for _ in range(n_workers if _can_start_python() else 0):
                workers.append(_start())
                stack.callback(_stop, workers[-1])
        list(threads.map(feed, workers))
    # What no worker could do is done here, more slowly. So is a faulty kernel reported.
    for source in sources:
        if source not in done:
            from histlike.engine.native.compiler import compile_module

            keep(source, compile_module(source.module, levels))


def _size(source: Source) -> int:
    return sum(len(each.__code__.co_code) for each in LINKED[source.module].values())


def _can_start_python() -> bool:
    """Tell whether `sys.executable` is Python, and not a program that embeds it."""
    return "python" in os.path.basename(sys.executable or "").lower()  # noqa: PTH119


def _start() -> subprocess.Popen[bytes]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return subprocess.Popen(
        [sys.executable, *["-B"] * sys.dont_write_bytecode, "-c", _PROGRAM, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=inherited | _SETTINGS,
        start_new_session=True,  # Ctrl-C is for the parent to handle.
    )


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


def serve() -> None:
    """Be a worker. One whose source is not what the parent imported ends at once."""
    gc.disable()
    tasks = SimpleQueue[tuple[Source, Sequence[str]]]()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    sys.stdout.flush()
    answers, answer, sys.stdout = sys.stdout.buffer, _GREETING, sys.stderr
    try:
        from histlike.engine.native.compiler import compile_module

        while True:
            answers.write(answer)
            answers.flush()
            source, levels = tasks.get()
            importlib.import_module(source.module)
            if SOURCES[source.module] != source:
                break
            answer = pickle.dumps(compile_module(source.module, levels))
    finally:
        os._exit(1)  # An orderly exit would wait for standard input.
