"""pyhf's commands on workspaces, with its flags and its output, and histlike's own edits."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

import histlike as hl
from histlike.cli.command import Access
from histlike.cli.options import SideFilePath, Source, WorkspacePath
from histlike.cli.output import Output, OutputFile, as_json, say, write, write_workspace

_Names = list[str] | None
_Pairs = list[tuple[str, str]] | None
_FILE = "A workspace, or - for standard input."
_Bins = Annotated[
    str | None, Option(metavar="LIST", help="Only these bins, counted from 0, such as 3,15-18.")
]


def prune(
    workspace: WorkspacePath = "-",
    channel: Annotated[_Names, Option("--channel", "-c", metavar="NAME")] = None,
    sample: Annotated[_Names, Option("--sample", "-s", metavar="NAME")] = None,
    modifier: Annotated[_Names, Option("--modifier", "-m", metavar="NAME")] = None,
    modifier_type: Annotated[_Names, Option("--modifier-type", "-t", metavar="TYPE")] = None,
    measurement: Annotated[_Names, Option(metavar="NAME")] = None,
    below: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Drop each normsys and histosys that changes its sample by less than this in "
            "every bin, and report the effect on the fit and the limit.",
        ),
    ] = None,
    asimov: Annotated[
        bool, Option("--asimov", help="Stay blind: report that effect on expected data.")
    ] = False,
    output_file: OutputFile = None,
) -> None:
    """Remove channels, samples, modifiers or measurements. Each option for a name can repeat."""
    named = hl.load(workspace).prune(
        channels=channel or (),
        samples=sample or (),
        modifiers=modifier or (),
        modifier_types=modifier_type or (),
        measurements=measurement or (),
    )
    pruned = named if below is None else named.prune(below=below)
    write_workspace(pruned, output_file)
    if below is not None:
        try:
            say(repr(hl.compare(named.model(), pruned.model(), asimov=asimov)))
        except hl.HistlikeError as error:
            message = f"The pruned workspace is written, but the effect is unknown. {error}"
            raise hl.HistlikeError(message) from None


def rename(
    workspace: WorkspacePath = "-",
    channel: Annotated[_Pairs, Option("--channel", "-c", metavar="OLD NEW")] = None,
    sample: Annotated[_Pairs, Option("--sample", "-s", metavar="OLD NEW")] = None,
    modifier: Annotated[_Pairs, Option("--modifier", "-m", metavar="OLD NEW")] = None,
    measurement: Annotated[_Pairs, Option(metavar="OLD NEW")] = None,
    output_file: OutputFile = None,
) -> None:
    """Rename channels, samples, modifiers or measurements. Each option for a name can repeat."""
    names = {
        "channels": _new_names(channel, "--channel"),
        "samples": _new_names(sample, "--sample"),
        "modifiers": _new_names(modifier, "--modifier"),
        "measurements": _new_names(measurement, "--measurement"),
    }
    write_workspace(hl.load(workspace).rename(**names), output_file)


def combine(
    left: Annotated[str, Argument(metavar="LEFT", help=_FILE), Access.READ] = "-",
    right: Annotated[str, Argument(metavar="RIGHT", help=_FILE), Access.READ] = "-",
    join: Annotated[
        Literal["none", "outer", "left outer", "right outer"],
        Option(
            "--join",
            "-j",
            help="For a channel or measurement that both have: none refuses, outer needs the "
            "two to agree, and left outer or right outer lets that side win.",
        ),
    ] = "none",
    merge_channels: Annotated[
        bool, Option(help="Unite the samples of channels that have one name.")
    ] = False,
    output_file: OutputFile = None,
) -> None:
    """Join two workspaces, and list the parameters that this correlates."""
    from histlike.workspace.document import load_pair

    first, second = load_pair(left, right)
    write_workspace(first.combine(second, join=join, merge_channels=merge_channels), output_file)


def sort(workspace: WorkspacePath = "-", output_file: OutputFile = None) -> None:
    """Order every list by name. Apply patches first: they go by position."""
    write_workspace(hl.load(workspace).sort(), output_file)


def blind(
    channel: Annotated[
        list[str],
        Option("--channel", "-c", metavar="NAME", help="A name, pattern or role. Repeatable."),
    ],
    workspace: WorkspacePath = "-",
    bins: _Bins = None,
    side_file: SideFilePath = None,
    output_file: OutputFile = None,
) -> None:
    """Mark counts as blinded. They stay in the workspace, and no other output depends on them."""
    chosen = _bin_numbers(bins)
    write_workspace(
        hl.load(workspace, side_file=side_file).blind(channel, bins=chosen), output_file
    )


def unblind(
    workspace: WorkspacePath = "-",
    channel: Annotated[
        _Names,
        Option(
            "--channel",
            "-c",
            metavar="NAME",
            help="A name, pattern or role, if not every blinded channel. Repeatable.",
        ),
    ] = None,
    bins: _Bins = None,
    side_file: SideFilePath = None,
    output_file: OutputFile = None,
) -> None:
    """Lift the mark from blinded counts, so that fits, tables and plots use them."""
    chosen, loaded = _bin_numbers(bins), hl.load(workspace, side_file=side_file)
    write_workspace(loaded.unblind(channel or None, bins=chosen), output_file)


def _bin_numbers(text: str | None) -> list[int] | None:
    if text is None:
        return None
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            message = f"{part!r} is not a bin or a rising range. Give a list such as 3,15-18."
            raise BadParameter(message, param_hint="--bins")
        numbers += span
    return numbers


def digest(
    workspace: WorkspacePath = "-",
    algorithm: Annotated[
        _Names,
        Option("--algorithm", "-a", metavar="NAME", help="The hash, if not sha256. Repeatable."),
    ] = None,
    json: Annotated[
        bool, Option("--json/--plaintext", "-j/-p", help="Print an object, or a line for each.")
    ] = False,
) -> None:
    """Print the hash by which a patchset names its background workspace."""
    loaded = hl.load(workspace)
    digests = {name: loaded.digest(name) for name in algorithm or ["sha256"]}
    lines = "".join(f"{name}:{value}\n" for name, value in digests.items())
    write(as_json(digests) if json else lines, None)
    if loaded.blinded:
        say("Note: The blinded counts do not enter the digest, so unblinding will change it.")


def diff(
    a: Annotated[str, Argument(metavar="A", help=_FILE), Access.READ],
    b: Annotated[str, Argument(metavar="B", help=_FILE), Access.READ],
    output: Output,
    tolerance: Annotated[
        float, Option(metavar="FRACTION", help="Ignore relative changes up to this size.")
    ] = 0.0,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with status 1 if the two differ.")
    ] = False,
) -> None:
    """Show what differs between two workspaces in meaning, whatever their order."""
    result = hl.diff(a, b, tolerance=tolerance)
    output.show(result)
    if exit_code and not result.same:
        raise Exit(1)


def _new_names(pairs: _Pairs, option: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for old, new in pairs or ():
        if names.setdefault(old, new) != new:
            message = f"{old!r} has two new names, {names[old]!r} and {new!r}. Give one."
            raise BadParameter(message, param_hint=option)
    return names


def simplify(
    source: Source,
    control: Annotated[
        _Names,
        Option(
            metavar="NAME",
            help="Fit only this channel, then leave it out: a name, pattern or role. Repeatable.",
        ),
    ] = None,
    as_fitted: Annotated[
        bool,
        Option("--as-fitted", help="Keep the post-fit uncertainty, though the data count twice."),
    ] = False,
    covariance: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the bins' covariance and the effect on the limit here."),
        Access.WRITE,
    ] = None,
    output_file: OutputFile = None,
) -> None:
    """Merge the backgrounds into one sample a channel, and report the effect on the limit."""
    if covariance and covariance.resolve() == (output_file or Path("-")).resolve():
        raise BadParameter(
            "The workspace goes there. Name another file.", param_hint="--covariance"
        )
    result = hl.simplify(
        source.load(), control=control, as_fitted=as_fitted, measurement=source.measurement
    )
    write_workspace(result.workspace, output_file)
    if covariance:
        write(as_json(result.to_json()), covariance)
    say(repr(result))
