"""From any result to its tables."""

import html
import importlib
from collections.abc import Sequence
from functools import singledispatch

from histlike._util.result import Result
from histlike.present.formats import Format, printable, render
from histlike.present.table import Table


@singledispatch
def layout(result: Result) -> Sequence[Table]:
    """Return the tables of a result. The modules in `tables` register one function per type."""
    raise NotImplementedError(type(result))


def tables_of(result: Result) -> Sequence[Table]:
    # Each layer's results have their tables in a module named after it. Loading only that one
    # spares the commands on documents the import of numba.
    layer = type(result).__module__.split(".")[1]
    layer = {"searches": "release", "publishing": "release", "formats": "convert"}.get(layer, layer)
    if layer == "release":
        importlib.import_module("histlike.present.tables.infer")
    importlib.import_module(f"histlike.present.tables.{layer}")
    return layout(result)


def table(result: Result, form: Format = "text") -> str:
    """Return a result as "text", "markdown", "csv", "latex" or "html"."""
    if not isinstance(result, Result):
        raise TypeError(f"Expected a result, as from histlike.fit, but found {result!r:.60}.")
    return render(tables_of(result), form)


def text_with_warnings(result: Result) -> str:
    return "\n".join([table(result), *map(warning_line, result.warnings)]).rstrip()


def html_with_warnings(result: Result) -> str:
    notes = (f"<p><b>Warning:</b> {html.escape(warning)}</p>" for warning in result.warnings)
    return table(result, "html") + "\n".join(notes)


def warning_line(warning: str) -> str:
    return f"Warning: {printable(warning)}"
