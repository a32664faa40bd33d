"""Warnings, which are sentences for the user and carry a code for the program."""

from collections.abc import Iterable
from typing import Any, Self

UNCODED = "other"


class CodedWarning(str):
    """A warning's sentence. `code` is its kind, and `names` are what it is about.

    >>> warning = CodedWarning("The fit ends on a bound of 'mu'.", "on-bound", ["mu"])
    >>> warning, warning.code, warning.names
    ("The fit ends on a bound of 'mu'.", 'on-bound', ('mu',))
    """

    code: str
    names: tuple[str, ...]

    def __new__(cls, sentence: str, code: str = UNCODED, names: Iterable[str] = ()) -> Self:
        warning = super().__new__(cls, sentence)
        warning.code, warning.names = code, tuple(names)
        return warning

    @property
    def kind(self) -> str:
        """What the warnings of one kind share: the code, or without one the whole sentence."""
        return str(self) if self.code == UNCODED else self.code

    def to_record(self) -> list[Any]:
        """Return JSON from which `CodedWarning(*record)` makes this warning again."""
        return [str(self), self.code, list(self.names)]


def coded(warning: str) -> CodedWarning:
    """Return a warning as it is, or a plain sentence as a warning without a code."""
    return warning if isinstance(warning, CodedWarning) else CodedWarning(warning)
