"""What a review can find, and how the findings are ranked."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from histlike._util.result import strict_json
from histlike.infer.result import FittedResult

Severity = Literal["error", "warning", "minor"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "minor")

# The least weight of a warning. A shift of 0.1σ adds half a percent to an uncertainty.
MATTERS = 0.1


class Kind(NamedTuple):
    title: str
    remedy: str


KINDS: Mapping[str, Kind] = {
    "impossible-bin": Kind(
        "Bins that the model cannot describe",
        "Merge each with a neighbour, or add the missing background.",
    ),
    "undetermined": Kind(
        "Parameters that the data cannot determine",
        "Fix or constrain one of them, or add a region that measures it.",
    ),
    "closure": Kind(
        "An Asimov fit that does not close",
        "Make inits, auxdata and bounds agree. For a second minimum, symmetrise the variation.",
    ),
    "empty-bin": Kind(
        "Bins without background",
        "Merge each with a neighbour, or give it a small yield with an uncertainty.",
    ),
    "few-events": Kind(
        "Too few events for the asymptotic formulae",
        "Confirm limits and p-values with toys (--calctype toybased), or merge bins.",
    ),
    "negative-yield": Kind(
        "Negative yields",
        "Unless this is interference or a subtraction, merge bins or samples, or simulate more.",
    ),
    "one-sided": Kind(
        "One-sided variations",
        "These can give second minima and false constraints. Check the inputs, or symmetrise.",
    ),
    "huge": Kind(
        "Huge variations",
        "Look for a few events of large weight, or for a template that is wrongly normalised.",
    ),
    "noisy": Kind(
        "Noisy variations",
        "The fit takes noise for shape. Mend the templates with `smooth` or `rebin`.",
    ),
    "mc-statistics": Kind("Poor MC statistics", "Merge bins, or simulate more events."),
    "overconstrained": Kind(
        "Systematics that the fit would constrain strongly",
        "Make sure that one parameter describes the effect in all regions, or split it.",
    ),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One doubtful thing. The place is where it weighs most, and its parts may be None."""

    kind: str  # a key of KINDS
    severity: Severity
    weight: float | None = None  # in σ; None if it cannot be weighed
    parameter: str | None = None
    channel: str | None = None
    sample: str | None = None
    bin: int | None = None
    cause: str

    @property
    def remedy(self) -> str:
        return KINDS[self.kind].remedy

    @property
    def place(self) -> str:
        """Such as "JES on ttbar in SR[2]"."""
        where = self.channel if self.bin is None else f"{self.channel}[{self.bin}]"
        what = " on ".join(filter(None, (self.parameter, self.sample)))
        return " in ".join(filter(None, (what, where)))


def weighed(kind: str, weight: float, cause: str, *, size: float = 0, **place: Any) -> Finding:
    """Return a finding, which is a warning if it can move the POI or its `size` is over 1σ."""
    severity: Severity = "warning" if weight >= MATTERS or size >= 1 else "minor"
    return Finding(kind=kind, severity=severity, weight=float(weight), cause=cause, **place)


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Order by severity, then by weight. What cannot be weighed may matter most."""

    def rank(finding: Finding) -> tuple[int, float, str]:
        weight = math.inf if finding.weight is None else finding.weight
        return SEVERITIES.index(finding.severity), -weight, finding.place

    return tuple(sorted(_promoted(sorted(findings, key=rank)), key=rank))


def _promoted(by_rank: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the findings, with minor ones raised to warnings once they matter in quadrature."""
    squares = dict.fromkeys(KINDS, 0.0)
    for finding in reversed(by_rank):
        squares[finding.kind] += min(finding.weight or 0, MATTERS) ** 2
        adds_up = finding.severity == "minor" and squares[finding.kind] >= MATTERS**2
        yield replace(finding, severity="warning") if adds_up else finding


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CheckResult(FittedResult):
    """The findings of a review, those that can matter most first."""

    findings: tuple[Finding, ...]
    pois: tuple[str, ...]  # those whose uncertainty is the unit of weight, if any
    brief: bool = True  # whether tables show only the first few of each kind

    @property
    def ok(self) -> bool:
        """Whether all the findings, if there are any, are minor."""
        return all(finding.severity == "minor" for finding in self.findings)

    @property
    def groups(self) -> dict[str, list[Finding]]:
        """The findings by kind, with the kinds in the order of their first."""
        groups: dict[str, list[Finding]] = {}
        for finding in self.findings:
            groups.setdefault(finding.kind, []).append(finding)
        return groups

    @property
    def summary(self) -> dict[str, str]:
        """For each kind that needs attention, its weightiest finding and the remedy, in words."""
        sentences = {}
        for kind, findings in self.groups.items():
            if count := sum(finding.severity != "minor" for finding in findings):
                first, more = findings[0], f", the first of {count}" if count > 1 else ""
                found = ": ".join(filter(None, (first.place, first.cause.rstrip("."))))
                sentences[kind] = f"{KINDS[kind].title}{more}. {found}. {first.remedy}"
        return sentences

    @property
    def definition(self) -> str:
        if self.pois:
            return f"Weight: the possible shift of {' or '.join(self.pois)}, in σ."
        return "Weight: the size, in σ of the bins' counts."

    def in_full(self) -> Self:
        """Return the same result, with tables that list every finding."""
        return replace(self, brief=False)

    def _fields(self) -> dict[str, Any]:
        findings = [
            strict_json(each) | {"place": each.place, "remedy": each.remedy}
            for each in self.findings
        ]
        return self._named("ok", "pois", "definition") | {"findings": findings}
