"""What the reader of a report can do about each warning: where to look, and what to ask for."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from histlike._util.warnings import coded
from histlike.infer.check.findings import KINDS
from histlike.infer.options import Options


class Advice(NamedTuple):
    text: str
    command: str = ""  # NAME stands for the first parameter that the warning names


_BY_TOYS = "Ask for the result from toys, which does not rest on that assumption."
_FEW_EVENTS = Advice(_BY_TOYS, "limit --toys 2000")
_OPEN_INTERVAL = Advice("Check that the result quotes this end as a bound, and not as an error.")
_ADVICE: Mapping[str, Advice] = {
    "large-pull": Advice(
        "See in which regions the data differ from the pre-fit prediction as this variation does. "
        "A fit without each region shows which of them pulls it.",
        "leave-one-out --over regions --poi NAME",
    ),
    "over-constrained": Advice(
        "See in which regions the variation exceeds the data's uncertainty, and whether it is "
        "noise there. A fit without each region shows which of them constrains it.",
        "leave-one-out --over regions --poi NAME",
    ),
    "several-minima": Advice(
        "Compare the POI between the minima. If it differs by much of its uncertainty, ask for "
        "both to be quoted, or where a one-sided variation is the cause, for that to be checked."
    ),
    "degenerate-solutions": Advice(
        "The data cannot choose among these solutions, so check that the result quotes them all."
    ),
    "poor-fit": Advice(
        "Find the regions with the smallest p-values, and compare their data with the prediction."
    ),
    "one-sided-impact": Advice(
        "See whether both templates lie on one side of the nominal, and if so ask why."
    ),
    "on-bound": Advice("Ask whether the bound is physical. If it is not, it should be widened."),
    "negative-sample": Advice(
        "See how far below 0 the sample goes, against the region's total. If that matters, ask "
        "for the result with the sample clipped at 0, as ROOT would give it."
    ),
    "undetermined": Advice(
        "See where these act, and with what they are correlated. Ask for one of them to be fixed "
        "or constrained, or for a region that measures it."
    ),
    "no-lower-crossing": _OPEN_INTERVAL,
    "no-upper-crossing": _OPEN_INTERVAL,
    "several-pieces": Advice("Check that the result quotes every piece of the interval."),
    "partly-blind": Advice(
        "For what is expected of the whole analysis, ask for the report on Asimov data.",
        "report --asimov -o expected.html",
    ),
    "few-events": _FEW_EVENTS,
    "check-few-events": _FEW_EVENTS,
    "chi2-does-not-hold": Advice(_BY_TOYS, "gof --toys 2000"),
    "wilks-fails": Advice("Ask for the interval from toys.", "interval --poi NAME --toys 2000"),
}
_TESTS_OF_POI = ("limit", "report")


class Adviser(NamedTuple):
    """Gives advice with whole commands, which repeat the options of the report."""

    flags: tuple[str, ...] | None  # None if no command can repeat them
    poi: str | None

    def advise(self, warning: str) -> dict[str, str]:
        """Return the warning's `text`, the `advice` on it and a `command`; these two may be ""."""
        warning = coded(warning)
        advice, text = _ADVICE.get(warning.code, Advice("")), str(warning)
        finding, stop, last = text.rpartition(". ")
        if warning.code.startswith("check-"):
            kind = KINDS[warning.code.removeprefix("check-")]
            text = text.removesuffix(f" {kind.remedy}")
            advice = advice if advice.text else Advice(f"Ask the analysts: {kind.remedy}")
        elif advice.command and stop and " --" in last:
            text = f"{finding}."  # That remedy names an option of another command.
        command = self._command(advice.command.split(), warning.names)
        return {"text": text, "advice": advice.text, "command": command}

    def _command(self, words: list[str], names: tuple[str, ...]) -> str:
        if not words or self.flags is None or ("NAME" in words and not names):
            return ""
        verb, *rest = (names[0] if word == "NAME" else word for word in words)
        poi = ["--poi", self.poi] if self.poi and verb in _TESTS_OF_POI else []
        return shlex.join(["histlike", verb, "WORKSPACE", *self.flags, *poi, *rest])


def remedy(text: str) -> str:
    """Return the remedy of a finding, without an option that it names for another command."""
    return re.sub(r" \(--[^)]*\)", "", text)


def flags_of(options: Options, choices: Mapping[str, str | None]) -> tuple[str, ...] | None:
    """Return the options as the command line spells them, or None if it has no way to.

    `choices` has further options by name, each with its value or None.
    """
    values = options.fixed_values.values()
    if options.data is not None or any(np.ndim(x) for x in values if x is not None):
        return None
    return tuple(_flags(options.fit_keywords(), choices))


def _flags(keywords: Mapping[str, Any], choices: Mapping[str, str | None]) -> Iterator[str]:
    def pairs(values: Mapping[str, Any]) -> list[str]:
        return [name if x is None else f"{name}={float(x)!r}" for name, x in values.items()]

    inject = keywords.get("inject", {})
    repeated = {
        **{name: [value] for name, value in choices.items() if value},
        "channel": keywords["channels"] or (),
        "asimov-in": keywords.get("asimov_in", ()),
        "inject": pairs(inject) if isinstance(inject, Mapping) else [repr(float(inject))],
        "fix": pairs(keywords["fixed"]),
        "optimizer": {keywords["optimizer"]} - {"auto"},
    }
    if keywords["asimov"]:
        yield "--asimov"
    for name, values in repeated.items():
        for value in values:
            yield from (f"--{name}", value)
