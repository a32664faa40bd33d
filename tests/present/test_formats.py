import csv
import io
import math

import pytest
from oracles import example

import histlike as hl
from histlike.present.table import Estimate, Number, Table
from histlike.present.tabulate import render

NAMES = ["<script>alert(1)</script>", "=1+1", "a_b$c%d/e|f\\", "[red]x\x1b[31m\n"]
TABLE = Table("T", ("name", "value"), [(name, Estimate(-1.234, 0.056)) for name in NAMES])


@pytest.mark.parametrize(
    ("value", "uncertainty", "text"),
    [
        (1.23456, 0.0996, "1.23 ± 0.10"),
        (-0.001, 0.5, "0.00 ± 0.50"),
        (987.6, 123.4, "990 ± 120"),
        (1.5e9, 2.34e6, "1.5000e+09 ± 2.3e+06"),
        (1.0, 1e-7, "1.00000000e+00 ± 1.0e-07"),
        (2.5, math.inf, "2.5 ± inf"),
    ],
)
def test_values_are_rounded_by_their_uncertainty(value, uncertainty, text):
    assert str(Estimate(value, uncertainty)) == text


def test_names_stay_text_in_csv():
    header, *rows = csv.reader(io.StringIO(render([TABLE], "csv")))
    assert header == ["name", "value", "value uncertainty"]
    assert [row[0] for row in rows[:3]] == [NAMES[0], "'=1+1", NAMES[2]]
    assert rows[0][1:] == ["-1.234", "0.056"]


def test_names_stay_text_in_the_other_formats():
    assert "<script>" not in render([TABLE], "html")
    assert r"a\_b\$c\%d/e\textbar{}f\textbackslash{} & $-1.234 \pm 0.056$" in render(
        [TABLE], "latex"
    )
    assert r"| a\_b\$c%d/e\|f\\ |" in render([TABLE], "markdown")
    assert r"[red]x\x1b[31m\n" in render([TABLE], "text")


def test_latex_has_powers_of_ten():
    assert r"$1.5\times10^{-7}$" in render([Table("T", ["x"], [[Number(1.5e-7)]])], "latex")


@pytest.mark.parametrize(
    "verb",
    [
        hl.fit,
        hl.cls,
        hl.limit,
        hl.significance,
        hl.interval,
        hl.scan,
        hl.cls_scan,
        hl.pulls,
        hl.impacts,
        hl.breakdown,
        hl.correlations,
        hl.gof,
        hl.yields,
    ],
)
def test_every_result_is_readable_everywhere(verb):
    result = verb(example("control_region"))
    assert str(result).startswith(hl.table(result).rstrip())
    assert result._repr_html_().startswith("<table>")
    assert hl.table(result, "latex").isascii()
