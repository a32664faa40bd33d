"""The warnings and failures of many signal points, told once for each kind."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from histlike._util.errors import listing
from histlike._util.values import counted
from histlike._util.warnings import CodedWarning, coded


class _Tested(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def error(self) -> str | None: ...
    @property
    def warnings(self) -> tuple[str, ...]: ...


def by_kind(points: Sequence[_Tested]) -> dict[str, dict[str, str]]:
    """Return the wording of each point's warnings, by their kind and then by the point's name."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for point in points:
        for warning in point.warnings:
            kinds[coded(warning).kind].setdefault(point.name, warning)
    return kinds


def point_warnings(points: Sequence[_Tested]) -> list[str]:
    """Return one sentence for each kind of warning, and then one for each cause of failure."""
    sentences: list[str] = []
    for wordings in by_kind(points).values():
        name, warning = next(iter(wordings.items()))
        many = f"{counted(len(wordings), 'point')}, such as " if len(wordings) > 1 else ""
        everywhere = len(wordings) == len(points) and len(set(wordings.values())) == 1
        located = CodedWarning(f"At {many}{name!r}: {warning}", coded(warning).code, wordings)
        sentences.append(warning if everywhere else located)
    causes = defaultdict(list)
    for point in points:
        if point.error:
            causes[point.error.replace(point.name, "")].append(point)
    for failed in causes.values():
        names = [point.name for point in failed]
        sentences.append(
            CodedWarning(f"{listing(names)} failed. {failed[0].error}", "failed", names)
        )
    return sentences
