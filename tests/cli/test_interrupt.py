"""Ctrl-C, sent to real processes."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import helpers as h
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")

DEAF = """
import time
from histlike.cli.interrupt import interruptible

with interruptible():
    while True:
        try:
            print(flush=True)
            time.sleep(1000)
        except KeyboardInterrupt:  # as a compiler's callback does
            pass
"""


@contextmanager
def interrupted(*arguments):
    """Start Python, and press Ctrl-C after the block."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
            process.send_signal(signal.SIGINT)
            assert b"Traceback" not in process.communicate(timeout=30)[1]
            assert process.returncode == 130
        finally:
            process.kill()


def test_work_that_ignores_the_interrupt_is_ended():
    with interrupted("-c", DEAF) as process:
        process.stdout.readline()


def test_interrupted_toys_are_kept(tmp_path, histlike):
    command, kept = ["cls", h.EXAMPLES / "counting.json", "--seed", 1], tmp_path / "toys"
    with interrupted("-m", "histlike", *command, "--toys", 10**7, "--resume", kept) as process:
        while process.poll() is None and not (kept.exists() and kept.read_text().count("\n") > 2):
            time.sleep(0.02)
    before = kept.read_text().count("\n")
    resumed = histlike(*command, "--toys", 4000, "--resume", kept).json
    assert resumed == histlike(*command, "--toys", 4000).json
    assert kept.read_text().count("\n") <= before + 2  # of the four batches
