import re
import tomllib
from pathlib import Path

import helpers as h
import pytest

import histlike as hl
from histlike.present import cite as module
from histlike.present.registry import REGISTRY

TABLE = tomllib.loads(Path(module.__file__).with_name("references.toml").read_text("utf-8"))
COUNTING, CONTROL = h.EXAMPLES / "counting.json", h.EXAMPLES / "control_region.json"
CARD = h.EXAMPLES / "cards" / "counting.txt"


def methods(*results):
    return set(hl.cite(*results).methods) - {"pyhf"}


def test_every_kind_of_result_is_covered():
    public = (getattr(hl, name) for name in hl.__all__)
    kinds = {k.__name__ for k in public if isinstance(k, type) and issubclass(k, hl.Result)}
    assert module.USES.keys() == kinds - {"Result", "FittedResult"} == REGISTRY.keys()
    named = {use for uses in module.USES.values() for use in uses if isinstance(use, str)}
    assert named <= TABLE.keys()


TOYS = {"toys": 20, "seed": 1, "workers": 1}
BELT = "neyman feldman-cousins"


@pytest.mark.parametrize(
    ("verb", "options", "wanted"),
    [
        (hl.cls, {}, "cls asymptotics"),
        (hl.cls, TOYS, "cls frequentist-toys"),
        (hl.cls, TOYS | {"sampling": "hybrid"}, "cls hybrid-toys"),
        (hl.cls, {"optimizer": "minuit"}, "cls asymptotics minuit"),
        (hl.cls_scan, {}, "cls asymptotics"),
        (hl.significance, {}, "asymptotics"),
        (hl.fit, {}, "minuit"),
        (hl.fit, {"optimizer": "newton"}, ""),
        (hl.interval, {}, "wilks"),
        (hl.interval, TOYS, BELT),
        (hl.interval, TOYS | {"ordering": "central"}, "neyman"),
        (hl.interval, TOYS | {"nuisances": "berger-boos"}, f"{BELT} berger-boos"),
        (hl.impacts, {}, ""),
        (hl.impacts, {"method": "shifted"}, "shifted-observables"),
        (hl.summary, {"breakdowns": True}, "wilks shifted-observables"),
    ],
)
def test_a_result_cites_what_it_used_and_nothing_else(verb, options, wanted):
    assert methods(verb(hl.load(COUNTING), **options)) == {"histfactory", *wanted.split()}


def test_the_methods_of_the_model_are_cited():
    assert methods(hl.pulls(hl.load(CONTROL))) == {"histfactory", "barlow-beeston"}
    assert methods(hl.pulls(hl.load(CARD))) == {"combine"}


def test_exact_intervals():
    assert methods(hl.poisson_interval(3)) == set(BELT.split())
    assert methods(hl.poisson_interval(3, ordering="central")) == {"neyman"}
    assert methods(hl.binomial_interval(3, 9, ordering="central")) == {"neyman", "clopper-pearson"}


def test_the_results_of_searches_keep_the_methods_of_their_models():
    search = hl.load_release(h.EXAMPLES / "search").where("m2=0")
    grid = hl.grid(search, limits=True, workers=1)
    table = hl.model_independent(hl.load(h.EXAMPLES / "search" / "BkgOnly.json"), "SR[2]")
    wanted = methods(hl.cls(search.workspace(search.points[0].name)))
    assert "histfactory" in wanted
    assert methods(grid) == methods(hl.limit_curve(grid)) == wanted
    assert methods(table) == wanted | {"model-independent"}
    assert methods(hl.look_elsewhere(search, workers=1)) == wanted - {"cls"} | {"look-elsewhere"}


def test_every_paper_has_a_valid_entry():
    bibtex = hl.cite(*TABLE).bibtex
    field = r"  \w+ = \{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*\})*\})+\},\n"
    keys = re.findall(rf"@(?:article|misc)\{{(\w+),\n(?:{field})+\}}\n", bibtex)
    assert len(set(keys)) == 1 + sum(len(row["papers"]) for row in TABLE.values())
    assert bibtex.isascii()


def test_bad_arguments_are_named():
    with pytest.raises(hl.HistlikeError, match="'fc', but must be one of"):
        hl.cite("fc")
    with pytest.raises(hl.ArgumentError, match="Expected a result"):
        hl.cite(hl.load(COUNTING))


def test_the_option_leaves_the_json_alone(histlike, tmp_path):
    run = histlike("cls", CONTROL, "--cite", "--bibtex", file := tmp_path / "papers.bib")
    assert run.stdout == histlike("cls", CONTROL).stdout
    assert re.findall(r"arXiv:(\S+),", run.stderr) == ["1103.0354", "hep-ex/9902006", "1007.1727"]
    assert file.read_text() == hl.cite(hl.cls(hl.load(CONTROL))).bibtex


@pytest.mark.parametrize(
    ("arguments", "author"),
    [(["sort"], "Heinrich"), (["smooth"], "Cleveland"), (["prune", "--effect"], "Cowan")],
)
def test_commands_that_print_no_result_cite_too(histlike, arguments, author):
    run = histlike(*arguments, CONTROL, "--cite")
    assert "channels" in run.json
    assert run.stderr.count(author) == 1


def test_alone_it_prints_bibtex(histlike):
    run = histlike("--cite")
    assert (run.status, run.stdout[:15]) == (0, "@misc{histlike,")
    assert hl.__version__ in run.stdout
