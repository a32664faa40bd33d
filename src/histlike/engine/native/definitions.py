"""The functions that are marked for compiling, in the modules that are imported so far."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from histlike._util.errors import HistlikeError

ENGINE = Path(__file__).parents[1]


class Definition(NamedTuple):
    """What a kernel does when it calls `name`.

    It calls a *linked* function, which is compiled once, for its annotated types. A *copied* or
    *inlined* one is compiled into the caller. The other kinds are described in `pointers`.
    """

    kind: Literal["linked", "copied", "inlined", "lapack", "by_address", "reinterpret"]
    name: Callable[..., Any]
    function: Any

    @property
    def symbol(self) -> str:
        return symbol_of(self.function)


class Source(NamedTuple):
    """A module with linked functions, which is the unit of compiling and of the cache."""

    module: str
    file: Path
    digest: str


DEFINITIONS: list[Definition] = []
SOURCES: dict[str, Source] = {}  # by module
LINKED: dict[str, dict[str, Any]] = {}  # by module and then by name


def define(definition: Definition) -> None:
    DEFINITIONS.append(definition)
    if definition.kind != "linked":
        return
    function, module = definition.function, definition.function.__module__
    if module not in SOURCES:  # The source is read now, as it may be edited before the first call.
        LINKED[module] = {}
        SOURCES[module] = _source(module, Path(function.__code__.co_filename), _digest_on_import)
    elif function.__name__ in LINKED[module] and not is_unchanged(SOURCES[module]):
        raise HistlikeError(f"The kernels of {module} cannot be reloaded. Restart Python.")
    LINKED[module][function.__name__] = function


def symbol_of(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


def is_unchanged(source: Source) -> bool:
    """Tell whether the files on disk are still those that were imported."""
    return _source(source.module, source.file, _digest) == source


def _source(module: str, file: Path, digest: Callable[[Path], bytes]) -> Source:
    """Cover all that a module's kernels may call: the engine, and the modules beside it."""
    folders = dict.fromkeys((ENGINE, ENGINE / "native", ENGINE / "shapes", file.parent))
    content = b"".join(map(digest, folders)) + file.read_bytes()
    return Source(module, file, hashlib.sha256(content).hexdigest()[:16])


def _digest(folder: Path) -> bytes:
    files = sorted(folder.glob("[!.]*.py"))  # Editors keep their locks in hidden files.
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).digest()


_digest_on_import = cache(_digest)
