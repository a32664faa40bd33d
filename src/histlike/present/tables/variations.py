"""Tables of fits side by side: compared, with a part left out, or by channel."""

from __future__ import annotations

import math
from collections.abc import Mapping

import histlike as hl
from histlike.infer.measure import leave_one_out, poi_by_channel, pulls
from histlike.present.names import label_of, labels_of
from histlike.present.table import Cell, Estimate, Number, Table, by_uncertainty
from histlike.present.tables.measure import correlation_table, estimates_table, ratio_test_table


def comparison_tables(result: hl.Comparison) -> list[Table]:
    def row(title: str, before: float, after: float, sigma: float | None = None) -> list[Cell]:
        scale, unit = (sigma, "σ") if sigma is not None else (before / 100, "%")
        known = 0 < scale < math.inf and math.isfinite(after)
        change = f"{Number((after - before) / scale, '+.3f')}{unit}" if known else ""
        return [title, Number(before, ".5g"), Number(after, ".5g"), change]

    old, new = result.fits
    rows = []
    for name in result.names:
        label = label_of(old.presentation, "parameter", name)
        rows.append(row(label, old[name], new[name], old.uncertainty(name)))
        rows.append(row(f"uncertainty of {label}", old.uncertainty(name), new.uncertainty(name)))
    if result.limits:
        first, second = result.limits
        if first.observed is not None and second.observed is not None:
            is_real = not (old.pseudo_data or new.pseudo_data)
            title = "observed limit" if is_real else "limit for the fitted data"
            rows.append(row(title, first.observed, second.observed))
        rows.append(row("expected limit", first.expected[2], second.expected[2]))
    title = f"Effect on the results: {len(old.labels)} parameters before, {len(new.labels)} after"
    caption = "σ is the uncertainty before." + " Limits are at 95% CL." * bool(result.limits)
    if not result.pseudo_data:
        caption += data_of_fits({"Before": old, "After": new})
    return [Table(title, ("", "before", "after", "change"), rows, caption)]


def data_of_fits(fits: Mapping[str, hl.FittedResult]) -> str:
    """Return a sentence, led by a space, for each fit that is not of the observed data."""
    return "".join(
        f" {label}: {fit.pseudo_data.description}."
        for label, fit in fits.items()
        if fit.pseudo_data
    )


def fits_tables(result: hl.FitsComparison) -> list[Table]:
    def cell(entry: hl.Pull | None) -> Cell:
        if entry is None:
            return ""
        if entry.pull is None or entry.constraint is None:
            return Estimate(entry.value, entry.uncertainty)
        return Estimate(round(entry.pull, 9), entry.constraint)

    factors: list[list[Cell]] = []
    constrained: list[list[Cell]] = []
    for name, entries in result.parameters.items():
        is_free = all(each.pull is None for each in entries.values())
        row = [name, *(cell(entries.get(label)) for label in result.fits)]
        (factors if is_free else constrained).append(row)
    header, data = ("parameter", *result.fits), data_of_fits(result.fits)
    caption = f"Each is pull ± constraint: {pulls.DEFINITION} A blank is fixed or absent.{data}"
    tables = [
        Table(
            "Free factors",
            header,
            factors,
            "" if constrained else data.strip(),
            names=["parameter"],
        ),
        Table("Pulls", header, constrained, caption, names=["parameter"]),
    ]
    return [table for table in tables if table.rows]


def leave_one_out_tables(result: hl.LeaveOneOutResult) -> list[Table]:
    entries, scale = (result.whole, *result.regions, *result.groups), result.whole.uncertainty or 0
    tests = {"limit_obs": f"limit, {result.observed_as}", "limit_exp": "limit, expected"}
    tests |= {"z": f"z, {result.observed_as}", "z_exp": "z, expected"}
    tests = {k: t for k, t in tests.items() if any(getattr(e, k) is not None for e in entries)}

    def row(entry: hl.LeftOut) -> list[Cell]:
        fitted: list[Cell] = ["", "", ""]
        if entry.value is not None:
            fitted[0] = Estimate(entry.value, entry.uncertainty or 0)
        if entry.shift is not None:
            fitted[1] = by_uncertainty(entry.shift, scale, "+")
        if entry.expected_shift is not None:
            fitted[2] = by_uncertainty(entry.expected_shift, scale)
        values = ((getattr(entry, key), ".2f" if key[0] == "z" else "#.3g") for key in tests)
        name = "nothing" if entry is result.whole else entry.name
        name = label_of(result.presentation, "channel", name) if entry in result.regions else name
        return [name, *fitted, *("" if x is None else Number(x, s) for x, s in values), entry.note]

    header = (
        "left out",
        label_of(result.presentation, "parameter", result.poi),
        "shift",
        "by chance",
        *tests.values(),
        "note",
    )
    title = f"{result.presentation.parameter(result.poi)} with one part left out"
    return [Table(title, header, list(map(row, entries)), leave_one_out.DEFINITION)]


def poi_by_channel_tables(result: hl.PoiByChannelResult) -> list[Table]:
    title, rows = (
        f"{result.presentation.parameter(result.poi)} by region",
        (*result.channels, result.combined),
    )
    tables = [
        estimates_table(title, "channel", rows, poi_by_channel.DEFINITION),
        correlation_table(
            "Correlations of the regions",
            labels_of(result.presentation, "channel", result),
            result.correlation,
        ),
    ]
    return [*tables, ratio_test_table(result.compatibility)] if result.compatibility else tables


def p_value_cell(entry: hl.ChannelGof) -> Cell:
    if entry.p_value is None:
        return "not testable"
    return f"< {entry.p_value:.2g}" if entry.p_is_bound else Number(entry.p_value, "#.2g")


def gof_by_channel_tables(result: hl.GofByChannelResult) -> list[Table]:
    rows: list[list[Cell]] = [
        [
            each.name,
            Number(each.n_bins, "d"),
            Number(each.deviance, ".2f"),
            Number(each.statistic, ".2f"),
            Number(each.ndof, "d"),
            p_value_cell(each),
        ]
        for each in (*result.channels, result.total)
    ]
    header = ("region", "bins", "deviance", "statistic", "degrees of freedom", "p-value")
    return [Table("Goodness of fit by region", header, rows, result.definition, ["channel"])]
