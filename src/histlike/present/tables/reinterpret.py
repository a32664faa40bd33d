"""The model-independent table of a search."""

from __future__ import annotations

import math
import re

import histlike as hl
from histlike.present.table import Cell, Estimate, Number, Table

_MAX_NAMES = 8


def model_independent_tables(result: hl.ModelIndependentResult) -> list[Table]:
    level, blind = f"{100 * result.cl:g}", all(each.s95_obs is None for each in result.regions)
    rows = [_cells(each, f"S{level}") for each in result.regions]
    unwanted = {"observed", f"S{level} obs", "σvis obs [fb]", "CLb", "p₀", "z"} if blind else set()
    if result.luminosity is None:
        unwanted |= {"σvis obs [fb]", "σvis exp [fb]"}
    header = [name for name in rows[0] if name not in unwanted]
    title = f"Model-independent upper limits at {level}% CL"
    cells = [[row[name] for name in header] for row in rows]
    if result.pseudo_data:
        header = [re.sub(r"\bobs(erved)?\b", result.observed_as, name) for name in header]
    return [Table(title, header, cells, _caption(result), ["channel"])]


def _cells(region: hl.RegionLimits, limit: str) -> dict[str, Cell]:
    _, low, median, high, _ = region.s95_exp
    return {
        "region": region.name,
        "observed": _number(region.observed, ".10g", 2),
        "background": Estimate(region.background, region.background_uncertainty),
        "σvis obs [fb]": _number(region.visible_cross_section_obs, "#.3g"),
        "σvis exp [fb]": _number(region.visible_cross_section_exp, "#.3g"),
        f"{limit} obs": _number(region.s95_obs, ".1f"),
        f"{limit} exp": Number(median, ".1f"),
        "+1σ": Number(high - median, "+.1f"),
        "−1σ": Number(low - median, "+.1f"),
        "CLb": _number(region.clb, ".2f"),
        "p₀": f"< {region.p0:.2g}" if region.p0_is_bound else _number(region.p0, "#.2g"),
        "z": f"> {region.z:.2f}" if region.p0_is_bound else _number(region.z, ".2f"),
    }


def _number(value: float | None, spec: str, decimals: int | None = None) -> Number:
    if value is None:
        return Number(math.nan)
    return Number(value if decimals is None else round(value, decimals), spec)


def _background(result: hl.ModelIndependentResult) -> str:
    controls, *others = {each.control_regions for each in result.regions}
    names = ", ".join(controls) if len(controls) <= _MAX_NAMES and not others else ""
    if not (controls or others):
        return "from a fit of its region" if result.fit_regions else "pre-fit"
    fitted = f"the control regions ({names})" if names else "the control regions"
    return f"from a fit of {fitted} {'and its own region' if result.fit_regions else 'alone'}"


def _caption(result: hl.ModelIndependentResult) -> str:
    method = "Asymptotic"
    if result.toys:
        method = (
            f"From {result.toys:,} {result.sampling} toys for each hypothesis, seed {result.seed}"
        )
    sentences = [f"{method}.", f"Each background is {_background(result)}."]
    if result.luminosity:
        sentences.append(f"σvis is the limit on the events over {result.luminosity:g}/fb.")
    if any(each.s95_obs is not None for each in result.regions):
        sentences.append(f"CLb is at the {result.observed_as} limit, and p₀ is 0.5 for a deficit.")
    return " ".join(sentences)
