"""Commands that read a workspace without compiling it."""

from typing import Annotated

from typer import Option

import histlike as hl
from histlike.cli.options import Source
from histlike.cli.output import Output


def validate(
    source: Source,
    output: Output,
    strict: Annotated[
        bool, Option("--strict", help="Refuse settings for parameters that do not exist.")
    ] = False,
) -> None:
    """Check a workspace, and list every fault with its place and remedy."""
    patches, measurement = source.patch or (), source.measurement
    output.show(
        hl.validate(
            source.workspace,
            strict=strict,
            patches=patches,
            measurement=measurement,
            side_file=source.side_file,
        )
    )


def inspect(source: Source, output: Output) -> None:
    """List the channels, samples, parameters and measurements."""
    output.show(hl.inspect(source.load(), source.measurement))
