"""Tables of published, verified and simplified likelihoods."""

from __future__ import annotations

from collections.abc import Sequence

import histlike as hl
from histlike._util.values import counted
from histlike.present.table import Cell, Estimate, Number, Table
from histlike.present.tabulate import tables_of
from histlike.publishing.verify import NumberCheck


def publish_tables(result: hl.PublishResult) -> list[Table]:
    rows = [(name, Number(size, "d")) for name, size in result.sizes.items()]
    title = f"Published {counted(len(result.points), 'signal')} in {result.directory}"
    name, values = next(iter(result.points.items()))
    first = ", ".join(f"{label} = {v}" for label, v in zip(result.labels, values, strict=True))
    caption = f"The first, {name}, has {first}. " * (values != (name,))
    caption += f"The archive's SHA-256 is {result.archive_sha256}."
    return [Table(title, ("file", "bytes"), rows, caption)]


def verify_tables(result: hl.VerifyResult) -> list[Table]:
    def row(number: NumberCheck) -> list[Cell]:
        values = Number(number.recorded, ".7g"), Number(number.found, ".7g")
        verdict = "agrees" if number.agrees else "DIFFERS"
        return [number.point, number.quantity, *values, Number(number.tolerance, ".2g"), verdict]

    differing = [number for number in result.numbers if not number.agrees]
    several = len({number.point for number in result.numbers}) > 1
    shown = result.numbers if not several else differing or _largest_deviations(result.numbers)
    agreeing = len(result.numbers) - len(differing)
    caption = " ".join([*result.errors, *dict.fromkeys(n.cause for n in differing if n.cause)])
    if several and not differing:
        caption += " Each quantity is shown at the point that uses most of its tolerance."
    unchanged = sum(file.status == "unchanged" for file in result.files)
    return [
        Table(f"{unchanged} of {len(result.files)} files agree", ("file", "status"), result.files),
        Table(
            f"{agreeing} of {counted(len(result.numbers), 'result')} agree",
            ("point", "quantity", "recorded", "found", "tolerance", "status"),
            list(map(row, shown)),
            caption.strip(),
        ),
    ]


def _largest_deviations(numbers: Sequence[NumberCheck]) -> list[NumberCheck]:
    def used(number: NumberCheck) -> float:
        return abs(number.found - number.recorded) / number.tolerance if number.tolerance else 0

    worst = {number.quantity: number for number in sorted(numbers, key=used)}
    return [worst[quantity] for quantity in dict.fromkeys(each.quantity for each in numbers)]


def simplify_tables(result: hl.SimplifyResult) -> list[Table]:
    estimates = map(Estimate, result.background, result.uncertainties)
    rows = list(zip(result.bins, estimates, strict=True))
    caption = "After a fit of the full likelihood with no signal."
    background = Table("Simplified background", ("bin", "events"), rows, caption)
    return [background, *(tables_of(result.effect) if result.effect else ())]
