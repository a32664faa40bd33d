"""The machine code of this process. It comes from the cache, or is compiled and put there."""

import os
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import binding

from histlike._util import cython_blas
from histlike._util.progress import step
from histlike.engine.native import cache as disk
from histlike.engine.native.definitions import DEFINITIONS, SOURCES, Source, is_unchanged
from histlike.engine.native.targets import own_level, target_machine

_LOCK = threading.RLock()
_LOADED: set[Source] = set()


def _renew_lock() -> None:
    """Free a forked process from waiting for a thread that compiles only in its parent."""
    global _LOCK
    _LOCK = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


def address_of(symbol: str) -> int:
    """Return the address of a linked function.

    This first loads the kernels of every module imported so far, and compiles those that the cache
    lacks. They include the function's callees, and taking them all at once makes pauses rare.
    """
    with _LOCK:
        if new := [source for source in list(SOURCES.values()) if source not in _LOADED]:
            _link(_machine_code(new))
            _LOADED.update(new)
        return int(_engine().get_function_address(symbol))


@cache
def _engine() -> Any:
    machine = target_machine(own_level())
    binding.check_jit_execution()
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _link(codes: list[bytes]) -> None:
    for definition in DEFINITIONS:
        if definition.kind == "lapack":
            binding.add_symbol(definition.symbol, cython_blas.address_of(definition.name.__name__))
    for code in codes:
        _engine().add_object_file(binding.ObjectFileRef.from_data(code))
    _engine().finalize_object()


def _machine_code(sources: list[Source]) -> list[bytes]:
    level = own_level()
    codes = {source: code for source in sources if (code := disk.read(source, level))}
    if len(codes) == len(sources):
        return list(codes.values())
    from histlike.engine.native.workers import compile_modules

    def keep(source: Source, compiled: list[bytes]) -> None:
        (codes[source],) = compiled
        if is_unchanged(source) and not _store(source, level, codes[source]):
            _say_once("The compiled kernels cannot be kept. " + disk.REMEDY)

    with step("compiling"), disk.turn_to_compile(next(disk.writable_folders(), None)):
        codes |= {source: code for source in sources if (code := disk.read(source, level))}
        if missing := [source for source in sources if source not in codes]:
            _say_once("histlike is compiling its kernels, which takes a few seconds, once.")
            compile_modules(missing, [level], keep)
    return list(codes.values())


def _store(source: Source, level: str, code: bytes) -> bool:
    for folder in disk.writable_folders():
        with suppress(OSError):  # as on a full disk
            disk.write(source, level, folder, code)
            return True
    return False


@cache
def _say_once(sentence: str) -> None:
    import logging

    logging.getLogger("histlike").warning(sentence)
