"""What the lines of a card mean, and what is said about faulty ones."""

import gzip
import math
import tarfile
from pathlib import Path

import numpy as np
import pytest

import histlike as hl

PLAIN = "lumi lnN 1.1 - 1.1 -\nnorm lnN - 0.9/1.2 - 1.3\nk rateParam b bkg 1 [0,5]\n"


def rates(source, options=None, **values):
    model = hl.load(source, **options or {}).model()
    return model.asimov(values)[: sum(channel.n_bins for channel in model.channels)]


def in_quadrature(first, second):
    return math.exp(math.hypot(math.log(first), math.log(second)))


def settings(source, name, **options):
    p = hl.load(source, **options).measurement().parameters
    i = p.index(name)
    return p.init[i], p.lower[i], p.upper[i], bool(p.fixed[i])


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
        lambda text: f"Müller's card, for the paper\n[draft]\n{text}".encode("latin-1"),
        lambda text: text.replace("\n", "  # a comment\n------\n\n").encode(),
        lambda text: text.replace(" - ", " --- ").replace("[0,5]", "[ 0, 5 ]").encode(),
        lambda text: text.replace(" - ", " 0 ").replace("observation", "Observation").encode(),
        lambda text: text.replace("1.3", "1.3 and some words").encode(),
        lambda text: text.replace("bin a b\n", "imax 2 channels\njmax 1\nkmax 2\n").encode(),
    ],
)
def test_cards_as_people_type_them(card, retype):
    plain = card(PLAIN)
    Path("typed").write_bytes(retype(Path(plain).read_text()))
    assert hl.load("typed").to_json() == hl.load(plain).to_json()


def test_a_card_in_utf_16_is_told_so(card):
    Path("wide.txt").write_text(Path(card(PLAIN)).read_text(), encoding="utf-16")
    with pytest.raises(hl.WorkspaceError, match=r"wide\.txt is not UTF-8 text"):
        hl.load("wide.txt")


def test_the_process_lines_come_in_either_order_and_a_rate_of_0_removes_a_column(card):
    header = "bin x\nobservation 4.5\nbin x x x\nprocess -1 0 1\nprocess s1 s2 b\nrate 2 0 3\n"
    name = card("gone lnN - 1.5 -\n2nd[nofloat] lnN - - 1.1\nidle lnN 1 1 1.0", header)
    assert set(hl.load(name).model().labels) == {"r", "theta2nd"}
    assert rates(name, r=2, theta2nd=1) == pytest.approx([4 + 3.3])
    assert hl.load(name).channels[0].observed == [4.5]


def test_each_type_has_its_start_and_range(card):
    name = card("""\
        n lnN - 1.1 - -
        u lnU - 1.1 - -
        t trG - 0.25 - -0.5
        f unif -1 3 0.1 - - -
        m gmM - - 0.1 -
        g gmN 0 - - - -
        p param 2 -0.1/+0.2
        p rateParam a sig 7 [0,9]
        free rateParam b bkg 0.5
        free rateParam a bkg 3 [2,4]
        c extArg 2 [const]
        twice rateParam b sig @0*@1*MH/125 c,free,MH
        """)
    assert settings(name, "r") == (1, 0, 20, False)
    assert settings(name, "n") == (0, -7, 7, False)
    assert settings(name, "u") == (0, -1, 1, False)
    assert settings(name, "t") == (0, -4, 2, False)
    assert settings(name, "f") == (1, -1, 3, False)
    assert settings(name, "m") == (1, 0.5, 1.5, False)
    assert settings(name, "p")[:3] == pytest.approx((2, 1.6, 2.8))
    assert settings(name, "free") == (0.5, -math.inf, math.inf, False)
    assert settings(name, "c")[::3] == (2, True)
    expected = [3 * 1.1 * 2 + 10 * 0.5, 1 * 2 * 0.5 * 2 + 25 * 0.5]
    assert rates(name, {"mass": 250}, m=1) == pytest.approx(expected)


def test_the_constraints_of_param_and_gmm(card):
    name = card("p param 1 -0.1/+0.2\np rateParam b sig 1\nm gmM - - 0.2 -")
    model, at_zero = hl.load(name).model(), {"r": 0.0, "m": 1.0}  # where neither changes a yield

    def rise(**values):
        return model.twice_nll(at_zero | values) - model.twice_nll(at_zero)

    assert (rise(p=0.8), rise(p=1.2)) == pytest.approx((4, 1))
    assert rise(m=1.3) == pytest.approx(2 * (25 * 0.3 - 24 * math.log(1.3)))


def test_one_name_is_one_parameter_in_all_its_uses(card):
    name = card("""\
        x lnN - 1.1 - -
        x lnN - 1.2 - -
        x trG - - 0.5 -
        k rateParam * bkg 2
        k rateParam b * 2
        """)
    p = hl.load(name).measurement().parameters
    assert set(p.labelled(~p.fixed)) == {"r", "x", "k"}
    assert rates(name, x=1, k=3) == pytest.approx([3 + 10 * 1.32 * 3, 1.5 * 3 + 25 * 9])


def test_a_constraint_counts_even_if_no_yield_depends_on_its_parameter(card):
    workspace = hl.load(card("p param 2 -0.5/+1\ns shape 1 - - -\nx extArg 1"))
    model = workspace.model()
    assert set(model.labels) == {"r", "p", "s"}
    assert model.twice_nll({"p": 1, "s": 3}) - model.twice_nll({}) == pytest.approx(4 + 9)
    assert all(name in "".join(workspace.warnings) for name in ("'p'", "'s'", "'x'"))


def test_an_archive_of_cards_is_no_card(card):
    with tarfile.open("cards.tar.gz", "w:gz") as archive:
        archive.add(card())
    with pytest.raises(hl.WorkspaceError, match="is an archive"):
        hl.load("cards.tar.gz")


@pytest.mark.parametrize("name", ["a-b", "lambda", "pi", "sf.2016"])
def test_the_argument_of_a_formula_may_have_any_name(name, card):
    lines = f"a extArg 7\nb extArg 5\n{name} extArg 3\nf rateParam a bkg 2*@0 {name}"
    assert hl.load(card(lines)).model().expected_yields()["a"]["bkg"] == pytest.approx([60])


def test_a_range_may_have_an_open_end(card):
    p = hl.load(card("k rateParam a bkg 1 [0,inf]")).model().parameters
    assert (p.lower[p.index("k")], p.upper[p.index("k")]) == (0, float("inf"))


def test_formulas_refer_to_one_another_in_any_order(card):
    name = card("""\
        outer rateParam a bkg TMath::Power(@0,2)+1/2 inner
        inner rateParam b bkg sqrt(x*@1) x,r
        x extArg 4 [0,9]
        """)
    assert rates(name, r=4) == pytest.approx([12 + 160, 4 + 100])
    assert "drops its remainder" in hl.load(name).warnings[0]


@pytest.mark.parametrize(
    ("edits", "values", "factors"),
    [
        ("add sig . new lnN 1.5", {"new": 1}, [1.5, 1, 1.5, 1]),
        ("add * a x lnN 2 overwrite", {"x": 1}, [2, 2, 1, 1.2]),
        ("add bkg a x lnN 1.1 addq", {"x": 1}, [1, in_quadrature(1.1, 1.1), 1, 1.2]),
        ("add bkg b x lnN 0.5/1 addq", {"x": -1}, [1, 1 / 1.1, 1, 1 / in_quadrature(1.2, 2)]),
        ("drop b.* b x", {"x": 1}, [1, 1.1, 1, 1]),
        ("drop * * nothing ifexists", {"x": 1}, [1, 1.1, 1, 1.2]),
        ("rename bkg (?!a). x z", {"z": 1}, [1, 1, 1, 1.2]),
        ("rename x y", {"y": 1}, [1.3, 1.1 * 1.05, 1, 1.2]),
        ("merge * * x y", {"x": 1}, [1.3, in_quadrature(1.1, 1.05), 1, 1.2]),
        ("split bkg a x u v 1.5 2", {"u": 1, "v": -1, "x": 1}, [1, 0.75, 1, 1.2]),
        ("changepdf x trG", {"x": 2}, [1, 1 + 2 * 0.09531, 1, 1 + 2 * 0.182322]),
    ],
)
def test_edits(card, edits, values, factors):
    name = card(f"x lnN - 1.1 - 1.2\ny lnN 1.3 1.05 - -\nnuisance edit {edits}")
    expected = (np.array([3, 10, 1, 25]) * factors).reshape(2, 2).sum(axis=1)
    assert rates(name, **values) == pytest.approx(expected, rel=1e-7)


def test_an_edit_acts_only_on_the_lines_above_it(card):
    name = card(
        "x1 lnN - 1.1 - -\nk rateParam a bkg 2\nnuisance edit freeze x.|k\nx2 lnN 1.1 - - -"
    )
    assert [settings(name, each)[3] for each in ("x1", "k", "x2")] == [True, True, False]


def test_groups_may_overlap_in_a_breakdown_and_can_be_fixed(card):
    name = card(
        PLAIN + "idle lnN - - - -\nall group = lumi idle\nall group += norm\nown group = norm"
    )
    model = hl.load(name).model()
    found = {group.name: set(group.parameters) for group in hl.breakdown(model).groups}
    assert found == {"all": {"lumi", "norm"}, "own": {"norm"}}
    assert set(hl.fit(model, fixed=["all"]).fixed) == {"lumi", "norm"}


def test_a_card_without_data_is_blind(card):
    header = "bin a a\nprocess s b\nprocess 0 1\nrate 3 10\n"
    workspace = hl.load(card("", header))
    assert workspace.blinded == {"a": (0,)}
    assert hl.limit(workspace.model()).observed is None


def test_every_fault_is_listed_with_its_line(card, faults):
    header = """\
        imax 3
        bin a b
        observation 12 many
        bin     a   a   b   b
        process sig bkg sig bkg
        process 0   1   1   1
        rate    3   10  1
        """
    body = """\
        short lnN 1.1 -
        typo lnn 1.1 - - -
        sign lnN -1.1 - 1,2 -
        pair gmN 4 - 1/2 - -
        k rateParam c bkg 1
        j rateParam a bkg 9 [0,5]
        f rateParam a bkg @0*@1 j
        p param 1 0.1/0.2
        g group = shrot
        nuisance edit drop * * nothing
        nuisance edit remove x
        c autoMCStats 0
        """
    found = faults(card(body, header))
    expected = {
        1: ["imax is 3, but the number of channels is 2"],
        3: ["the observation of 'b' is 'many'"],
        6: ["'sig' is a signal in one channel and a background in another"],
        7: ["'rate' has 3 columns, but line 4 has 4"],
        8: ["has 2 of 4 entries"],
        9: ["'lnn' is no type of row. Did you mean 'lnN'?"],
        10: ["for 'sig' in 'a', the entry is -1.1", "for 'sig' in 'b', the entry is '1,2'"],
        11: ["A gmN row takes one number"],
        12: ["no channel matches 'c'"],
        13: ["'j' starts at 9, outside its range [0,5]"],
        14: ["uses @1, which is not among its arguments"],
        15: ["Write two widths as -0.1/+0.2"],
        16: ["names 'shrot', which no line declares. Did you mean 'short'?"],
        17: ["or end the line with ifexists"],
        18: ["'remove' is no edit"],
        19: ["no channel matches 'c'"],
    }
    wanted = [(line, words) for line in expected for words in expected[line]]
    assert len(found) == len(wanted)
    for text, (line, words) in zip(found, wanted, strict=True):
        assert text.startswith(f"card.txt, line {line}: ")
        assert words in text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("g gmN 4 - 1 - -", "4 × 1 = 4 events, but its rate is 10"),
        (
            "g gmN 10 - 1 - -\ng lnN - - - 1.1",
            "'g' is 'lnN' here, and 'gmN 10' in card.txt, line 7",
        ),
        ("u rateParam a bkg @0 v\nv rateParam b bkg @0 u", "depends on itself"),
        ("x extArg 0\nu rateParam a bkg 1./@0 x", "no finite value at the start"),
        ("u rateParam a bkg __import__('os').system('true') r", "the formula for 'u'"),
        ("u rateParam a bkg @0>1?1:2 r", "no comparisons or conditions"),
        ("u rateParam a bkg in.root:w", "RooWorkspace 'in.root:w'"),
        ("index discrete", "RooMultiPdf"),
        ("x lnN - 1.1 - -\nnuisance edit add bkg a x lnN 0.9 addq", "opposite directions"),
        ("x lnN - 1.1 - -\nnuisance edit add bkg a x lnN 1.2", "End the line with overwrite"),
        ("x lnN - 1.1 - -\nnuisance edit drop *g a x", "no regular expression"),
        ("x lnN - 1.1 - -\nnuisance edit drop ((a{999}){999}){999} a x", "too large"),
    ],
)
def test_single_faults(card, faults, body, words):
    (found,) = faults(card(body))
    assert words in found


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("", "there is no 'rate' line"),
        ("bin a\nobservation 1\nbin a\nprocess s\nrate 1", "follows 1 process line"),
        (
            "bin a b\nobservation 1 2\nprocess s\nprocess 0\nrate 1",
            "no 'bin' line gives the channel",
        ),
        ("bin 1\nobservation 1\nbin 1\nprocess s\nprocess 0\nrate 1", "starts with a digit"),
        ("bin a\nobservation 1\nbin a\nprocess s\nprocess 0\nrate -1", "no 'shapes' line"),
        ("bin a\nobservation 1\nbin a\nprocess s\nprocess 0\nrate 0", "no process has a yield"),
        ("kmax 1\nbin a\nobservation 1\nbin a\nprocess s\nprocess 0\nrate 1", "kmax is 1"),
    ],
)
def test_faults_of_the_header(card, faults, header, words):
    (found,) = faults(card("", header))
    assert words in found


def test_patterns_that_backtrack_share_one_limit(card, faults, monkeypatch):
    monkeypatch.setattr("histlike.formats.combine.patterns._SECONDS", 0.05)
    body = f"{'a' * 80}b lnN 1.1 - - -\n" + "nuisance edit freeze (a|aa)+(?<=c) ifexists\n" * 5
    assert ["takes too long" in line for line in faults(card(body))] == [True] * 5
