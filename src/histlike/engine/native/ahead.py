"""Compiling every kernel ahead of its use."""

import compileall
import importlib
import os
from pathlib import Path

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError
from histlike.engine.native import cache
from histlike.engine.native.definitions import ENGINE, SOURCES, Source, is_unchanged
from histlike.engine.native.targets import LEVELS
from histlike.engine.native.workers import compile_modules


@checked
def compile() -> Path:
    """Compile all of histlike's kernels now, and return the folder that holds them.

    Nothing compiles afterwards, on any processor of this architecture, and nothing needs to be
    written. So run it once after making a shared or read-only installation, or before batch jobs.

    The folder is in the first of these that you can write to: `NUMBA_CACHE_DIR` if it is set, the
    installation, and your own cache.
    """
    if (folder := next(cache.writable_folders(), None)) is None:
        raise HistlikeError(f"There is no folder for the compiled kernels. {cache.REMEDY}")

    def keep(source: Source, codes: list[bytes]) -> None:
        if not is_unchanged(source):
            raise HistlikeError(f"{source.file} has changed since it was imported. Restart Python.")
        try:
            for level, code in zip(LEVELS, codes, strict=True):
                cache.write(source, level, folder, code)
        except OSError as error:
            raise HistlikeError(
                f"Cannot write to {folder}: {error.strerror}. {cache.REMEDY}"
            ) from None

    if os.access(ENGINE, os.W_OK):  # Not every installer compiles the Python files.
        compileall.compile_dir(ENGINE.parent, quiet=2)
    _import_kernels()
    with cache.turn_to_compile(folder):
        missing = [
            source
            for source in SOURCES.values()
            if not all(cache.read(source, level, folder) for level in LEVELS)
        ]
        if missing:
            compile_modules(missing, LEVELS, keep)
    return folder


def _import_kernels() -> None:
    """Import each module that uses the decorators of `jit`."""
    for file in sorted(ENGINE.parent.rglob("[!.]*.py")):
        if b"\nfrom histlike.engine.jit import " in file.read_bytes():
            importlib.import_module(
                ".".join(file.relative_to(ENGINE.parents[1]).with_suffix("").parts)
            )
