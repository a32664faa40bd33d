"""From any result to its figure."""

import importlib
import inspect
import pkgutil
from collections.abc import Collection
from functools import singledispatch
from typing import Any

from histlike._util.errors import HistlikeError, listing, suggestion
from histlike._util.files import FilePath
from histlike._util.result import Result
from histlike.present import plots
from histlike.present.figure import Figure, house_style, save
from histlike.present.formats import image_format
from histlike.workspace.presentation import Presentation


@singledispatch
def draw(result: object, **options: Any) -> Figure:
    """Return the figure of a result. The modules in `plots` register one function per type."""
    raise HistlikeError(
        f"There is no plot of a {type(result).__name__}. Give a result such as that of "
        "histlike.impacts, histlike.yields or histlike.scan."
    )


def plot(result: Result, file: FilePath | None = None, **options: Any) -> Figure:
    """Return a result as a matplotlib figure, and save it if `file` is given.

    The file's suffix chooses the format: .pdf, .png or .svg. `presentation` gives the labels,
    colours and binning, as in `Model.presentation`. The other options depend on the result,
    and docs/plots.md lists them.
    """
    if file is not None:
        image_format(file)
    for module in pkgutil.iter_modules(plots.__path__):
        importlib.import_module(f"{plots.__name__}.{module.name}")
    parameters = inspect.signature(draw.dispatch(type(result))).parameters
    _check_options(result, options, parameters.values())
    if "presentation" in parameters:
        options.setdefault("presentation", getattr(result, "presentation", Presentation()))
    with house_style():
        figure = draw(result, **options)
    if file is not None:
        save(figure, file)
    return figure


def _check_options(
    result: Result, options: dict[str, Any], parameters: Collection[inspect.Parameter]
) -> None:
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            hint = suggestion(name, known) or f" Its options are: {listing(known) or 'none'}."
            raise HistlikeError(
                f"The plot of a {type(result).__name__} has no option {name!r}.{hint}"
            )
