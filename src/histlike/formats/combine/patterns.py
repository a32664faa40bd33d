"""The regular expressions of datacards, matched under a limit on time."""

import math
import re
import time
from collections.abc import Iterable
from typing import Any

from histlike.formats.combine.faults import CardError

_SECONDS = 2.0  # for all matches together, beyond what each is allowed
_ALLOWED_SECONDS = 1e-4  # which is some fifty times what a match usually takes
_LEAST_SECONDS = 0.01
_MAX_REPEATS = 10_000  # The library unrolls counted repeats when it compiles them.
_MAX_CHARACTERS = 100_000


class Patterns:
    """Selects names by Python's regular expressions, which can backtrack without end."""

    def __init__(self) -> None:
        self._seconds_left = _SECONDS

    def whole(self, pattern: str, names: Iterable[str]) -> list[str]:
        """Return the names that equal the pattern or match it in full. "*" matches all.

        >>> Patterns().whole("(?!tt).*H", ["ggH", "ttH", "ggH_hww"])
        ['ggH']
        """
        names = list(dict.fromkeys(names))
        if pattern == "*":
            return names
        if re.fullmatch(r"\w*", pattern):
            return [pattern] if pattern in names else []
        match = _compile(pattern).fullmatch
        return [name for name in names if name == pattern or self._holds(match, pattern, name)]

    def at_start(self, pattern: str, names: Iterable[str]) -> list[str]:
        """Return the names whose beginning matches the pattern."""
        match = _compile(pattern).match
        return [name for name in names if self._holds(match, pattern, name)]

    def _holds(self, match: Any, pattern: str, name: str) -> bool:
        start = time.process_time()  # the clock that the library's timeout reads
        try:
            found = match(name, timeout=max(self._seconds_left, _LEAST_SECONDS))
            overtime = max(time.process_time() - start - _ALLOWED_SECONDS, 0)
        except (TimeoutError, MemoryError):
            found, overtime = None, math.inf
        self._seconds_left -= overtime
        if overtime and self._seconds_left < 0:
            raise CardError(
                f"the pattern {pattern[:60]!r} takes too long to match {name[:60]!r}. "
                "Write it without nested or overlapping repeats, such as those in (a|aa)+."
            )
        return found is not None


def _compile(pattern: str) -> Any:
    import regex

    counts = re.findall(r"\{[\s0]*(\d{1,9})", pattern)
    if len(pattern) > _MAX_CHARACTERS or math.prod(int(n) or 1 for n in counts) > _MAX_REPEATS:
        raise CardError(f"the pattern {pattern[:60]!r} is too large. Write it with * or +.")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        hint = " Any text is .* there." if "*" in pattern else " Correct it."
        raise CardError(f"{pattern[:60]!r} is no regular expression ({error}).{hint}") from None
