"""Tables of hypothesis tests, coverage studies, posteriors, model checks and exact intervals."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

import histlike as hl
from histlike._util.values import counted
from histlike.infer.check.findings import KINDS, SEVERITIES, Finding
from histlike.infer.confidence import ORDERING_NAMES
from histlike.infer.toys.run import ToySummary, method
from histlike.present.names import label_of
from histlike.present.table import Cell, Estimate, Number, Table, by_uncertainty, of_columns

_BAND = ("expected −2σ", "expected −1σ", "expected median", "expected +1σ", "expected +2σ")
_MAX_FINDINGS = 3  # of each kind, so that every kind fits on the first screen


def _probability(log10: float) -> Cell:
    if log10 > -300 or log10 == -math.inf:
        return Number(10**log10)
    return f"{10 ** (log10 % 1):.2f}e{math.floor(log10)}"


def _cell(asymptotic: Cell, value: float, toys: ToySummary | None, key: str) -> Cell:
    """Return the asymptotic cell, or with toys the value and its uncertainty, or a bound."""
    if toys is None:
        return asymptotic
    if key in toys.bounds:
        return f"{'>' if key.startswith('z') else '<'} {value:.3g}"
    if math.isnan(value):
        return "too few toys"
    name, _, index = key.partition("/")
    uncertainty = toys.uncertainties[name]
    return Estimate(value, uncertainty[int(index)] if index else uncertainty)


def _with_band(
    name: str, result: hl.CLsResult | hl.LimitResult, cells: Sequence[Cell]
) -> list[tuple[str, Cell]]:
    titles, values = (result.observed_as, *_BAND), (result.observed, *result.expected)
    keys = [f"{name}_obs", *(f"{name}_exp/{index}" for index in range(len(_BAND)))]
    return [
        (title, _cell(cell, value, result.toys, key))
        for title, key, value, cell in zip(titles, keys, values, cells, strict=True)
        if value is not None
    ]


def cls_tables(result: hl.CLsResult) -> list[Table]:
    cells = [_probability(log10 or 0) for log10 in (result.log10_observed, *result.log10_expected)]
    rows = _with_band("CLs", result, cells)
    caption = f"{method(result.toys)}, with the statistic {result.test_stat}."
    if result.observed is not None:
        caption += f" CLs+b = {result.clsb:.4g}, CLb = {result.clb:.4g}."
    return [
        Table(
            f"CLs at {result.presentation.parameter(result.poi)} = {result.mu:g}",
            ("", "CLs"),
            rows,
            caption,
        )
    ]


def limit_tables(result: hl.LimitResult) -> list[Table]:
    values = (result.observed, *result.expected)
    rows = _with_band("limit", result, [Number(value or 0) for value in values])
    title = f"Upper limit on {result.presentation.parameter(result.poi)} at {100 * result.cl:g}% CL"
    caption = f"{method(result.toys)}: CLs, with the statistic {result.test_stat}."
    tables = [
        Table(title, ("", label_of(result.presentation, "parameter", result.poi)), rows, caption)
    ]
    by_curve = {result.observed_as: result.excluded, _BAND[2]: result.expected_excluded}
    ranges: list[list[Cell]] = [
        [name, Number(low), Number(high)] for name, found in by_curve.items() for low, high in found
    ]
    if ranges:
        tables.append(Table("Also excluded, below the limit", ("", "from", "to"), ranges))
    return tables


def significance_tables(result: hl.SignificanceResult) -> list[Table]:
    def row(title: str, z: float, p0: float, shown: Cell, ending: str) -> list[Cell]:
        z_cell = _cell(Number(z, ".2f"), z, result.toys, f"z{ending}")
        return [title, z_cell, _cell(shown, p0, result.toys, f"p0{ending}")]

    rows = [
        row("expected", result.expected, result.p0_expected, Number(result.p0_expected), "_exp")
    ]
    if result.observed is not None and result.p0 is not None:
        shown = _probability(result.log10_p0 or 0)
        rows.insert(0, row(result.observed_as, result.observed, result.p0, shown, ""))
    caption = (
        f"{method(result.toys)}, with the statistic q0. "
        f"Expected is the median for {result.presentation.parameter(result.poi)} = 1."
    )
    return [
        Table(
            f"Significance of {result.presentation.parameter(result.poi)} > 0",
            ("", "z", "p0"),
            rows,
            caption,
        )
    ]


def cls_scan_tables(result: hl.CLsScanResult) -> list[Table]:
    observed = {} if result.observed is None else {result.observed_as: result.observed}
    columns = {
        label_of(result.presentation, "parameter", result.limit.poi): result.mu,
        **observed,
        **dict(zip(_BAND, result.expected, strict=True)),
    }
    return [*limit_tables(result.limit), of_columns("CLs against the signal strength", columns)]


def gof_tables(result: hl.GofResult) -> list[Table]:
    p = result.p_value
    p_value = "" if p is None else _cell(Number(p, ".3g"), p, result.toys, "p_value")
    row = (Number(result.statistic, ".2f"), Number(result.ndof, "d"), p_value)
    header = ("statistic", "degrees of freedom", "p-value")
    return [Table("Goodness of fit", header, [row], result.definition)]


def coverage_tables(result: hl.CoverageResult) -> list[Table]:
    rows: list[list[Cell]] = [
        [
            Number(point.truth),
            Estimate(point.coverage, point.coverage_uncertainty),
            Estimate(point.bias, point.bias_uncertainty),
            Number(point.spread, ".3g"),
            Number(point.pull_mean, "+.2f"),
            Number(point.pull_width, ".2f"),
        ]
        for point in result.points
    ]
    title = f"Coverage of {result.intervals} {100 * result.cl:.4g}% CL intervals"
    header = (
        f"true {result.presentation.parameter(result.parameter)}",
        "coverage",
        "bias",
        "spread",
        "pull mean",
        "pull width",
    )
    caption = f"{method(result.toys)}. The pull is the signed root of −2Δln L at the truth."
    return [Table(title, header, rows, caption, n_keys=1)]


def posterior_tables(result: hl.PosteriorResult) -> list[Table]:
    level = f"{100 * result.cl:.4g}%"
    titles = {
        "std": "standard deviation",
        "lower": f"{level} {result.interval} interval, from",
        "upper": f"{level} {result.interval} interval, to",
        "lower_limit": f"{level} lower limit",
        "upper_limit": f"{level} upper limit",
    }
    rows = [
        (titles.get(name, name), Estimate(getattr(result, name), uncertainty))
        for name, uncertainty in asdict(result.mc_uncertainty).items()
    ]
    worst, (chains, draws) = result.diagnostics, result.samples[result.parameter].shape
    caption = (
        f"Uncertainties are Monte Carlo ones, from {chains} chains of {draws} draws with seed "
        f"{result.seed}. Over all parameters R-hat ≤ {worst.r_hat:.3f} and the effective sample "
        f"size ≥ {worst.ess:.0f}; divergences: {worst.divergences}."
    )
    priors = [
        (name, prior.shape, Number(prior.lower), Number(prior.upper))
        for name, prior in result.priors.items()
    ]
    others = "Every other parameter has its constraint as its prior."
    return [
        Table(
            f"Posterior of {result.presentation.parameter(result.parameter)}",
            ("quantity", "value"),
            rows,
            caption,
        ),
        Table("Priors", ("parameter", "prior", "from", "to"), priors, others, names=["parameter"]),
    ]


def check_tables(result: hl.CheckResult) -> list[Table]:
    tables = []
    for kind, findings in result.groups.items():
        serious = [finding for finding in findings if finding.severity != "minor"]
        shown = serious[:_MAX_FINDINGS] if result.brief else findings
        if shown:
            title = f"{KINDS[kind].title}: {_tally(findings)}"
            header = ("weight", "place", "cause")
            tables.append(Table(title, header, [*map(_finding_row, shown)], KINDS[kind].remedy))
    return [_check_summary(result), *tables]


def _check_summary(result: hl.CheckResult) -> Table:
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


def _finding_row(finding: Finding) -> list[Cell]:
    weight = "" if finding.weight is None else Number(finding.weight, ".2f")
    return ["error" if finding.severity == "error" else weight, finding.place, finding.cause]


def _tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(
        f"{count} minor" if severity == "minor" else counted(count, severity)
        for severity, count in counts.items()
    )


def exact_tables(result: hl.ExactIntervalResult) -> list[Table]:
    belt = result.belt
    ends: list[Cell] = ["none", "none"]
    if result.lower is not None and result.upper is not None:
        scale = (result.upper - result.lower) / 50
        ends = [by_uncertainty(end, scale) for end in (result.lower, result.upper)]
    columns = {"lower": ends[0], "upper": ends[1], "best fit": Number(result.value, ".6g")}
    caption = (
        f"Exact Neyman construction with {ORDERING_NAMES[belt.ordering]} ordering, for "
        f"{belt.observable} = {belt.observed:.10g}."
    )
    if result.p0 is not None:
        columns["p0"] = Number(result.p0, ".3g")
        caption += " p0 is the chance of as many or more from the background alone."
    title = f"{100 * belt.cl:.4g}% CL interval of the {belt.parameter}"
    return [Table(title, list(columns), [list(columns.values())], caption)]
