"""The command for the model-independent table of a search."""

from dataclasses import dataclass, replace
from typing import Annotated

from typer import BadParameter, Option

import histlike as hl
from histlike.cli.options import ConfidenceLevel, ToyFitting
from histlike.cli.output import Output


@dataclass(frozen=True)
class _Workspaces(ToyFitting):
    """The options of a command that takes several workspaces, each on its own."""

    def models(self) -> "dict[str, hl.Model]":
        from histlike.workspace.datacards import is_card_file

        if all(map(is_card_file, self.files)):  # These are joined, as in any command.
            return {"the datacards": self.model()}
        return {file: replace(self, files=[file]).model() for file in self.files}


def model_independent(
    fitting: _Workspaces,
    output: Output,
    region: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A signal region: a name, a pattern, a bin such as SR[2], or a role. Repeatable.",
        ),
    ] = None,
    luminosity: Annotated[
        float | None,
        Option("--luminosity", "--lumi", metavar="L", help="In 1/fb, for visible cross-sections."),
    ] = None,
    cl: ConfidenceLevel = 0.95,
    fit_regions: Annotated[
        bool, Option("--fit-regions", help="Show each background as fitted with its own region.")
    ] = False,
) -> None:
    """Tabulate each signal region's background, S95, visible cross-section, CLb and p0.

    Give one workspace or several. --channel names the control regions, if they are not all the
    channels that are neither signal nor validation regions.
    """
    options = fitting.toy_options
    if any([options.pop("resume"), options.pop("merge")]):
        raise BadParameter("A file of toys serves one test, and this table has several. Omit it.")
    result = hl.model_independent(
        fitting.models(),
        region or None,
        luminosity=luminosity,
        cl=cl,
        fit_regions=fit_regions,
        **options,  # type: ignore[misc]
    )
    output.show(result)
