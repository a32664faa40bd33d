"""Commands on published searches."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import histlike as hl
from histlike._util.errors import HistlikeError, listing
from histlike.cli.command import Access
from histlike.cli.exclusion import Figures
from histlike.cli.options import (
    ConfidenceLevel,
    Fitting,
    MeasurementName,
    Poi,
    TestStatistic,
    Workers,
    comma_separated,
)
from histlike.cli.output import Output
from histlike.cli.patchset import IgnoreDigest

_PANEL = "Points"


@dataclass(frozen=True)
class Signals:
    """Where signal points come from, and which of them to take."""

    files: Annotated[
        list[str],
        Argument(
            metavar="FILES...",
            help="An archive or a folder, or a background and its patchset or patch files.",
        ),
        Access.READ,
    ]
    region: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Use only this region. Repeatable.", rich_help_panel=_PANEL),
    ] = None
    where: Annotated[
        list[str] | None,
        Option(
            metavar="CONDITION",
            help="Keep the points with m3=60, m2-m3=130 or 'm1<900'. Repeatable.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    labels: Annotated[
        str | None,
        Option(metavar="A,B", help="Names for the points' values.", rich_help_panel=_PANEL),
    ] = None
    ignore_digest: IgnoreDigest = False

    def load(self) -> "hl.Release":
        labels = comma_separated(self.labels)
        release = hl.load_release(
            *self.files, regions=self.region or (), labels=labels, ignore_digest=self.ignore_digest
        )
        return release.where(*self.where or ())


def grid(
    signals: Signals,
    fitting: Fitting,
    output: Output,
    figures: Figures,
    limits: Annotated[bool, Option("--limits", help="Add the upper limits on the POI.")] = False,
    resume: Annotated[
        Path | None,
        Option(metavar="FILE", help="Keep finished points here, and continue from them."),
        Access.WRITE,
    ] = None,
    cl: ConfidenceLevel = 0.95,
    test_stat: TestStatistic = "qtilde",
    poi: Poi = None,
    measurement: MeasurementName = None,
    workers: Workers = None,
) -> None:
    """Compute CLs for every signal of a search, and draw what is excluded."""
    release = signals.load()
    check_outputs([*filter(None, (output.output_file, resume)), *figures.files], release.files)
    result = hl.grid(
        release,
        limits=figures.need_limits(release) or limits,
        cl=cl,
        test_stat=test_stat,
        poi=poi,
        measurement=measurement,
        normsys=fitting.normsys,
        histosys=fitting.histosys,
        workers=workers,
        resume=resume,
        **fitting.options,
    )
    output.show(result)
    if any(point.cls for point in result):
        figures.save(result)
    refuse_failed(result.failed, len(result))


def refuse_failed(failed: Sequence[str], total: int) -> None:
    if failed:
        raise HistlikeError(f"{len(failed)} of {total} points failed: {listing(failed, 20)}.")


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """The inputs include the files in a folder, which the command line does not name."""
    taken = dict.fromkeys(map(os.path.realpath, inputs if outputs else ()), "an input")
    for path in outputs:
        if not path.parent.is_dir():
            raise BadParameter(f"There is no folder {path.parent} for {path.name}.")
        if role := taken.get(real := os.path.realpath(path)):
            raise HistlikeError(f"{path} is {role} of this command. Write to another file.")
        taken[real] = "already an output"


def fetch(
    doi: Annotated[
        str, Argument(metavar="DOI", help="Of a HEPData record, or of one of its files.")
    ],
    cache: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Where to keep it, if not $HISTLIKE_CACHE or your cache."),
    ] = None,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="How long the server may stay silent.")
    ] = 30,
    server: Annotated[
        str | None, Option(metavar="URL", help="A mirror to ask instead of HEPData and doi.org.")
    ] = None,
) -> None:
    """Download a likelihood from HEPData, once, and print its path."""
    print(hl.fetch(doi, cache=cache, timeout=timeout, server=server))
