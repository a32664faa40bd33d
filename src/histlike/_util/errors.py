"""The errors that histlike raises. Each message names the place, the cause and the remedy."""

import difflib
import importlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

MAX_FAULTS_SHOWN = 50
_LONGEST_WORD = 1000


class HistlikeError(ValueError):
    """Bad input, or a question that has no answer."""

    def __str__(self) -> str:
        """Return the message, with any very long word that it quotes from a file cut short."""
        return re.sub(rf"(\S{{{_LONGEST_WORD}}})\S+", r"\1...", super().__str__())


class ArgumentError(HistlikeError, TypeError):
    """An argument of a public function that has an unknown name, a wrong type or a wrong value."""


class WorkspaceError(HistlikeError):
    """A document that cannot be read, or that describes no likelihood."""

    # What the message lists, if it lists faults: the keys that lead to each, and the complaint.
    faults: Sequence[tuple[tuple[str | int, ...], str]] = ()


class FitError(HistlikeError):
    """A likelihood whose maximum could not be found and certified."""


class ZeroLikelihoodError(FitError):
    """Data that the model cannot produce at any allowed parameter values."""


def faults_found(
    origin: str, count: int, lines: Iterable[str], at_least: bool = False
) -> WorkspaceError:
    """Return the error for a number of faults, which shows the first of their lines."""
    shown, bound = list(islice(lines, MAX_FAULTS_SHOWN)), "at least " if at_least else ""
    if count > len(shown):
        shown.append(f"... and {bound}{count - len(shown)} more.")
    head = f"Found {'a fault' if count == 1 else f'{bound}{count} faults'} in {origin}:"
    return WorkspaceError("\n  ".join([head, *shown]))


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence, led by a space, that offers the nearest known name, or nothing.

    >>> suggestion("bkg_nrom", ["mu", "bkg_norm"])
    " Did you mean 'bkg_norm'?"
    """
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""


def listing(names: Iterable[str], most: int = 6) -> str:
    """Return quoted names for a message, cut short if there are many.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def check_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise HistlikeError(f"{option} is {value!r}, but must be one of {listing(choices)}.")


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into advice on which of histlike's extras to install."""
    try:
        yield
    except ImportError as error:
        raise HistlikeError(
            f"This needs {error.name or 'another library'}. "
            f"Install it with: pip install 'histlike[{extra}]'"
        ) from None


def require(module: str, extra: str) -> Any:
    with from_extra(extra):
        return importlib.import_module(module)
