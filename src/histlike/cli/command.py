"""The wrapper that adds shared options and checks of files to each command."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from typing import Annotated, Any

from typer import BadParameter, Option

from histlike._util.errors import HistlikeError


class Access(Enum):
    """Metadata for `Annotated`: whether the command reads or writes the files of an argument."""

    READ = "read"
    WRITE = "write"


_SCHEDULER = inspect.Parameter(
    "scheduler",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ],
)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function for typer, expanding each dataclass argument into one option per field.

    The wrapper refuses to overwrite an input or a side file, or to write one file twice. It adds
    `--scheduler` next to `--workers`, and passes the Dask client to the function as `workers`.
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
    if "workers" in (names := [parameter.name for parameter in parameters]):
        parameters.insert(names.index("workers") + 1, _SCHEDULER)

    @functools.wraps(function)
    def run(**values: Any) -> None:
        _protect_inputs(parameters, values)
        with _client(values.pop("scheduler", None), values.get("workers")) as client:
            values |= {"workers": client} if client else {}
            grouped = {n: groups[n](**{key: values.pop(key) for key in fields[n]}) for n in groups}
            function(**grouped, **values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _client(scheduler: str | None, workers: int | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    if workers is not None:
        raise BadParameter("Give either it or --workers.", param_hint="--scheduler")
    from histlike._util.cluster import connect

    return connect(scheduler)


def _protect_inputs(parameters: list[inspect.Parameter], values: dict[str, Any]) -> None:
    def paths(access: Access) -> Iterator[str]:
        for parameter in parameters:
            if access in getattr(parameter.annotation, "__metadata__", ()):
                value = values[parameter.name]
                yield from map(str, value if isinstance(value, list) else [value] * bool(value))

    written: set[str] = set()
    for path in paths(Access.WRITE):
        from histlike._util.files import refuse_overwriting
        from histlike.workspace.files import input_files, refuse_side_file_name

        for source in paths(Access.READ):
            refuse_overwriting(input_files(source, path), [path])
        refuse_side_file_name(path)
        if (real := os.path.realpath(path)) in written:
            raise HistlikeError(
                f"{path} is already an output of this command. Write to another file."
            )
        written.add(real)
