"""Compiling, and the cache of machine code, tried on a tiny package of its own."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from histlike import HistlikeError
from histlike.engine import linalg
from histlike.engine.native import cache, definitions, loader, targets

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
import sys
from tiny.caller import answer
{after_import}
print(answer(1.0), "numba" in sys.modules)
"""
# One worker is enough for so little, and takes half the time of two.
ONE_WORKER = "import histlike.engine.native.workers as w; w._MAX_WORKERS = 1\n"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX.")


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
            [sys.executable, "-B", "-c", PROGRAM.format(after_import=ONE_WORKER + after_import)],
            cwd=self.folder,
            env=os.environ | {"NUMBA_CACHE_DIR": str(self.cache)} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, after_import="", **variables):
        return self.finish(self.start(after_import, **variables))

    def finish(self, process):
        """Return the kernel's answer, and whether the process compiled anything."""
        output, self.errors = process.communicate()
        assert process.returncode == 0, self.errors
        answer, imported_numba = output.split()[-2:]
        self.imported_numba = imported_numba == "True"
        return float(answer), "compiling" in self.errors

    def files(self):
        return sorted(self.cache.rglob("tiny.*.kernels"))


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    package = Package(tmp_path_factory.mktemp("filled"))
    assert package.run() == (12, True)
    assert not package.imported_numba
    return package.cache


@pytest.fixture
def package(tmp_path, filled_cache):
    """The package at another place, with a copy of its cache."""
    package = Package(tmp_path)
    shutil.copytree(filled_cache, package.cache)
    return package


@pytest.fixture
def new_package(package):
    for file in package.files():
        file.unlink()
    return package


def test_cached_code_needs_no_numba_and_says_nothing(package):
    assert package.run() == (12, False)
    assert (package.imported_numba, package.errors) == (False, "")


def test_an_edit_to_a_callee_in_another_file_takes_effect(package):
    package.callees.write_text(CALLEES.replace("2.0", "3.0").replace("10.0", "20.0"))
    assert package.run() == (23, True)


def test_an_edit_under_a_running_process_changes_neither_it_nor_later_ones(new_package):
    edit = f"open('tiny/callees.py', 'w').write({CALLEES.replace('2.0', '3.0')!r})"
    assert new_package.run(after_import=edit)[0] == 12
    assert not new_package.files()


def test_changed_kernels_cannot_be_reloaded(package):
    edit = f"open('tiny/callees.py', 'w').write({CALLEES.replace('10.0', '9.0')!r})\n"
    process = package.start(
        edit + "import importlib; importlib.reload(sys.modules['tiny.callees'])"
    )
    assert "cannot be reloaded. Restart Python." in process.communicate()[1]


@posix_only
def test_of_processes_that_start_at_once_only_one_compiles(new_package):
    results = [*map(new_package.finish, [new_package.start() for _ in range(3)])]
    assert sorted(results) == [(12, False), (12, False), (12, True)]


def test_a_damaged_cache_costs_one_compilation(package):
    cut, changed = package.files()
    cut.write_bytes(cut.read_bytes()[:20])
    changed.write_bytes(changed.read_bytes().replace(b"answer", b"anzwer"))
    assert package.run() == (12, True)
    assert package.run() == (12, False)


@posix_only
def test_on_a_full_disk_kernels_run_and_leave_no_file(new_package):
    before = set(new_package.cache.rglob("*"))
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert new_package.run(full) == (12, True)
    assert new_package.errors.count("cannot be kept. Set NUMBA_CACHE_DIR") == 1
    assert set(new_package.cache.rglob("*")) == before


def test_kernels_run_where_no_folder_can_hold_a_cache(package):
    # No folder can be made in the place of a file, even by root.
    (blocked := package.folder / "file").touch()
    nowhere = (
        "import pathlib\nfrom histlike.engine.native import cache\n"
        f"cache.folders = lambda: [pathlib.Path({str(blocked)!r})]"
    )
    assert package.run(nowhere) == (12, True)
    assert "cannot be kept" in package.errors


@pytest.mark.parametrize("disabled", "01")
def test_kernels_compile_where_no_other_python_can_be_started(new_package, disabled):
    embedded = "sys.executable = 'no-such-python'"
    assert new_package.run(embedded, NUMBA_DISABLE_JIT=disabled) == (12, True)
    assert new_package.imported_numba
    assert new_package.run() == (12, False)


def test_workers_are_not_disturbed_by_the_users_settings(new_package):
    (new_package.folder / ".numba_config.yaml").write_text("disable_jit: 1")
    (site := new_package.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text("print('Bienvenue', end=' ')")
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    assert new_package.run(PYTHONPATH=path, NUMBA_DISABLE_JIT="1") == (12, True)
    assert not new_package.imported_numba


@posix_only
def test_a_process_that_is_forked_while_a_thread_compiles_can_run_kernels(package):
    fork = """
import os, signal, threading
from histlike.engine.native import loader
holder = threading.Thread(target=loader._LOCK.acquire)
holder.start(), holder.join()
if child := os.fork():
    os._exit(os.waitpid(child, 0)[1] != 0)
signal.alarm(20)
"""
    assert package.run(fork) == (12, False)


@posix_only
def test_a_worker_leaves_standard_input_free_for_the_libraries_that_it_loads(new_package):
    new_package.callees.write_text(
        CALLEES + "import os, sys\n"
        "if 'histlike.engine.native.compiler' in sys.modules:\n"
        "    assert os.path.samestat(os.fstat(0), os.stat(os.devnull))\n"
    )
    assert new_package.run() == (12, True)
    assert not new_package.imported_numba


@posix_only
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_no_worker_outlives_a_process_that_is_stopped(new_package, how):
    # A worker that imports this holds a lock until it ends, and never finishes by itself.
    new_package.callees.write_text(
        CALLEES + "import fcntl, sys, time\n"
        "if 'histlike.engine.native.compiler' in sys.modules:\n"
        "    fcntl.flock(held := open('lock', 'w'), fcntl.LOCK_EX)\n"
        "    open('started', 'w').close()\n"
        "    time.sleep(1000)\n"
    )
    process = new_package.start("import signal; signal.signal(2, signal.default_int_handler)")
    while not (new_package.folder / "started").exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(getattr(signal, how))
    process.communicate()
    import fcntl

    with (new_package.folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert not new_package.files()


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A source, and the file in a cache of its own that holds b"code" for it."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (installation := tmp_path / "engine").mkdir(0o755)
    monkeypatch.setattr(cache, "ENGINE", installation)
    monkeypatch.setattr(cache, "_INSTALLED", installation / "__pycache__")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source = definitions.SOURCES[linalg.__name__]
    cache.write(source, "level", folder := next(cache.writable_folders()), b"code")
    assert cache.read(source, "level") == b"code"
    return source, next(folder.iterdir())


@posix_only
@pytest.mark.parametrize("bit", [0o020, 0o002])
@pytest.mark.parametrize("is_folder", [False, True])
def test_code_that_others_can_write_is_not_loaded(stored, bit, is_folder):
    source, file = stored
    path = file.parent if is_folder else file
    path.chmod(path.stat().st_mode | bit)
    assert cache.read(source, "level") is None
    assert (file.parent in cache.writable_folders()) != is_folder


@posix_only
@pytest.mark.parametrize("is_folder", [False, True])
def test_another_users_code_is_not_loaded(stored, is_folder):
    source, file = stored
    try:
        os.chown(file.parent if is_folder else file, os.geteuid() + 1, -1)
    except OSError:
        pytest.skip("Only root can give a file away.")
    assert cache.read(source, "level") is None


def test_code_for_another_processor_is_not_loaded(stored):
    source, file = stored
    file.rename(str(file).replace("-level.", "-other."))
    assert cache.read(source, "other") is None


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_chosen_folder_replaces_all_but_a_shared_installations(tmp_path, monkeypatch, is_shared):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda path, _: not (is_shared and path == cache.ENGINE))
    assert [*cache.folders()] == [tmp_path / "histlike", *[cache._INSTALLED] * is_shared]


@posix_only
def test_the_usual_places_serve_if_the_chosen_folder_cannot(stored):
    source, file = stored
    file.parent.chmod(0o777)
    assert loader._store(source, "level", b"other code")
    assert cache.read(source, "level") == b"other code"


def test_without_a_writable_installation_or_home_a_temporary_folder_serves(tmp_path, monkeypatch):
    (blocked := tmp_path / "file").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    monkeypatch.setattr(cache, "_INSTALLED", blocked)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source = definitions.SOURCES[linalg.__name__]
    assert loader._store(source, "level", b"code")
    assert cache.read(source, "level") == b"code"
    assert len(list(tmp_path.glob("histlike-*/*.kernels"))) == 1


@pytest.mark.skipif(len(targets.LEVELS) == 1, reason="Only x86-64 has levels.")
@pytest.mark.parametrize(
    ("lacking", "level"),
    [("sse4a", "x86-64-v4"), ("avx512vl", "x86-64-v3"), ("fma", "x86-64"), ("avx2", "x86-64")],
)
def test_a_processor_gets_the_highest_level_that_it_has_all_of(monkeypatch, lacking, level):
    features = {name: name != lacking for name in targets.binding.get_host_cpu_features()}
    monkeypatch.setattr(targets.binding, "get_host_cpu_features", lambda: features)
    assert targets.own_level.__wrapped__() == level


def test_a_big_endian_processor_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "byteorder", "big")
    with pytest.raises(HistlikeError, match="little-endian"):
        targets.own_level.__wrapped__()


def test_the_digest_covers_every_folder_of_the_engine():
    folders = {file.parent for file in definitions.ENGINE.rglob("*.py")}
    covered = []
    definitions._source("", Path(linalg.__file__), lambda folder: covered.append(folder) or b"")
    assert set(covered) == folders
