"""Commands that repeat a fit: with other options, with a part left out, or by channel."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, BadParameter, Option

import histlike as hl
from histlike.cli.command import Access, command
from histlike.cli.options import Groups, ModelFitting, Poi, Toys, Workers, named_lists
from histlike.cli.output import Output, OutputWithPlot, plot_option

_Regions = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]CHANNEL,...",
        help="A region in place of the single channels, such as 'Top=CR_top*'. Repeatable.",
    ),
]


@dataclass(frozen=True)
class Compared(ModelFitting):
    """The options of a command that fits each of its workspaces apart."""

    files: Annotated[
        list[str],
        Argument(
            metavar="WORKSPACE",
            help="Workspaces, HS3 files or datacards, or - for standard input.",
            show_default=False,
        ),
        Access.READ,
    ] = ("-",)  # type: ignore[assignment]


def _with_own(shared: ModelFitting, text: str | None, option: str, output: Output) -> ModelFitting:
    """Return the options of one fit: those in `text`, and for the rest the `shared` ones."""
    found = []

    def one_fit(
        fitting: ModelFitting,
        written: Annotated[list[str] | None, Option(hidden=True), Access.WRITE] = None,
    ) -> None:
        found.append(fitting)

    parser = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    parser.command(add_help_option=False)(command(one_fit))
    defaults = {name: value for name, value in vars(shared).items() if value is not None}
    written = (output.output_file, getattr(output, "plot", None))
    defaults["written"] = [str(file) for file in written if file]
    try:
        arguments = shlex.split(text or "")
    except ValueError as error:
        raise BadParameter(f"Cannot read {text!r}: {error}.", param_hint=option) from None
    try:
        typer.main.get_command(parser).main(arguments, standalone_mode=False, default_map=defaults)
    except typer.TyperException as error:
        raise BadParameter(f"In {text!r}: {error.format_message()}", param_hint=option) from None
    return found[0]


def labelled_fits(
    shared: ModelFitting, texts: Sequence[str], option: str, output: Output
) -> dict[str, ModelFitting]:
    """Return the options of each 'LABEL: OPTIONS', by its label."""
    parts = [text.partition(":") for text in texts]
    labels = [label.strip() for label, _, _ in parts]
    if odd := [label for label in labels if not label or label.startswith("-")]:
        raise BadParameter(f"{odd[0]!r} is no label. Write 'LABEL: OPTIONS'.", param_hint=option)
    _refuse_repeats(labels, option)
    return {label.strip(): _with_own(shared, text, option, output) for label, _, text in parts}


def _refuse_repeats(labels: Sequence[str], option: str) -> None:
    if len(set(labels)) < len(labels):
        raise BadParameter("Two fits have the same label. Give each its own.", param_hint=option)


def _models(fits: Sequence[ModelFitting]) -> list["hl.Model"]:
    """Compile each model once, so that standard input can serve several fits."""
    models: dict[str, hl.Model] = {}
    keys = [repr((e.workspace, e.load_options, e.normsys, e.histosys)) for e in fits]
    for key, each in zip(keys, fits, strict=True):
        if key not in models:
            models[key] = each.model()
    return [models[key] for key in keys]


def _each_file(fitting: ModelFitting) -> list[ModelFitting]:
    """Return the options for each workspace."""
    return [replace(fitting, files=[file]) for file in fitting.files]


def compare(
    fitting: Compared,
    output: Output,
    before: Annotated[
        str | None, Option(metavar="OPTIONS", help="Options for the first fit alone, in quotes.")
    ] = None,
    after: Annotated[
        str | None, Option(metavar="OPTIONS", help="Options for the second fit alone, in quotes.")
    ] = None,
    poi: Poi = None,
) -> None:
    """Compare the fits and the limits of two workspaces, or of one with two sets of options."""
    files = _each_file(fitting)
    if len(files) > 2 or (len(files) == 1 and not (before or after)):
        raise BadParameter("Give two workspaces, or one with --before or --after.")
    sides = [
        _with_own(files[0], before, "--before", output),
        _with_own(files[-1], after, "--after", output),
    ]
    first, second = (side.options for side in sides)
    output.show(hl.compare(*_models(sides), before_options=first, after_options=second, poi=poi))


def compare_fits(
    fitting: Compared,
    output: OutputWithPlot,
    fit: Annotated[
        list[str] | None,
        Option(
            metavar="'LABEL: OPTIONS'",
            help="A fit, with its own options or workspace. Repeatable. Without it, each "
            "workspace is one fit.",
        ),
    ] = None,
    plot_top: Annotated[
        int | None, plot_option(min=1, metavar="N", help="Draw only the N largest pulls.")
    ] = None,
) -> None:
    """Put the pulls of several fits in one table and on one plot."""
    if fit:
        if len(fitting.files) > 1:
            raise BadParameter(
                "With it, give one workspace, and name another as in 'LABEL: FILE'.",
                param_hint="--fit",
            )
        by_label = labelled_fits(fitting, fit, "--fit", output)
        fits, labels = list(by_label.values()), list(by_label)
    else:
        fits, labels = _each_file(fitting), [Path(file).stem for file in fitting.files]
        labels = labels if len(set(labels)) == len(labels) else list(fitting.files)
        _refuse_repeats(labels, "--fit")
    results: dict[str, Any] = {
        label: hl.pulls(model, **each.options)
        for label, each, model in zip(labels, fits, _models(fits), strict=True)
    }
    output.show_and_plot(hl.compare_fits(results), top=plot_top)


def leave_one_out(
    fitting: ModelFitting,
    output: OutputWithPlot,
    over: Annotated[
        Literal["regions", "groups", "both"], Option(help="What to leave out in turn.")
    ] = "both",
    region: _Regions = None,
    group: Groups = None,
    poi: Poi = None,
) -> None:
    """Repeat the fit, limit and significance without each region, and each group of systematics."""
    regions, groups = named_lists(region, "--region", bare=True), named_lists(group, "--group")
    result = hl.leave_one_out(
        fitting.model(), over=over, regions=regions, groups=groups, poi=poi, **fitting.options
    )
    output.show_and_plot(result)


def poi_by_channel(
    fitting: ModelFitting, output: OutputWithPlot, region: _Regions = None, poi: Poi = None
) -> None:
    """Measure the POI in each channel, in one fit, and test whether the channels agree."""
    result = hl.poi_by_channel(
        fitting.load(),
        regions=named_lists(region, "--region", bare=True),
        poi=poi,
        measurement=fitting.measurement,
        normsys=fitting.normsys,
        histosys=fitting.histosys,
        **fitting.options,
    )
    output.show_and_plot(result)


def gof_by_channel(
    fitting: ModelFitting,
    output: OutputWithPlot,
    region: _Regions = None,
    calctype: Annotated[
        Literal["asymptotics", "toybased"] | None,
        Option(help="By default χ² where that holds, and else toys.", rich_help_panel="Toys"),
    ] = None,
    toys: Toys = None,
    seed: Annotated[
        int | None,
        Option(metavar="N", min=0, help="The random seed, if not 0.", rich_help_panel="Toys"),
    ] = None,
    workers: Workers = None,
) -> None:
    """Test the goodness of fit of each channel, with the others in the fit."""
    result = hl.gof_by_channel(
        fitting.model(),
        regions=named_lists(region, "--region", bare=True),
        calctype=calctype,
        toys=toys,
        seed=seed,
        workers=workers,
        **fitting.options,
    )
    output.show_and_plot(result)
