"""The wrapper that adds shared options and checks of files to each command."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError


class Access(Enum):
    """Metadata for `Annotated`: whether the command reads or writes the files of an argument."""

    READ = "read"
    WRITE = "write"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Citing:
    """The options that ask what to cite. Every command has them."""

    cite: Annotated[
        bool,
        Option(
            "--cite",
            help="List the papers for the methods used, on standard error.",
            rich_help_panel="Output",
        ),
    ] = False
    bibtex: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write those papers as BibTeX.", rich_help_panel="Output"),
        Access.WRITE,
    ] = None

    def show_citations(self, *used: "hl.Result | str") -> None:
        """Print or write the papers for some results and methods, if that was asked for."""
        if self.cite or self.bibtex:
            from histlike.cli.output import say, write

            citations = hl.cite(*used)
            if self.cite:
                say(f"\n{citations}")
            if self.bibtex:
                write(citations.bibtex, self.bibtex)


_CITING = inspect.Parameter("citing", inspect.Parameter.KEYWORD_ONLY, annotation=Citing)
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
    A function that takes no `Citing` gets its options too, and cites no method.
    """
    declared = dict(inspect.signature(function).parameters)
    cites = any(Citing in getattr(p.annotation, "__mro__", ()) for p in declared.values())
    declared |= {} if cites else {"citing": _CITING}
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
            citing = Citing() if cites else grouped.pop("citing")
            function(**grouped, **values)
            citing.show_citations()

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
