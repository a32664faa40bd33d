"""Damaged datacards, XML, ROOT files, tables and arrays give a sound result or an error."""

import shutil

import helpers as h
import numpy as np
import pytest
import random_cards
import uproot
from fuzzing import fitted, search, shown
from kinds import KINDS
from mutations import damaged, mutated, retyped
from searches import SEARCH

import histlike as hl
from histlike import build as b
from histlike.searches.cross_sections import cross_sections_at
from histlike.searches.published import published_lines

CARD = """\
imax 2
jmax *
kmax *
bin a b
observation 12 30
bin a a a b b
process sig top w sig top
process 0 1 2 0 1
rate 3 8 2 1 25
lumi lnN 1.02 1.02 - 1.02 0.9/1.05
flat lnU - 1.5 - - -
side gmN 4 - - 0.5 - -
gamma gmM - - - - 0.2
cut trG 0.1 - - 0.2 -
k rateParam * top 1 [0,5]
x extArg 2 [1,3]
p param 1 -0.1/+0.2 [0,2]
f rateParam a w (@0*@1)/2 x,p
x flatParam
theory group = lumi cut
nuisance edit add sig a more lnN 1.1
nuisance edit rename top b lumi other
nuisance edit drop sig b cut
nuisance edit split sig a more one two 1.05 1.07
nuisance edit merge sig a one two
nuisance edit freeze fla.*
"""
MAPS = '.*/sig:k1[1,0,10]\nb/sig:k2=expr::k2("@0*@1",k1,z[1,0,3])\na/w:k3=prod::k3(k1,2)'
TEMPLATES = "channel,process,systematic,bin,sum_w,sum_ww\n" + "".join(
    f"c,{process},{systematic},{i},{value},{value / 4}\n"
    for process, systematic, values in (
        ("data_obs", "nominal", (12, 7)),
        ("s", "nominal", (1, 3)),
        ("b", "nominal", (10, 4)),
        ("b", "jesUp", (11, 5)),
        ("b", "jesDown", (9, 3.5)),
    )
    for i, value in enumerate(values)
)
CARD_OF_TABLE = """\
shapes * * t.csv $CHANNEL:$PROCESS:nominal $CHANNEL:$PROCESS:$SYSTEMATIC
bin c\nobservation -1\nbin c c\nprocess s b\nprocess 0 1\nrate -1 -1
jes shape - 1\nc autoMCStats 0
"""


def rewriting(path, read, count, damage=retyped):
    """Search among damaged versions of a file."""
    original = path.read_text() if damage is retyped else path.read_bytes()
    read()

    def attempt(random):
        content = damage(original, random)
        path.write_bytes(content.encode() if damage is retyped else content)
        read()

    search(attempt, count)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_counting_cards(file):
    rewriting(file("card.txt", CARD), lambda: fitted(hl.load("card.txt")), 150)


def test_joined_cards(file):
    file("other.txt", CARD)
    rewriting(file("card.txt", CARD), lambda: hl.load(["x=card.txt", "other.txt"]).model(), 50)


def test_cards_with_templates(tmp_path):
    path = random_cards.write(random_cards.random_card(4), tmp_path)
    rewriting(path, lambda: fitted(hl.load(path)), 80)


def test_signal_maps(file):
    path = file("card.txt", CARD)
    search(lambda r: fitted(hl.load(path, signal_maps=retyped(MAPS, r).split("\n"))), 100)


def test_tables_of_templates(file):
    path = file("card.txt", CARD_OF_TABLE)
    rewriting(file("t.csv", TEMPLATES), lambda: fitted(hl.load(path)), 80)


def test_the_compressed_root_file_of_a_card_never_gives_other_numbers(tmp_path):
    folder = shutil.copytree(h.EXAMPLES / "cards", tmp_path / "cards")
    with uproot.open(h.EXAMPLES / "cards" / "shapes.root") as plain:
        histograms = dict(plain.items(cycle=False, filter_classname="TH1*"))
        with uproot.recreate(folder / "shapes.root") as compressed:
            compressed.update(histograms)
    wanted = hl.load(folder / "signal.txt", mass=400).to_json()

    def read():
        assert hl.load(folder / "signal.txt", mass=400).to_json() == wanted

    rewriting(folder / "shapes.root", read, 60, damaged)


def test_the_plain_root_file_of_a_card(tmp_path):
    path = random_cards.write(random_cards.random_card(4), tmp_path)
    rewriting(tmp_path / "h.root", lambda: fitted(hl.load(path)), 80, damaged)


@pytest.mark.parametrize("part", ["Combination", "Channel", "root"])
def test_xml(part, tmp_path):
    hl.convert_file(hl.load(KINDS["control_region"]()), top := tmp_path / "model.xml")
    if part == "root":
        rewriting(next(tmp_path.rglob("*.root")), lambda: fitted(hl.load(top)), 30, damaged)
    else:
        path = min(each for each in tmp_path.rglob("*.xml") if f"<{part} " in each.read_text())
        rewriting(path, lambda: fitted(hl.load(top)), 40)


def test_tables_of_signals(file):
    text = "name,m1,SR[0],SR[2],SR[2]_err,sys_jes\na,300,1.5,9,2,0.1\nb,400,0,6.25,0,0.2\n"
    path, background = file("signals.csv", text), hl.load(SEARCH / "BkgOnly.json")
    rewriting(path, lambda: shown(hl.grid(hl.load_release(background, path), workers=1)), 80)


def test_tables_of_cross_sections(file):
    path = file("xsec.csv", "# at NLO\nmass,xsec [fb],error\n200,0.6,0.1\n500,0.04,0.01\n")

    def read():
        assert np.isfinite(cross_sections_at(np.array([200.0, 450.0]), path, "pb").values).all()

    rewriting(path, read, 200)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("line.csv", "# Observed\nm1 [GeV],m2 [GeV]\n200,0\n300,50\n400,20\n"),
        ("line.json", '{"axes": ["m1", "m2"],\n"contours": {"observed": [[[1, 2], [3, 4]]]}}'),
        (
            "line.yaml",
            "independent_variables:\n- header: {name: m1}\n  values: [{value: 1}, {value: 2}]\n"
            "dependent_variables:\n- header: {name: m2}\n  values:\n  - value: 3\n  - value: 4\n",
        ),
    ],
)
def test_published_lines(name, text, file):
    path = file(name, text)
    rewriting(path, lambda: published_lines(path, ["m1", "m2"]), 150)


def test_events_for_the_builder():
    given = {"events": [1.0, 2.5, 2.6, 7.0], "weights": [1, 2, 1, 0.5], "between": [0, 10]}

    def attempt(random):
        arguments = {key: mutated([value], random) or [None] for key, value in given.items()}
        key = random.choice(list(given))
        channel = b.unbinned("c", **given | {key: arguments[key][0]})
        sample = b.sample("s", 4, shape=b.shape("exponential", slope="k"))
        slope = b.parameter("k", init=-0.1, bounds=(-3, 3))
        fitted(b.workspace(channel, sample, slope, b.normfactor("n", samples="s"), poi="n"))

    search(attempt, 80)


def test_response_matrices_for_the_builder():
    given = [[[40, 5], [8, 30], [1, 9]], [100, 80], [[42, 5], [7, 31], [1, 9]]]

    def attempt(random):
        response, truth, varied, *_ = *mutated(given, random), None, None, None
        signal = b.unfolding("s", response, truth)
        channel = b.channel("reco", [44, 40, 9])
        shown(hl.unfold(b.workspace(channel, signal, signal.histosys("scale", varied))))

    search(attempt, 60)


@pytest.mark.parametrize("above", ["Templates,,\n\n", "# with sum_ww\n", "sep=;\n"])
def test_lines_above_the_heading_of_a_table_of_templates_are_passed_over(above, file):
    path, table = file("card.txt", CARD_OF_TABLE), file("t.csv", TEMPLATES)
    wanted = hl.load(path).to_json()
    table.write_text(above + TEMPLATES.replace(",", ";"))
    assert hl.load(path).to_json() == wanted
    table.write_text(above + TEMPLATES.replace(",12,", ",x,"))
    with pytest.raises(hl.HistlikeError, match=f"line {len(above.splitlines()) + 2} of the table"):
        hl.load(path)


def test_a_damaged_card_or_yaml_file_is_blamed_on_its_line(file):
    with pytest.raises(hl.HistlikeError, match=r"card\.txt, line 10: "):
        hl.load(file("card.txt", CARD.replace("0.9/1.05", "0.9/1.05\0")))
    with pytest.raises(hl.HistlikeError, match=r"Line 2 of .* is not YAML: .*'\\t'"):
        published_lines(file("line.yaml", "a:\n\t- b\n"), ["m1", "m2"])
