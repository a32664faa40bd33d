"""What turns a plain function into a command."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

from histlike.errors import HistlikeError


class Access(Enum):
    """Marks, in `Annotated`, an argument that names files."""

    READ = "read"
    WRITE = "write"


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass argument to typer as its fields, so that commands can share options.

    The command refuses to start if it would write over one of its inputs.
    """
    declared = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        n: p.annotation for n, p in declared.items() if dataclasses.is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    parameters = [
        field.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in declared.items()
        for field in (fields[name].values() if name in groups else [parameter])
    ]

    @functools.wraps(function)
    def run(**values: Any) -> None:
        _protect_inputs(parameters, values)
        grouped = {n: groups[n](**{key: values.pop(key) for key in fields[n]}) for n in groups}
        function(**grouped, **values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _protect_inputs(parameters: list[inspect.Parameter], values: dict[str, Any]) -> None:
    def paths(access: Access) -> Iterator[str]:
        for parameter in parameters:
            if access in getattr(parameter.annotation, "__metadata__", ()):
                value = values[parameter.name]
                yield from map(str, value if isinstance(value, list) else [value] * bool(value))

    inputs = [os.fstat(0) if path == "-" else _status(path) for path in paths(Access.READ)]
    for path in paths(Access.WRITE):
        from histlike.workspace.side_file import find_side_file

        inputs += [_status(str(side)) for side in map(find_side_file, paths(Access.READ)) if side]
        output = _status(path)
        if output and any(given and os.path.samestat(given, output) for given in inputs):
            raise HistlikeError(f"{path} is an input of this command. Write to another file.")


def _status(path: str) -> os.stat_result | None:
    return os.stat(path) if os.path.isfile(path) else None  # noqa: PTH113, PTH116
