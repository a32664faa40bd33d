"""Standard output that is full or closed ends a command with status 1, and without a traceback."""

import json
import os
import subprocess
import sys

import helpers as h
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it writes to /dev/full")

SMALL, LARGE = ["digest", h.EXAMPLES / "counting.json"], ["schema"]


def shell(line, arguments, **options):
    """Run a line of the shell, in which "$@" is the command."""
    command = ["sh", "-c", line, "sh", sys.executable, "-m", "histlike", *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, text=True, check=False, **options)


def assert_reported(finished, cause):
    assert finished.returncode == 1
    assert finished.stderr.startswith(f"Error: Cannot write to standard output: {cause}.")
    assert finished.stderr.count("\n") == 1


@pytest.mark.parametrize("arguments", [SMALL, LARGE, ["--version"], ["--help"], ["sort", "-h"]])
def test_a_full_disk_gets_a_message(arguments):
    assert_reported(shell('"$@" > /dev/full', arguments), "No space left on device")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_disk_that_fills_during_the_output_gets_a_message(unbuffered, tmp_path):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    finished = shell(f'ulimit -f 2; "$@" > "{tmp_path}/out"', LARGE, env=environment)
    assert_reported(finished, "File too large")


def test_a_closed_output_fails_only_a_command_that_prints(tmp_path):
    assert_reported(shell('"$@" >&-', SMALL), "Bad file descriptor")
    finished = shell('"$@" >&-', ["sort", SMALL[1], "-o", tmp_path / "sorted.json"])
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "channels" in h.read(tmp_path / "sorted.json")


@pytest.mark.parametrize("arguments", [SMALL, LARGE, ["--help"]])
def test_a_closed_pipe_ends_the_command_in_silence(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    finished = shell('"$@"', arguments, stdout=writing)
    os.close(writing)
    assert (finished.returncode, finished.stderr) == (1, "")


def test_messages_stay_out_of_the_result_when_standard_error_is_closed():
    finished = shell('"$@" 2>&-', ["sort", h.EXAMPLES / "shape_analysis.json"])  # It has a note.
    assert "channels" in json.loads(finished.stdout)
