"""The options that say how to read Combine's datacards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

from histlike._util.errors import HistlikeError

if TYPE_CHECKING:
    from histlike.workspace.datacards import CardKeywords

card_option = partial(Option, rich_help_panel="Datacards")
MASS_HELP = "The value of $MASS and of MH, if not 120."
_MODELS = ("defaultModel", "multiSignalModel")


@dataclass(frozen=True)
class SignalOptions:
    """The options for datacards, apart from the mass."""

    keyword_value: Annotated[
        list[str] | None,
        card_option(metavar="WORD=VALUE", help="The value of $WORD in shapes lines. Repeatable."),
    ] = None
    signal_map: Annotated[
        list[str] | None,
        card_option(
            "--map",
            "--PO",
            metavar="PATTERNS:TARGET",
            help="Scale columns as in multiSignalModel: '.*/ggH:r_ggH[1,0,10]'. Repeatable.",
        ),
    ] = None
    physics_model: Annotated[str | None, card_option("--physics-model", "-P", hidden=True)] = None

    @property
    def card_keywords(self) -> "CardKeywords":
        pairs = [text.partition("=") for text in self.keyword_value or ()]
        if not all(word and equals for word, equals, _ in pairs):
            raise BadParameter("Give it as WORD=VALUE.", param_hint="--keyword-value")
        maps = [text for text in self.signal_map or () if text != "verbose"]
        if self.physics_model and self.physics_model.rpartition(":")[2] not in _MODELS:
            from histlike.formats.combine.faults import THROUGH_HS3

            raise HistlikeError(
                f"The physics model {self.physics_model!r} is a Python program for Combine, which "
                "histlike does not run. Write its scaling as --map options, which may hold "
                f"formulas. Otherwise: {THROUGH_HS3}"
            )
        return {"keywords": {word: value for word, _, value in pairs}, "signal_maps": maps}


@dataclass(frozen=True)
class CardOptions(SignalOptions):
    """The options for datacards."""

    mass: Annotated[float | None, card_option(metavar="M", help=MASS_HELP)] = None

    def source_of(self, paths: Sequence[str]) -> Any:
        """Return what `load` takes for one workspace, or for cards that are to be joined."""
        from histlike.workspace.datacards import as_cards

        options: Any = self.card_keywords | {"mass": self.mass}
        return as_cards(paths[0] if len(paths) == 1 else paths, **options)

    def sources_of(self, *paths: str) -> list[Any]:
        """Return what `load` takes for each of several workspaces. Only cards get the options."""
        from histlike.workspace.datacards import is_card_file

        cards = [path for path in paths if is_card_file(path)] or paths
        return [self.source_of([path]) if path in cards else path for path in paths]
