"""Tables of releases. A grid is one table, so that its CSV is one that any program reads."""

import math
from collections.abc import Sequence

from histlike._util.values import counted
from histlike.present.table import Cell, Number, Table
from histlike.present.tabulate import layout
from histlike.publishing.publish import PublishResult
from histlike.publishing.verify import NumberCheck, VerifyResult
from histlike.searches.curve import LimitCurveResult
from histlike.searches.exclusion import ExclusionResult
from histlike.searches.grid import GridResult
from histlike.searches.point import GridPoint
from histlike.searches.quantities import Values

_BAND = ("obs", "exp −2σ", "exp −1σ", "exp", "exp +1σ", "exp +2σ")


def _with_band(observed: float | None, expected: Sequence[float]) -> list[Cell]:
    return [Number(math.nan if value is None else value) for value in (observed, *expected)]


def value_cells(values: Values) -> list[Cell]:
    return [Number(v, ".10g") if isinstance(v, int | float) else v or "" for v in values]


@layout.register
def _grid(result: GridResult) -> list[Table]:
    several = len(result.regions) > 1

    def row(point: GridPoint) -> list[Cell]:
        cells = [point.name, *value_cells(point.values)]
        cells += [point.region or ""] * several
        for found in (point.cls, point.limit)[: 1 + result.has_limits]:
            cells += _with_band(found.observed, found.expected) if found else [""] * len(_BAND)
        return [*cells, _verdict(point, 1 - result.cl)]

    quantities = ("CLs", "limit")[: 1 + result.has_limits]
    numbers = [f"{quantity} {curve}" for quantity in quantities for curve in _BAND]
    header = ["name", *result.labels, *["region"] * several, *numbers, "status"]
    caption = f"Asymptotic CLs at a signal strength of 1; excluded at {100 * result.cl:g}% CL."
    caption += " Each point takes the region with the lowest expected CLs." * several
    return [Table(counted(len(result), "signal point"), header, list(map(row, result)), caption)]


def _verdict(point: GridPoint, alpha: float) -> str:
    if point.error or point.cls is None:
        return "failed"
    return "excluded" if point.cls.observed is not None and point.cls.observed < alpha else ""


@layout.register
def _exclusion(result: ExclusionResult) -> list[Table]:
    rows = [
        (curve, Number(index, "d"), Number(x, ".6g"), Number(y, ".6g"))
        for curve, lines in result.lines.items()
        for index, line in enumerate(lines)
        for x, y in line.tolist()
    ]
    title = f"Exclusion contours at {100 * result.cl:g}% CL"
    caption = "The significance of CLs is interpolated linearly between the points."
    return [Table(title, ("curve", "line", *result.axes), rows, caption)]


@layout.register
def _limit_curve(result: LimitCurveResult) -> list[Table]:
    rows = []
    for i, mass in enumerate(result.masses):
        observed = None if result.observed is None else result.observed[i]
        theory = [] if result.theory is None else [Number(result.theory[i])]
        rows.append([Number(mass, ".10g"), *_with_band(observed, result.expected[i]), *theory])
    what = result.poi if result.theory is None else f"the cross-section in {result.unit}"
    header = [result.axis, *_BAND, *["theory"] * (result.theory is not None)]
    caption = " ".join(
        f"The {curve} limit meets the theory at {', '.join(f'{mass:.4g}' for mass in masses)}."
        for curve, masses in result.crossings.items()
        if masses
    )
    return [Table(f"Upper limits on {what} at {100 * result.cl:g}% CL", header, rows, caption)]


@layout.register
def _publish(result: PublishResult) -> list[Table]:
    rows = [(name, Number(size, "d")) for name, size in result.sizes.items()]
    title = f"Published {counted(len(result.points), 'signal')} in {result.directory}"
    name, values = next(iter(result.points.items()))
    first = ", ".join(f"{label} = {v}" for label, v in zip(result.labels, values, strict=True))
    caption = f"The first, {name}, has {first}. " * (values != (name,))
    caption += f"The archive's SHA-256 is {result.archive_sha256}."
    return [Table(title, ("file", "bytes"), rows, caption)]


@layout.register
def _verify(result: VerifyResult) -> list[Table]:
    def row(number: NumberCheck) -> list[Cell]:
        values = Number(number.recorded, ".7g"), Number(number.found, ".7g")
        verdict = "agrees" if number.agrees else "DIFFERS"
        return [number.point, number.quantity, *values, Number(number.tolerance, ".2g"), verdict]

    differing = [number for number in result.numbers if not number.agrees]
    several = len({number.point for number in result.numbers}) > 1
    shown = result.numbers if not several else differing or _closest_calls(result.numbers)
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


def _closest_calls(numbers: Sequence[NumberCheck]) -> list[NumberCheck]:
    def used(number: NumberCheck) -> float:
        return abs(number.found - number.recorded) / number.tolerance if number.tolerance else 0

    worst = {number.quantity: number for number in sorted(numbers, key=used)}
    return [worst[quantity] for quantity in dict.fromkeys(each.quantity for each in numbers)]
