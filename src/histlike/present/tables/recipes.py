"""Tables of EFT fits, Fisher matrices and unfolded spectra."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import histlike as hl
from histlike.infer.measure.eft import DEFINITION as OF_EFT
from histlike.infer.measure.unfold import DEFINITION as OF_UNFOLDING
from histlike.present.names import labels_of
from histlike.present.table import Cell, Estimate, Number, Table, by_uncertainty
from histlike.present.tables.measure import correlation_table


def eft_tables(result: hl.EftResult) -> list[Table]:
    tables = [
        Table(
            f"Coefficients: {fit.title}",
            ("coefficient", "best fit", "68% CL", "95% CL", "note"),
            list(map(_coefficient_row, fit.coefficients)),
            OF_EFT if fit is result.fits[-1] else "",
            names=["parameter"],
        )
        for fit in result.fits
    ]
    return [*(fisher_tables(result.fisher) if result.eigenbasis else ()), *tables]


def _coefficient_row(each: hl.Coefficient) -> list[Cell]:
    regions = (pieces_in_words(each, pieces) for pieces in (each.pieces_68, each.pieces_95))
    flags = {"reaches a bound": each.reaches_bound, "Wilks' theorem fails": each.wilks_fails}
    note = ", ".join(flag for flag, holds in flags.items() if holds)
    return [each.name, by_uncertainty(each.value, _scale(each)), *regions, note]


def _scale(each: hl.Coefficient) -> float:
    return min(upper - lower for lower, upper in each.pieces_68) / 2


def pieces_in_words(each: hl.Coefficient, pieces: Sequence[tuple[float, float]]) -> str:
    """Return a region as "[a, b] or [c, d]", rounded to the coefficient's narrowest piece."""
    ends = ([by_uncertainty(end, _scale(each)) for end in piece] for piece in pieces)
    return " or ".join(f"[{lower}, {upper}]" for lower, upper in ends)


def fisher_tables(result: hl.FisherResult) -> list[Table]:
    rows = [
        (d.name, Number(d.eigenvalue, ".3g"), Number(d.uncertainty, ".3g"), "flat" * d.flat, str(d))
        for d in result.directions
    ]
    header = ("direction", "eigenvalue", "uncertainty", "note", "combination")
    return [Table("Directions of the Fisher matrix", header, rows, result.definition)]


def unfold_tables(result: hl.UnfoldResult) -> list[Table]:
    spans = [f"{a:g} to {b:g}" for a, b in pairwise(() if result.edges is None else result.edges)]
    total = Estimate(result.total, result.total_uncertainty)
    caption = (
        f"The sum is {total}, and the mean global correlation {result.global_correlation:.2f}. "
        f"Values are not divided by the bins' widths. {OF_UNFOLDING}"
    )
    tables, tests = [], []
    for kind, spectrum in result.spectra.items():
        title = f"{kind.capitalize()} spectrum, with the uncertainty from each source"
        sources = list(map(spectrum.uncertainties_from, spectrum.breakdown))
        rows: list[list[Cell]] = [
            [
                name,
                *spans[b : b + 1],
                Estimate(value, sigma),
                *(by_uncertainty(source[b], sigma) for source in sources),
            ]
            for b, (name, value, sigma) in enumerate(
                zip(result.bins, spectrum.values, spectrum.uncertainties, strict=True)
            )
        ]
        header = ("bin", *["range"] * bool(spans), "value", *spectrum.breakdown)
        tables.append(
            Table(title, header, rows, caption * (spectrum is result.absolute), names=["parameter"])
        )
        tables += [_correlations(kind, result, spectrum), *_impacts(kind, spectrum)]
        tests += [
            (name, kind, Number(p.chi2, ".2f"), Number(p.ndof, "d"), Number(p.p_value, ".3g"))
            for name, p in spectrum.predictions.items()
        ]
    header = ("prediction", "spectrum", "χ²", "degrees of freedom", "p-value")
    return tables + [Table("Predictions", header, tests)] * bool(tests)


def _correlations(kind: str, result: hl.UnfoldResult, spectrum: hl.Spectrum) -> Table:
    names = labels_of(result.presentation, "parameter", result.bins)
    return correlation_table(f"Correlations of the {kind} spectrum", names, spectrum.correlation)


def _impacts(kind: str, spectrum: hl.Spectrum) -> list[Table]:
    rows = [
        (name, each.name, by_uncertainty(each.postfit_up or math.nan, found.uncertainty / 10, "+"))
        for name, found in spectrum.impacts.items()
        for each in found.impacts
    ]
    caption = "The change of the bin if the parameter is raised by its post-fit uncertainty."
    title = f"Leading impacts on the {kind} spectrum"
    return [
        Table(title, ("bin", "parameter", "impact"), rows, caption, ("parameter", "parameter"))
    ] * bool(rows)
