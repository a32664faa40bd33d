"""The faults and warnings of datacards, collected so that one error can list them all."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from histlike._util.errors import MAX_FAULTS_SHOWN, faults_found, listing
from histlike._util.warnings import CodedWarning

THROUGH_HS3 = (
    "Run text2workspace.py on the card, export the workspace as HS3 with ROOT's "
    "RooJSONFactoryWSTool(w).exportJSON(path), and give histlike that file."
)


class Place(NamedTuple):
    """A line of a file, counted from 1. Line 0 stands for the whole file, or for an option."""

    origin: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.origin}, line {self.line}" if self.line else self.origin


class CardError(Exception):
    """A fault whose place the caller knows. The message gives the cause and the remedy."""


class Findings:
    """The faults and the warnings found so far."""

    def __init__(self) -> None:
        self.faults: dict[tuple[Place, str], None] = {}
        self._warnings: dict[tuple[str, str], dict[str, None]] = {}

    def fault(self, place: Place, message: str) -> None:
        self.faults[place, message] = None

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Record a `CardError` of the block as a fault at this place, and go on after the block."""
        try:
            yield
        except CardError as error:
            self.fault(place, str(error))

    @property
    def has_room(self) -> bool:
        """Whether another fault would be shown, so that a costly hint is worth its time."""
        return len(self.faults) < MAX_FAULTS_SHOWN

    def warn(self, code: str, template: str, name: str) -> None:
        """Add a name to a warning. `template` has {} where the list of names goes."""
        self._warnings.setdefault((code, template), {})[name] = None

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            CodedWarning(template.format(listing(names)), code, names)
            for (code, template), names in self._warnings.items()
        )

    def raise_faults(self, origin: str) -> None:
        """Raise the `WorkspaceError` that lists the faults by file and line, if there are any."""
        if not self.faults:
            return
        ordered = sorted(self.faults, key=lambda fault: fault[0])
        error = faults_found(origin, len(ordered), (f"{at}: {text}" for at, text in ordered))
        error.faults = ordered
        raise error


def number(word: str, what: str) -> float:
    """Return a finite number. `what` is the subject of the message if the word is none."""
    try:
        if math.isfinite(value := float(word)) and "_" not in word:
            return value
    except ValueError:
        pass
    raise CardError(f"{what} is {word[:40]!r}. Give a finite number, such as 1.05 or -2e-3.")
