"""The command for the look-elsewhere effect."""

from typing import Annotated

from typer import Option

import histlike as hl
from histlike.cli.options import Fitting, MeasurementName, Poi, Workers
from histlike.cli.output import Output
from histlike.cli.plotting import Plotting
from histlike.cli.releases import Signals, check_outputs, refuse_failed
from histlike.cli.toys import Seed


def _axis(metavar: str, text: str, *flags: str) -> object:
    return Option(*flags, metavar=metavar, help=text, rich_help_panel="Plot")


def look_elsewhere(
    signals: Signals,
    fitting: Fitting,
    output: Output,
    plotting: Plotting,
    toys: Annotated[
        int | None,
        Option(metavar="N", min=1, help="How many to fit at every point.", rich_help_panel="Toys"),
    ] = None,
    seed: Seed = None,
    x: Annotated[str | None, _axis("LABEL", "The first axis.", "--x", "-x")] = None,
    y: Annotated[str | None, _axis("LABEL", "The second axis, as m1-m2.", "--y", "-y")] = None,
    x_label: Annotated[str | None, _axis("TEXT", "The x axis's title; may hold $maths$.")] = None,
    y_label: Annotated[str | None, _axis("TEXT", "The y axis's title.")] = None,
    poi: Poi = None,
    measurement: MeasurementName = None,
    workers: Workers = None,
) -> None:
    """Find the largest excess among a search's signals, and its global significance."""
    from histlike.searches.plane import place

    release = signals.load()
    check_outputs([*filter(None, (output.output_file, plotting.plot))], release.files)
    if plotting.plot:
        place(release.points, release.labels, x, y)  # refuses, before any fit, what has no plot
    result = hl.look_elsewhere(
        release,
        toys=toys,
        seed=seed,
        poi=poi,
        measurement=measurement,
        normsys=fitting.normsys,
        histosys=fitting.histosys,
        workers=workers,
        **fitting.options,
    )
    output.show(result)
    plotting.save(result, x=x, y=y, x_label=x_label, y_label=y_label)
    refuse_failed(result.failed, len(result))
