"""The cache of compiled kernels, tried on a tiny package of its own."""

import os
import subprocess
import sys

import pytest

CALLEES = """
from histlike.engine.jit import inline, routine

@inline
def scaled(x: float) -> float:
    return 2.0 * x

@routine
def shifted(x: float) -> float:
    return x + 10.0
"""
CALLER = """
from histlike.engine.jit import kernel
from tiny.callees import scaled, shifted

@kernel
def answer(x: float) -> float:
    return shifted(scaled(x))
"""
PROGRAM = """
from numba.core import event
from tiny.caller import answer
{after_import}
with event.install_recorder("numba:run_pass") as passes:
    print(answer(1.0), bool(passes.buffer))
"""


class Package:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        self.callees = folder / "tiny" / "callees.py"
        self.callees.parent.mkdir()
        self.callees.write_text(CALLEES)
        self.callees.with_name("caller.py").write_text(CALLER)
        self.callees.with_name("__init__.py").touch()

    def start(self, after_import="", **variables):
        return subprocess.Popen(
            [sys.executable, "-B", "-c", PROGRAM.format(after_import=after_import)],
            cwd=self.folder,
            env=os.environ | {"NUMBA_CACHE_DIR": str(self.cache)} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, after_import="", **variables):
        return finish(self.start(after_import, **variables))


def finish(process):
    """Return the kernel's answer, and whether the process compiled anything."""
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    answer, compiled = output.split()
    return float(answer), compiled == "True"


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


def test_an_edit_to_a_callee_in_another_file_takes_effect(package):
    assert package.run() == (12, True)
    package.callees.write_text(CALLEES.replace("2.0", "3.0").replace("10.0", "20.0"))
    assert package.run() == (23, True)


def test_an_edit_under_a_running_process_does_not_leave_its_old_code_in_the_cache(package):
    edit = f"open('tiny/callees.py', 'w').write({CALLEES.replace('2.0', '3.0')!r})"
    assert package.run(after_import=edit)[0] == 12
    assert package.run()[0] == 13


def test_processes_that_compile_at_once_leave_a_cache_that_works(package):
    processes = [package.start() for _ in range(2)]
    assert [finish(process)[0] for process in processes] == [12, 12]
    assert package.run() == (12, False)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_costs_one_compilation(package, pattern):
    package.run()
    files = list(package.cache.rglob(pattern))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert package.run() == (12, True)
    assert package.run() == (12, False)


def test_kernels_run_where_no_folder_can_hold_a_cache(package):
    # No folder can be made in the place of a file, even by root.
    package.cache.touch()
    package.callees.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(package.cache))
    assert package.run(**nowhere) == (12, True)
    assert not list(package.folder.rglob("*.nb?"))
