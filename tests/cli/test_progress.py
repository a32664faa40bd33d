"""The line of progress, as a terminal receives it."""

import inspect
import io
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import histlike as hl
from histlike._util import progress

pytestmark = pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
EXAMPLE = Path(__file__).parents[2] / "workspaces" / "control_region.json"
DRAWN = re.compile(r"\x1b7\x1b\[\?7l\x1b\[K(.*?)\x1b\[\?7h\x1b8")
TIMEOUT = 120
# `until_drawn` stands for long work. It ends when the test has seen what it waits for.
PRELUDE = """
import os, sys, time, warnings
from histlike._util import progress
from histlike._util.progress import step, track
progress._PATIENCE_SECONDS, progress._BRIEF_SECONDS, progress._TICK_SECONDS = 0.02, 0, 0.01
def until_drawn():
    os.read(0, 1)
"""


def screen(received: str) -> list[str]:
    """Return the lines that stay on a terminal. Any other escape code would stay in them too."""
    lines, column, saved = [""], 0, 0
    for token in re.findall(r"\x1b[78]|\x1b\[K|\x1b\[\?7[lh]|.|\n", received):
        if token == "\n":
            lines.append("")
        elif token in ("\r", "\x1b8"):
            column = 0 if token == "\r" else saved
        elif token == "\x1b7":
            saved = column
        elif token == "\x1b[K":
            lines[-1] = lines[-1][:column]
        elif len(token) == 1:
            lines[-1] = lines[-1][:column] + token + lines[-1][column + 1 :]
            column += 1
    return [line for line in lines if line]


class Terminal:
    """A Python program whose standard error is a terminal, and by default its output too."""

    def __init__(self, program, *, env=None, **streams):
        self.ours, theirs = os.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-c", PRELUDE + program],
            **{"stdin": subprocess.PIPE, "stdout": theirs, "stderr": theirs} | streams,
            env=os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"} | (env or {}),
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(theirs)
        self.content = b""

    @property
    def received(self):
        return self.content.decode(errors="replace")

    def _read(self):
        if not select.select([self.ours], [], [], TIMEOUT)[0]:
            self.process.kill()
            pytest.fail(f"The terminal has {self.received!r}.")
        try:
            self.content += (more := os.read(self.ours, 1 << 16))
        except OSError:  # Linux's sign that the other side is closed
            return False
        return bool(more)

    def wait_for(self, pattern, go_on=True):
        while not any(re.search(pattern, line) for line in DRAWN.findall(self.received)[-1:]):
            assert self._read(), self.received
        if go_on:
            os.write(self.process.stdin.fileno(), b".")

    def finish(self):
        while self._read():
            pass
        os.close(self.ours)
        self.piped = self.process.communicate()
        return screen(self.received)


def test_a_silent_call_gets_a_spinner_and_leaves_the_terminal_as_it_was():
    terminal = Terminal("""
print("Working...", end="", flush=True)
streams = sys.stdout, sys.stderr
with step("fit"), step("load"):
    until_drawn()
print("done", (sys.stdout, sys.stderr) == streams)
""")
    terminal.wait_for(r"^ . \d:\d\d fit: load$")
    assert terminal.finish() == ["Working...done True"]


def test_nested_loops_share_one_line_which_counts_the_outer():
    terminal = Terminal("""
with step("limit"):
    for i in track(range(4), 4, "Points"):
        for j in track(range(9), 9, "Toys"):
            if (i, j) == (1, 3):
                until_drawn()
""")
    terminal.wait_for(r"limit: Points  ━{5}─{15} 25%, \d:\d\d left$")
    assert terminal.finish() == []


def test_prints_warnings_and_errors_each_get_a_clean_line():
    terminal = Terminal("""
def loop():
    items = track(range(1), 1, "one")
    next(items), until_drawn(), print("a")
    with step("two"):
        until_drawn()
try:
    with step("outer"):
        loop()
        with step("three"):
            until_drawn(), warnings.warn("b")
        items = track(range(3), 3, "four")  # The error leaves it suspended.
        next(items), until_drawn(), 1 / 0
except ZeroDivisionError:
    time.sleep(0.1)
    print("c")
""")
    for name in ("one", "two", "three", "four"):
        terminal.wait_for(name)
    lines = [line for line in terminal.finish() if "warn(" not in line]
    assert [line.split("UserWarning: ")[-1] for line in lines] == ["a", "b", "c"]
    assert terminal.received.endswith("\x1b[Kc\r\n")


@pytest.mark.parametrize(
    ("program", "setting"),
    [
        ("slow()", {"stderr": subprocess.PIPE}),
        ("slow()", {"env": {"TERM": "dumb"}}),
        ("with step('a'):\n    progress.hide_from_now_on(), slow()", {}),
        ("import threading\nthreading.Thread(target=slow).start()", {}),
        ("import multiprocessing as m\nm.get_context('fork').Process(target=slow).start()", {}),
        ("progress._PATIENCE_SECONDS = 100\nslow()", {}),
    ],
)
def test_nothing_is_drawn_in_a_pipe_by_a_worker_or_for_a_quick_call(program, setting):
    slow = "def slow():\n    with step('fit'):\n        time.sleep(0.2)\n"
    terminal = Terminal(slow + program, **setting)
    terminal.finish()
    assert (terminal.received, terminal.process.returncode) == ("", 0)
    assert not terminal.piped[1]


def test_a_shell_that_only_claims_to_be_a_terminal_gets_no_line(monkeypatch):
    class Shell(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", shell := Shell())
    with progress.step("fit"):
        assert sys.stderr is shell


def test_compiling_is_shown_outside_any_command(tmp_path):
    terminal = Terminal(
        "from histlike.engine import linalg\n"
        "from histlike.engine.native import cache, loader, workers\n"
        "cache.read = lambda *_: None\n"
        "workers.compile_modules = lambda *_: (time.sleep(0.5), sys.exit())\n"
        "loader.address_of('')",
        env={"NUMBA_CACHE_DIR": str(tmp_path)},
    )
    terminal.wait_for("compiling", go_on=False)
    assert len(terminal.finish()) == 1


def test_a_terminal_without_unicode_gets_ascii():
    program = "with step('a'):\n    [until_drawn() for i in track(range(2), 2, 'b') if i]"
    terminal = Terminal(program, env={"PYTHONIOENCODING": "ascii"})
    terminal.wait_for(r"^ [|/\\-] \d:\d\d a: b  #{10}-{10} 50%")
    assert terminal.finish() == []


def test_a_fork_after_a_call_finds_no_thread():
    terminal = Terminal("""
import threading
progress._IDLE_TICKS = 10**6
with step("fit"):
    pass
before = threading.active_count()
os.fork() or os._exit(0)
print(before, threading.active_count())
""")
    assert terminal.finish()[-1] == "2 1"


def command(*words, slowed="until_drawn()"):
    """Return a program that runs a command, in which reading a file takes long."""
    return f"""
import histlike._util.files as files
from histlike.cli.app import main
parse = files.parse_json
def slow_parse(*arguments):
    files.parse_json = parse
    {slowed}
    return parse(*arguments)
files.parse_json = slow_parse
sys.argv[1:] = {[*map(str, words)]!r}
main()
"""


def test_a_command_shows_progress_and_pipes_only_its_result():
    terminal = Terminal(command("digest", EXAMPLE), stdout=subprocess.PIPE)
    terminal.wait_for("digest: load")
    assert terminal.finish() == []
    assert terminal.piped[0].decode() == f"sha256:{hl.load(EXAMPLE).digest()}\n"


def test_a_commands_error_stands_alone(tmp_path):
    (file := tmp_path / "empty.json").write_text("")
    terminal = Terminal(command("digest", file))
    terminal.wait_for("digest")
    assert terminal.finish() == [f"Error: Expected JSON, but {file} is empty."]


@pytest.mark.parametrize("deaf", [False, True])
def test_ctrl_c_leaves_the_terminal_clean(deaf):
    """A kernel does not hear the signal, and the process then ends from another thread."""
    kernel = "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]); "
    slowed = kernel * deaf + "step('ready').__enter__(); time.sleep(100)"
    terminal = Terminal(command("digest", EXAMPLE, slowed=slowed))
    terminal.wait_for("ready", go_on=False)
    terminal.process.send_signal(signal.SIGINT)
    assert (terminal.finish(), terminal.process.returncode) == ([], 130)


def test_every_public_function_is_a_step():
    wrapper = progress.shown(len).__code__
    functions = {n: f for n in hl.__all__ if inspect.isfunction(f := getattr(hl, n))}
    assert [name for name, each in functions.items() if each.__code__ is not wrapper] == []
