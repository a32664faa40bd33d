"""Tables as they go into a paper: labels, yields by region, LaTeX and HEPData."""

import csv
import io
import shutil
import subprocess
import tarfile

import helpers as h
import numpy as np
import pytest
import yaml
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from typer.testing import CliRunner

import histlike as hl
from histlike.cli.app import app
from histlike.present.markup import SYMBOLS, typeset
from histlike.present.table import Estimate, Table
from histlike.present.tabulate import render, tables_of
from histlike.publishing import hepdata
from histlike.workspace.presentation import MathLabel

EXAMPLE = h.EXAMPLES / "shape_analysis.json"
GREEK = "".join(chr(code) for code in (*range(0x391, 0x3AA), *range(0x3B1, 0x3CA)) if code != 0x3A2)
UNSAFE = [r"$\input{absent}$", r"$^^5cinput{absent}$", "$x_$", "${x$", "$x^1^2$", "$$", r"$\bar$"]


@pytest.fixture(scope="module")
def model():
    return hl.load(EXAMPLE).model()


@pytest.fixture(scope="module")
def results(model):
    verbs = hl.fit, hl.limit, hl.pulls, hl.breakdown, hl.correlations, hl.yields, hl.check
    others = hl.impacts(model, top=3), hl.templates(model, "JER_1"), hl.scan(model, points=3)
    return [*(verb(model) for verb in verbs), *others, hl.poisson_interval(0), hl.validate(EXAMPLE)]


def test_tables_show_labels_and_the_json_names(model):
    assert "W + jets" in hl.table(yields := hl.yields(model))
    assert "Wjets" not in hl.table(yields)
    assert "Wjets" in str(yields.to_json())
    assert r"$t\bar{t}$ &" in hl.table(yields, "latex")
    for result in hl.fit(model), hl.pulls(model), hl.impacts(model), hl.correlations(model):
        assert "k_ttbar" not in hl.table(result, "csv")
        assert model.presentation.parameter("k_ttbar") in hl.table(result, "csv")


def test_parameters_that_share_a_label_stay_distinct_and_labels_stay_text():
    side_file = {"parameters": {"JER_1": "=JER", "JER_2": "=JER"}}
    text = hl.table(hl.pulls(hl.load(EXAMPLE, side_file=side_file).model()), "csv")
    assert {"'=JER (JER_1)", "'=JER (JER_2)"} <= {
        row[0] for row in csv.reader(io.StringIO(text)) if row
    }


def test_yields_have_regions_as_columns_and_one_row_for_a_label():
    up, down = h.normsys("x", 1.1, 0.9), h.normsys("x", 0.95, 1.05)
    document = h.workspace(
        h.channel(
            "SR",
            [35],
            h.sample("s", [5], h.normfactor()),
            h.sample("a", [10], up),
            h.sample("b", [20], down),
        ),
        h.channel("CR", [50], h.sample("a", [50], up)),
    )
    side_file = {
        "samples": {name: {"label": "Other"} for name in "ab"},
        "channels": {"CR": {"label": "Control"}},
    }
    (table,) = tables_of(hl.yields(hl.load(document, side_file=side_file).model()))
    assert table.header[1:] == [
        "Control, pre-fit",
        "Control, post-fit",
        "SR, pre-fit",
        "SR, post-fit",
    ]
    rows = {row[0]: row[1:] for row in table.rows}
    assert list(rows) == ["Other", "total background", "s", "total", "data"]
    assert rows["Other"][0] == pytest.approx((50, 5))
    assert rows["Other"][2] == pytest.approx((30, 0), abs=1e-9)  # The two shifts cancel.
    assert rows["s"][:2] == ["", ""]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles_and_fits_the_page(results, hostile, tmp_path):
    names = [*GREEK, *SYMBOLS.values(), *hostile[0].values(), "né ß t̄ θ̂ ά 中 😀 fb⁻¹ xᵀ ℓ₁ ½ ≠"]
    names += ["[1]", "*", "a--b `!`", "\n\x1b", "\u0301", "".join(map(chr, range(32, 64)))]
    names += [MathLabel("plain", math) for math in UNSAFE]
    names += [typeset(f"#{name}_{{T}}^{{#bar{{t}}}}") for name in SYMBOLS]
    odd = Table(GREEK[:30], ["μ", "σ²"], [(name, Estimate(1e9, np.inf)) for name in names])
    wide = Table("Wide", [f"column {i}" for i in range(400)], [[Estimate(1234, 56)] * 400])
    body = "".join(
        [render([odd, wide], "latex"), *(f"\\clearpage\n{hl.table(r, 'latex')}" for r in results)]
    )
    assert body.isascii()
    assert body.count("plain") == len(UNSAFE)
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-no-shell-escape", "t.tex"]
    run = subprocess.run(
        command,
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
        check=False,
    )
    log = run.stdout.decode(errors="replace")
    assert run.returncode == 0, log[-1500:]
    assert "Float too large" not in log
    assert "Overfull" not in log


def uploaded(file):
    """Return the tables of an archive by name, once HEPData's validator has accepted it."""
    validator = FullSubmissionValidator()
    assert validator.validate(archive=str(file)), [
        m.message for ms in validator.get_messages().values() for m in ms
    ]
    with tarfile.open(file) as archive:
        _, *entries = yaml.safe_load_all(archive.extractfile("submission.yaml"))
        return {e["name"]: yaml.safe_load(archive.extractfile(e["data_file"])) for e in entries}


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The validator leaves its files open.
def test_any_result_is_a_valid_submission(results, hostile, tmp_path):
    ranges = hl.load(EXAMPLE, side_file={"parameters": {"JER_1": "1-2", "JER_2": "<b>$x$"}}).model()
    grid = hl.grid(hl.load_release(h.EXAMPLES / "search").where("m2<100"), workers=1)
    odd = hl.yields(hl.load(hostile[1]).model())
    for result in *results, grid, hl.exclusion(grid), odd, hl.pulls(ranges, asimov=True):
        tables = uploaded(hl.to_hepdata(result, tmp_path / "a.tar.gz"))
        assert tables
    names = [each["value"] for each in tables["2. Pulls"]["independent_variables"][0]["values"]]
    assert {"1−2", r"&lt;b&gt;\$x\$"} <= set(names)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The validator leaves its files open.
def test_yields_go_to_hepdata_by_bin(model, tmp_path):
    file = tmp_path / "yields.tar.gz"
    assert CliRunner().invoke(app, ["yields", str(EXAMPLE), "-o", str(file)]).exit_code == 0
    (table,) = (each for name, each in uploaded(file).items() if "Signal region" in name)
    assert table["independent_variables"][0]["values"][0] == {"low": 400, "high": 520}
    columns = {each["header"]["name"]: each["values"] for each in table["dependent_variables"]}
    expected = hl.yields(model)["SR"]
    assert [each["value"] for each in columns["data"]] == expected.observed.tolist()
    errors = [each["errors"][0]["symerror"] for each in columns["W + jets"]]
    assert errors == pytest.approx(expected.postfit.samples["Wjets"].uncertainties, rel=1e-5)


def test_hepdatas_limits_are_checked_on_the_compressed_size():
    noise = np.random.default_rng(1).bytes(52_000_001)
    (fault,) = hepdata.size_faults({"archive": noise})
    assert "at most 52 MB" in fault
    (fault,) = hepdata.size_faults({"table.yaml": bytes(53_000_000)})
    assert "at most 10 MiB" in fault


def test_publish_warns_and_to_hepdata_refuses_beyond_the_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(hepdata, "MAX_UPLOAD", 100)
    result = hl.publish(h.EXAMPLES / "counting.json", tmp_path / "release", workers=1)
    assert any("HEPData takes at most" in warning for warning in result.warnings)
    with pytest.raises(hl.HistlikeError, match="HEPData takes at most"):
        hl.to_hepdata(hl.poisson_interval(3), tmp_path / "a.tar.gz")
    assert not (tmp_path / "a.tar.gz").exists()
