"""Where in the user's script something was declared, so that a mistake can name that line."""

import math
import sys
from numbers import Real
from typing import NamedTuple

from histlike._util.errors import WorkspaceError, listing


class Origin(NamedTuple):
    noun: str
    name: str
    file: str
    line: int
    details: tuple[object, ...] = ()  # which of its values is meant; made text only on failure

    def __str__(self) -> str:
        name = "" if self.name == self.noun else f" {self.name!r}"
        return f"{self.file}:{self.line}: {self.noun}{name}{''.join(map(str, self.details))}"

    def about(self, detail: object) -> "Origin":
        return Origin(self.noun, self.name, self.file, self.line, (*self.details, detail))

    def error(self, complaint: str) -> WorkspaceError:
        return WorkspaceError(f"{self} {complaint}")


def declared(noun: str, name: str) -> Origin:
    """Return the innermost line outside this package that is being run."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    line = frame.f_code.co_filename, frame.f_lineno
    if not isinstance(name, str) or not name:
        raise Origin(noun, noun, *line).error("has no name. Give one first, as a string.")
    return Origin(noun, str(name), *line)


def number(value: object, origin: Origin) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, Real)) or not math.isfinite(value):
        raise origin.error(f"has {value!r:.40} where a finite number belongs.")
    return float(value)


def choose(origin: Origin, option: str, value: object, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise origin.error(f"has {option}={value!r:.40}. Give one of {listing(choices)}.")
