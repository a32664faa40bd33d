"""Commands that edit a model, and can report what that does to its results.

Only that report imports numba.
"""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike.cli.command import Access, Citing
from histlike.cli.datacards import CardOptions
from histlike.cli.options import Input, SideFilePath, number, numbers
from histlike.cli.output import OutputFile, output_option, say, write_workspace

_Names = list[str] | None
_Pairs = list[tuple[str, str]] | None
_channel = partial(Option, "--channel", "-c", metavar="NAME")
_sample = partial(Option, "--sample", "-s", metavar="NAME")
_modifier = partial(Option, "--modifier", "-m", metavar="NAME")
_REMOVED = "The exact name of one to remove. Repeatable."
_RENAMED = "A name or pattern, and its new name. Repeatable."
_Channels = Annotated[_Names, _channel(help="Only this name, pattern or role. Repeatable.")]
_Samples = Annotated[_Names, _sample(help="Only this name or pattern. Repeatable.")]
_Modifiers = Annotated[_Names, _modifier(help="Only this name, pattern or group. Repeatable.")]


@dataclass(frozen=True)
class Original(Input):
    """The options that name the workspace to edit, and its side file."""

    side_file: SideFilePath = None

    def load(self) -> "hl.Workspace":
        return hl.load(self.workspace, side_file=self.side_file)


@dataclass(frozen=True)
class Edited(Citing):
    """The options for writing an edited workspace, and for reporting the effect of the edit."""

    output_file: OutputFile = None
    effect: Annotated[
        bool, output_option("--effect", help="Report the effect on the fit and the limit.")
    ] = False
    asimov: Annotated[
        bool, output_option("--asimov", help="Report that effect on Asimov data, to stay blind.")
    ] = False

    def write(self, before: "hl.Workspace", after: "hl.Workspace", *methods: str) -> None:
        write_workspace(after, self.output_file)
        effects = []
        if self.effect or self.asimov:
            try:
                effects.append(hl.compare(before, after, asimov=self.asimov))
            except hl.HistlikeError as error:
                message = f"The edited workspace is written, but the effect is unknown. {error}"
                raise hl.HistlikeError(message) from None
            say(repr(effects[0]))
        self.show_citations(*effects, *methods)


def prune(
    source: Original,
    output: Edited,
    channel: Annotated[_Names, _channel(help=_REMOVED)] = None,
    sample: Annotated[_Names, _sample(help=_REMOVED)] = None,
    modifier: Annotated[_Names, _modifier(help=_REMOVED)] = None,
    modifier_type: Annotated[
        _Names, Option("--modifier-type", "-t", metavar="TYPE", help="Such as normsys. Repeatable.")
    ] = None,
    measurement: Annotated[_Names, Option(metavar="NAME", help=_REMOVED)] = None,
    below: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Drop each normsys and histosys that changes its sample by less than this in "
            "every bin, and report the effect of that alone.",
        ),
    ] = None,
) -> None:
    """Remove channels, samples, modifiers or measurements."""
    workspace = source.load()
    named = workspace.prune(
        channels=channel or (),
        samples=sample or (),
        modifiers=modifier or (),
        modifier_types=modifier_type or (),
        measurements=measurement or (),
    )
    if below is None:
        output.write(workspace, named)
    else:
        replace(output, effect=True).write(named, named.prune(below=below))


def rename(
    source: Original,
    output: Edited,
    channel: Annotated[_Pairs, _channel(metavar="OLD NEW", help=_RENAMED)] = None,
    sample: Annotated[_Pairs, _sample(metavar="OLD NEW", help=_RENAMED)] = None,
    modifier: Annotated[_Pairs, _modifier(metavar="OLD NEW", help=_RENAMED)] = None,
    measurement: Annotated[_Pairs, Option(metavar="OLD NEW", help=_RENAMED)] = None,
) -> None:
    """Rename channels, samples, modifiers or measurements.

    OLD may be a pattern, whose wildcards fill those of NEW.
    """
    names = {
        "channels": _new_names(channel, "--channel"),
        "samples": _new_names(sample, "--sample"),
        "modifiers": _new_names(modifier, "--modifier"),
        "measurements": _new_names(measurement, "--measurement"),
    }
    workspace = source.load()
    output.write(workspace, workspace.rename(**names))


def _new_names(pairs: _Pairs, option: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for old, new in pairs or ():
        if names.setdefault(old, new) != new:
            message = f"{old!r} has two new names, {names[old]!r} and {new!r}. Give one."
            raise BadParameter(message, param_hint=option)
    return names


def combine(
    cards: CardOptions,
    output: Edited,
    files: Annotated[
        list[str],
        Argument(
            metavar="WORKSPACE",
            help="Two or more workspaces or datacards. One may be - for standard input.",
            show_default=False,
        ),
        Access.READ,
    ] = ("-",),  # type: ignore[assignment]
    join: Annotated[
        Literal["none", "outer", "left outer", "right outer"],
        Option(
            "--join",
            "-j",
            metavar="HOW",
            help="For a channel or measurement that two have: none refuses, outer needs them to "
            "agree, and left outer or right outer lets that side win.",
        ),
    ] = "none",
    merge_channels: Annotated[
        bool, Option(help="Merge the samples of channels with the same name.")
    ] = False,
    correlate: Annotated[
        _Names,
        Option(
            metavar="NAME[=OLD,OLD]",
            help="Share only the POIs and this name, pattern or group. With =, first give it to "
            "the parameters that those names or patterns select. Repeatable.",
        ),
    ] = None,
    separate: Annotated[
        _Names, Option(metavar="NAME", help="Do not share this name, pattern or group. Repeatable.")
    ] = None,
    label: Annotated[
        _Names,
        Option(metavar="WORD", help="Marks the names that a workspace does not share. One each."),
    ] = None,
    prefix_channels: Annotated[
        bool, Option("--prefix-channels", help="Put each workspace's label before its channels.")
    ] = False,
) -> None:
    """Join workspaces, and list the parameters that this correlates.

    --effect compares the result with the first workspace.
    """
    from histlike.workspace.files import refuse_repeated_input

    paths = files if len(files) > 1 else [*files, "-"]
    refuse_repeated_input(*paths)
    first, *others = map(hl.load, cards.sources_of(*paths))
    given = (text.partition("=") for text in correlate or ())
    shared = {name: olds.split(",") if equals else [] for name, equals, olds in given}
    result = first.combine(
        *others,
        join=join,
        merge_channels=merge_channels,
        correlate=shared or None,
        separate=separate or None,
        labels=label or None,
        prefix_channels=prefix_channels,
    )
    # Counts that another workspace blinds must stay out of the fit of the first one, too.
    hidden = [c.name for c in first.channels if result.blinded.get(c.name, c.blind) != c.blind]
    output.write(first.blind(hidden) if hidden else first, result)


def rebin(
    source: Original,
    output: Edited,
    channel: _Channels = None,
    merge: Annotated[int | None, Option(metavar="N", help="Join this many neighbours.")] = None,
    edges: Annotated[
        str | None,
        Option(
            metavar="LIST", help="Keep only these edges, such as 0,50,200. Drop the bins outside."
        ),
    ] = None,
    mc_precision: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Join bins until the background's relative MC error in each is at most this.",
        ),
    ] = None,
    min_yield: Annotated[
        float | None,
        Option(metavar="EVENTS", help="Join bins until each has this much background."),
    ] = None,
    sample: Annotated[
        _Names, _sample(help="Count this name or pattern in place of the background. Repeatable.")
    ] = None,
    drop: Annotated[
        str | None, Option(metavar="LIST", help="Remove these bins first, such as 0,15-18.")
    ] = None,
) -> None:
    """Merge or drop bins. A merged bin that holds a blinded one is blinded."""
    kept = numbers(edges, "--edges")
    dropped, workspace = bin_numbers(drop, "--drop") or (), source.load()
    result = workspace.rebin(
        channel or None,
        merge=merge,
        edges=kept,
        mc_precision=mc_precision,
        min_yield=min_yield,
        samples=sample or None,
        drop=dropped,
    )
    output.write(workspace, result)


def smooth(
    source: Original,
    output: Edited,
    modifier: _Modifiers = None,
    channel: _Channels = None,
    sample: _Samples = None,
    bandwidth: Annotated[
        float | None,
        Option(metavar="BINS", help="The bandwidth of LOWESS, if not by cross-validation."),
    ] = None,
) -> None:
    """Smooth histosys by LOWESS, weighted by the MC errors. Each template keeps its total."""
    workspace = source.load()
    where = {"channels": channel or None, "samples": sample or None}
    smoothed = workspace.smooth(modifier or None, bandwidth=bandwidth, **where)
    output.write(workspace, smoothed, "lowess")


def symmetrize(
    source: Original,
    output: Edited,
    modifier: _Modifiers = None,
    channel: _Channels = None,
    sample: _Samples = None,
    method: Annotated[
        str,
        Option(metavar="average|largest|up|down", help="The shift that both sides take."),
    ] = "average",
) -> None:
    """Give the two sides of normsys and histosys opposite shifts."""
    workspace = source.load()
    where = {"channels": channel or None, "samples": sample or None}
    output.write(workspace, workspace.symmetrize(modifier or None, method=method, **where))


def decorrelate(
    source: Original,
    output: Edited,
    modifier: Annotated[list[str], _modifier(help="A name, pattern or group. Repeatable.")],
    by: Annotated[
        str, Option(metavar="channel|sample|bin|shape-norm", help="How to split them.")
    ] = "channel",
    channel: _Channels = None,
    sample: _Samples = None,
) -> None:
    """Split parameters into independent ones, in the chosen channels and samples or in all."""
    workspace = source.load()
    where = {"channels": channel or None, "samples": sample or None}
    output.write(workspace, workspace.decorrelate(modifier, by=by, **where))


def merge_samples(
    source: Original,
    output: Edited,
    sample: Annotated[list[str], _sample(help="A name or pattern. Repeatable.")],
    into: Annotated[str, Option(metavar="NAME", help="The name of their sum.")],
) -> None:
    """Replace samples by their sum, in every channel."""
    workspace = source.load()
    output.write(workspace, workspace.merge_samples(sample, into=into))


def scale(
    source: Original,
    output: Edited,
    lumi: Annotated[float, Option(metavar="FACTOR", help="Scale all yields and counts.")] = 1.0,
    systematic: Annotated[
        _Names,
        Option(
            "--systematic",
            "-m",
            metavar="NAME=FACTOR",
            help="Scale the size of this name, pattern or group. Repeatable: the last counts.",
        ),
    ] = None,
    mc_stat: Annotated[
        float, Option(metavar="FACTOR", help="Scale the relative MC errors. 0 removes them.")
    ] = 1.0,
    sample: Annotated[
        _Names, _sample(metavar="NAME=FACTOR", help="Scale these samples too. Repeatable.")
    ] = None,
    channel: Annotated[
        _Names, _channel(help="Scale yields and counts only in this name, pattern or role.")
    ] = None,
    keep_data: Annotated[bool, Option("--keep-data", help="Leave the counts as they are.")] = False,
) -> None:
    """Project a model to another luminosity, and to other sizes of its uncertainties."""
    systematics, samples = _factors(systematic, "--systematic"), _factors(sample, "--sample")
    workspace = source.load()
    result = workspace.scale(
        lumi,
        systematics=systematics,
        mc_stat=mc_stat,
        samples=samples,
        channels=channel or None,
        keep_data=keep_data,
    )
    output.write(workspace, result)


def _factors(texts: _Names, option: str) -> dict[str, float]:
    factors: dict[str, float] = {}
    for text in texts or ():
        name, _, factor = text.rpartition("=")
        if not name:
            raise BadParameter(f"{text!r} has no factor. Give NAME=FACTOR.", param_hint=option)
        factors.pop(name, None)  # The order counts.
        factors[name] = number(factor, option)
    return factors


def bin_numbers(text: str | None, option: str) -> list[int] | None:
    """Return the numbers in a list such as 3,15-18."""
    if text is None:
        return None
    found: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,6})(?:-([0-9]{1,6}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            message = f"{part!r} is not a bin or a rising range. Give a list such as 3,15-18."
            raise BadParameter(message, param_hint=option)
        found += span
    return found
