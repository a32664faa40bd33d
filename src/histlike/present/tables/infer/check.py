"""The tables of a review: one for each kind of finding."""

from collections import Counter
from collections.abc import Sequence

from histlike._util.values import counted
from histlike.infer.check.findings import KINDS, SEVERITIES, CheckResult, Finding
from histlike.present.table import Cell, Number, Table
from histlike.present.tabulate import layout

_SHOWN = 3  # of each kind, so that every kind fits on the first screen


@layout.register
def _check(result: CheckResult) -> list[Table]:
    tables = []
    for kind, findings in result.groups.items():
        serious = [finding for finding in findings if finding.severity != "minor"]
        shown = serious[:_SHOWN] if result.brief else findings
        if shown:
            title = f"{KINDS[kind].title}: {_tally(findings)}"
            header = ("weight", "place", "cause")
            tables.append(Table(title, header, [*map(_row, shown)], KINDS[kind].remedy))
    return [_summary(result), *tables]


def _summary(result: CheckResult) -> Table:
    counts = Counter(finding.severity for finding in result.findings)
    caption = ""
    if result.findings:
        caption = result.definition
        caption += " --all lists every finding." * result.brief
    return Table(
        "Nothing needs attention" if result.ok else "The model needs attention",
        ("errors", "warnings", "minor"),
        [[Number(counts[severity], ".0f") for severity in SEVERITIES]],
        caption,
    )


def _row(finding: Finding) -> list[Cell]:
    weight = "" if finding.weight is None else Number(finding.weight, ".2f")
    return ["error" if finding.severity == "error" else weight, finding.place, finding.cause]


def _tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(
        f"{count} minor" if severity == "minor" else counted(count, severity)
        for severity, count in counts.items()
    )
