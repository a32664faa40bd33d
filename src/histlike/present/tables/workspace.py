"""Tables of validations, inspections, differences and conversions of workspaces."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence

import histlike as hl
from histlike._util.values import counted
from histlike.present.table import Number, Table
from histlike.workspace.difference import Difference
from histlike.workspace.inspection import Inspection, Validation

_MAX_ROWS = 30


def validation_tables(result: Validation) -> list[Table]:
    sizes = {
        "channels": result.n_channels,
        "bins": result.n_bins,
        "samples": result.n_samples,
        "parameters": result.n_parameters,
        "measurements": len(result.measurements),
    }
    return [
        Table("The workspace is valid", list(sizes), [[Number(n, "d") for n in sizes.values()]])
    ]


def inspection_tables(result: Inspection) -> list[Table]:
    channels = [
        (_channel_title(result, name, n), Number(n, "d") if n else "unbinned")
        for name, n in result.channels
    ]
    parameters = [(name, kind, ", ".join(types)) for name, kind, types in result.parameters]
    measurements = [
        (name + " (chosen)" * (name == result.measurement), poi, ", ".join(configured))
        for name, poi, configured in result.measurements
    ]
    formulas = list(result.formulas.items())
    return [
        Table(f"Channels ({len(channels)})", ("name", "bins"), channels),
        Table(f"Samples ({len(result.samples)})", ("name",), [(s,) for s in result.samples]),
        *_shape_tables(result),
        Table(f"Parameters ({len(parameters)})", ("name", "constraint", "modifiers"), parameters),
        Table(f"Measurements ({len(measurements)})", ("name", "POI", "settings for"), measurements),
        *[Table(f"Formulas ({len(formulas)})", ("name", "formula"), formulas)] * bool(formulas),
    ]


def _shape_tables(result: Inspection) -> list[Table]:
    def span(ends: Iterable[float]) -> str:
        return "[{:.10g}, {:.10g}]".format(*ends)

    observables = [
        (
            channel,
            each.name,
            span(each.range),
            "" if each.n_events is None else f"{each.n_events:,}" + " weighted" * each.weighted,
            ", ".join(map(span, each.blinded)),
        )
        for channel, each in result.observables.items()
    ]
    shapes = [
        (c, sample, words) for c, own in result.shapes.items() for sample, words in own.items()
    ]
    header = ("channel", "name", "range", "visible events", "blinded")
    tables = [
        Table("Observables", header, observables),
        Table("Shapes", ("channel", "sample", "shape"), shapes),
    ]
    return [table for table in tables if table.rows]


def _channel_title(result: Inspection, name: str, n_bins: int) -> str:
    bins = result.blinded.get(name, ())
    blinded = "blinded" if len(bins) == n_bins else f"blinded bins {', '.join(map(str, bins))}"
    traits = {
        "Gaussian": name in result.gaussian,
        "validation": name in result.validation,
        "samples clipped": name in result.clipped,
        blinded: bool(bins),
    }
    words = "; ".join(trait for trait, holds in traits.items() if holds)
    return f"{name} ({words})" if words else name


def diff_tables(result: hl.Diff) -> list[Table]:
    differences = result.differences
    if result.same:
        return [Table("The workspaces mean the same", ("differences",), [[Number(0, "d")]])]
    title = f"{counted(len(differences), 'difference')} from A to B"
    if len(differences) <= _MAX_ROWS:
        rows = [
            (each.change, each.what, each.name or "", _place(each), _values(each))
            for each in differences
        ]
        return [Table(title, ("change", "what", "name", "where", "values"), rows)]

    groups: dict[tuple[str, str], list[Difference]] = {}
    for each in differences:
        groups.setdefault((each.change, each.what), []).append(each)
    header = ("change", "what", "count", "largest", "names", "where")
    caption = "Among changed values, the largest is named first. The JSON lists every difference."
    return [Table(title, header, [_summary(group) for group in groups.values()], caption)]


def _summary(group: Sequence[Difference]) -> tuple[str | Number, ...]:
    sized = [(0 if math.isnan(size := each.size) else size, each) for each in group]
    sized.sort(key=lambda pair: -pair[0])
    largest, first = sized[0]
    return (
        first.change,
        first.what,
        Number(len(group), "d"),
        f"{100 * largest:.3g}%" if largest else "",
        _first_names(each.name or each.sample for _, each in sized),
        _first_names(each.channel or each.measurement for _, each in sized),
    )


def _first_names(names: Iterable[str | None]) -> str:
    distinct = [name for name in dict.fromkeys(names) if name]
    shown = 2 if len("".join(distinct[:2])) < 24 else 1
    more = f" and {len(distinct) - shown} more" if len(distinct) > shown else ""
    return ", ".join(distinct[:shown]) + more


def _place(difference: Difference) -> str:
    parts = difference.channel, difference.sample, difference.measurement
    return " / ".join(part for part in parts if part is not None)


def _values(difference: Difference) -> str:
    """Show the first value that changed, and count the others."""
    if difference.change != "changed":
        return ""
    changed = difference.changes
    key, a, b = changed[0]
    more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
    shown = " → ".join(json.dumps(value, ensure_ascii=False) for value in (a, b))
    return f"{key}: {shown}{more}" if key else shown + more


def conversion_tables(result: hl.ConversionResult) -> list[Table]:
    title = "The likelihood has changed" if result.changes else "The likelihood is unchanged"
    if result.clipped and not result.changes:
        title += " wherever no sample is negative"
    numbers = [Number(result.points, "d"), Number(result.largest_change, ".1e")]
    tables = [
        Table(
            title, ("format", "points", "largest change of −2 ln L"), [[result.format, *numbers]]
        ),
        Table("Written", ("file",), [(name,) for name in result.files]),
    ]
    if result.changes:
        tables.append(Table("Changes", ("what",), [(change,) for change in result.changes]))
    if result.effect:
        from histlike.present.tables.variations import comparison_tables

        return [*comparison_tables(result.effect), *tables[1:]]
    return tables
