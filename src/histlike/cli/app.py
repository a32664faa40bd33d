"""The `histlike` command."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

import histlike as hl
from histlike._util.errors import HistlikeError
from histlike.cli import (
    bayes,
    checking,
    completion,
    converting,
    documents,
    elsewhere,
    exact,
    inference,
    measurements,
    patchset,
    pois,
    publishing,
    releases,
    report,
    starting,
    toolbox,
)
from histlike.cli.command import command
from histlike.cli.interrupt import interruptible
from histlike.cli.output import say

_COMMANDS = {
    "Fits and tests": (inference.fit, inference.cls, inference.limit, inference.significance),
    "Measurements": (
        measurements.interval,
        measurements.scan,
        measurements.contour,
        measurements.pulls,
        measurements.impacts,
        measurements.breakdown,
        measurements.correlations,
        pois.summary,
        pois.compatibility,
        measurements.gof,
        measurements.yields,
        measurements.templates,
        measurements.coverage,
        report.report,
    ),
    "Publishing": (publishing.publish, publishing.verify, toolbox.simplify),
    "Beyond asymptotics": (bayes.posterior, exact.poisson_interval, exact.binomial_interval),
    "Published searches": (releases.grid, elsewhere.look_elsewhere, releases.fetch),
    "Writing a model": (starting.init, starting.schema, checking.check),
    "Workspaces": (documents.validate, documents.inspect),
    "Blinding": (toolbox.blind, toolbox.unblind),
    "Editing and comparing": (
        toolbox.prune,
        toolbox.rename,
        toolbox.combine,
        toolbox.sort,
        toolbox.digest,
        toolbox.diff,
    ),
    "Other formats": (converting.convert, converting.xml2json, converting.json2xml),
    "Shell": (completion.completions,),
}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for panel, functions in _COMMANDS.items():
    for function in functions:
        app.command(rich_help_panel=panel)(command(function))

_patchset = typer.Typer(no_args_is_help=True, help="List, verify, extract or apply signal patches.")
for action in (patchset.extract, patchset.apply, patchset.verify, patchset.inspect):
    _patchset.command()(command(action))
app.add_typer(_patchset, name="patchset", rich_help_panel="Published searches")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"histlike {hl.__version__}")
        raise typer.Exit


@app.callback()
def _histlike(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fits, limits and more for HistFactory workspaces in pyhf's JSON format.

    Results print as a table at a terminal, and as JSON into a pipe or a file.
    """


def run(arguments: list[str]) -> None:
    """Run one command, and exit with its status."""
    try:
        app(arguments, prog_name="histlike")
    except HistlikeError as error:
        say(f"Error: {error}")
        sys.exit(1)


def main() -> None:
    # A short process is mostly start-up: spare it the BLAS threads that it would not use,
    # and the collections that importing numba sets off.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for terminals that have no σ
    try:
        with interruptible():
            run(sys.argv[1:])
    finally:
        gc.freeze()  # nor is there any need to collect on the way out
