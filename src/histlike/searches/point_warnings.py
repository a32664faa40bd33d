"""The warnings and failures of many signal points, told once for each kind."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from histlike._util.errors import listing
from histlike._util.values import counted
from histlike.searches.names import without_numbers


class _Tested(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def error(self) -> str | None: ...
    @property
    def warnings(self) -> tuple[str, ...]: ...


def kind_of(warning: str) -> str:
    """Return what is left of a sentence without its numbers and its lists of names."""
    return without_numbers(re.sub(r"(?<!\w)'[^']*'(, '[^']*')*( and \d+ more)?", "", warning))


def by_kind(points: Sequence[_Tested]) -> dict[str, dict[str, str]]:
    """Return, for each kind of warning, how each point that has it words it."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for point in points:
        for warning in point.warnings:
            kinds[kind_of(warning)].setdefault(point.name, warning)
    return kinds


def point_warnings(points: Sequence[_Tested]) -> list[str]:
    """Return one sentence for each kind of warning, and then one for each cause of failure."""
    sentences = []
    for wordings in by_kind(points).values():
        name, warning = next(iter(wordings.items()))
        many = f"{counted(len(wordings), 'point')}, such as " if len(wordings) > 1 else ""
        everywhere = len(wordings) == len(points) and len(set(wordings.values())) == 1
        sentences.append(warning if everywhere else f"At {many}{name!r}: {warning}")
    causes = defaultdict(list)
    for point in points:
        if point.error:
            causes[point.error.replace(point.name, "")].append(point)
    return sentences + [
        f"{listing(point.name for point in failed)} failed. {failed[0].error}"
        for failed in causes.values()
    ]
