"""The compile cache never hands out the wrong code."""

import importlib
import sys

import pytest
from histlike.model.cache import KernelFiles

from histlike.model import jit

CALLEE = "from histlike.model.jit import subroutine\n@subroutine\ndef inner(x): return x + {}\n"
CALLER = """
from callee import inner
from histlike.model.jit import kernel
@kernel
def outer(x): return inner(x)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Return a function that imports a kernel as a new process would, given what it adds."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "caller.py").write_text(CALLER)

    def install(added):
        (tmp_path / "callee.py").write_text(CALLEE.format(added))
        jit._source_digest.cache_clear()
        importlib.invalidate_caches()
        for name in ("caller", "callee"):
            sys.modules.pop(name, None)
        return importlib.import_module("caller").outer

    return install


def test_a_change_to_a_callee_is_compiled_and_the_rest_reused(installed):
    assert installed(1)(10) == 11
    again = installed(1)
    assert (again(10), again.stats.cache_hits.total()) == (11, 1)
    assert installed(2)(10) == 12


def test_each_signature_has_a_file_and_damage_is_compiled_again(installed, tmp_path):
    outer = installed(1)
    assert (outer(10), outer(0.5)) == (11, 1.5)
    assert not list(tmp_path.rglob("*.nbi"))  # numba's index, over which processes would race
    first, second = tmp_path.rglob("caller.*.nbc")
    content = first.read_bytes()
    first.write_bytes(content[:-100])
    second.write_bytes(content)
    outer = installed(1)
    assert (outer(10), outer(0.5), outer.stats.cache_hits.total()) == (11, 1.5, 0)


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    files = KernelFiles(str(tmp_path / "gone"), "kernel")
    files.save("key", "code")
    assert files.load("key") is None
