"""The histograms of a card: finding them, reading them, and their faults."""

from contextlib import ExitStack
from pathlib import Path

import helpers as h
import numpy as np
import pytest
import uproot
from matplotlib.mathtext import MathTextParser

import histlike as hl
from histlike.formats.combine.root_files import RootFile
from histlike.formats.combine.titles import axis_label
from histlike.formats.root_writer import RootHistogram, root_file

EDGES = [0.0, 10.0, 50.0]
HISTOGRAMS = {"data_obs": [5, 9], "s": [1, 2], "b": [4, 6], "b_xUp": [5, 6], "b_xDown": [3, 6]}


def header(shapes="* * h.root $PROCESS $PROCESS_$SYSTEMATIC", observed=-1, rates="-1 -1"):
    columns = f"bin a a\nprocess s b\nprocess 0 1\nrate {rates}\n"
    return f"shapes {shapes}\nbin a\nobservation {observed}\n{columns}"


def write(path="h.root", base=HISTOGRAMS, **changes):
    found = {name: values for name, values in (base | changes).items() if values}
    histograms = {
        name: RootHistogram(values, edges=EDGES if len(values) == 2 else None, title="p_{T} [GeV]")
        for name, values in found.items()
    }
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(root_file(histograms))


def nominals(workspace):
    return {s.name: s.nominal.round(6).tolist() for c in workspace.channels for s in c.samples}


def assert_as_uproot_reads(path, names=None):
    with ExitStack() as stack, uproot.open(path) as theirs:
        ours = RootFile(Path(path), stack)
        for name in names or theirs.keys(filter_classname="TH1*")[:40]:
            found, wanted = ours.get(name, whole=True), theirs[name]
            assert found.contents.tolist() == wanted.values().tolist()
            assert ours.get(name, whole=False).contents.tolist() == wanted.values().tolist()
            variances = found.contents if found.variances is None else found.variances
            assert np.nan_to_num(variances).tolist() == wanted.variances().tolist()
            assert found.edges == pytest.approx(wanted.axis().edges())
            assert found.title == wanted.axis().member("fTitle").strip().replace("Axis 0", "")


@pytest.mark.parametrize(
    "compression", [None, uproot.ZLIB(4), uproot.LZ4(4), uproot.LZMA(4), uproot.ZSTD(4)]
)
def test_histograms_are_read_as_uproot_reads_them(tmp_path, compression):
    import hist

    weighted = (
        hist.Hist.new.Var(EDGES, label="é" * 200).Weight().fill([1, 20, 99], weight=[2, 3, 4])
    )
    axis = uproot.writing.identify.to_TAxis("xaxis", "", 2, 0.0, 1.0)
    with uproot.recreate(tmp_path / "h.root", compression=compression) as file:
        file["a/b/weighted"] = weighted
        for kind in (">f4", ">f8", ">i4"):
            contents = np.array([9, 1, 2, 9], dtype=kind)
            statistics = [3.0] * 5
            file[kind[1:]] = uproot.writing.identify.to_TH1x(
                None, "", contents, *statistics, None, axis
            )
    assert_as_uproot_reads(tmp_path / "h.root")


def test_files_of_old_and_new_versions_of_root_are_read_as_uproot_reads_them():
    paths = sorted(h.shared("combine").rglob("*.root"))
    assert paths
    for path in paths:
        assert_as_uproot_reads(path)


def test_the_first_listed_cycle_is_read(card):
    with uproot.recreate("h.root") as file:
        for name, values in (*HISTOGRAMS.items(), ("s", [7, 7])):
            file[name] = np.array(values, dtype=float), np.array(EDGES)
    first = uproot.open("h.root").keys(filter_name="s")[0]
    assert (
        nominals(hl.load(card("", header())))["s"] == uproot.open("h.root")[first].values().tolist()
    )


def test_a_damaged_file_is_a_fault_and_never_a_crash(card):
    write()
    name, whole, random = (
        card("x shape - 1", header()),
        Path("h.root").read_bytes(),
        np.random.default_rng(0),
    )
    for _ in range(150):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(len(damaged) // 2, size=8)] = 255
        Path("h.root").write_bytes(damaged[: random.choice([len(damaged), 3000])].tobytes())
        try:
            hl.load(name)
        except hl.WorkspaceError as error:
            assert "card.txt" in str(error)  # noqa: PT017


def test_edges_and_titles_come_from_the_histograms_unless_a_side_file_has_them(card):
    write()
    style = hl.load(card("", header())).presentation.channel("a")
    assert (style.edges, style.axis) == (tuple(EDGES), "p_{T} [GeV]")
    Path("card.txt.meta.json").write_text(
        '{"channels": {"a": {"axis": "Momentum", "blind": true}}}'
    )
    workspace = hl.load("card.txt", mass=1)
    style = workspace.presentation.channel("a")
    assert (style.edges, style.axis, workspace.blinded) == (tuple(EDGES), "Momentum", {"a": (0, 1)})


@pytest.mark.parametrize(
    "title", ["m_{#tau#tau}^{vis} (GeV)", "#Delta#phi(j_{1}, #bar{t})", "E_{T}^{a b}", "(x)^{2}'"]
)
def test_tlatex_becomes_valid_mathtext(title):
    MathTextParser("path").parse(axis_label(title).math)


@pytest.mark.parametrize("title", ["BDT", "#sqrt{s}", "a_{b", "cost in $", "# of jets"])
def test_other_titles_stay_text(title):
    assert type(axis_label(title)) is str
    assert axis_label(title) == title


def test_the_most_specific_shapes_line_wins_and_words_are_filled_in(card):
    write()
    write("in/2018.root", {"s152.5": [3, 3], "s125": [2, 2], "s120": [1, 1], "b": [8, 8]})
    lines = "s * in/$ERA.root s$MASS\nshapes * * none.root x\nshapes data_obs * h.root $PROCESS"
    name = card("", header(f"{lines}\nshapes b * none.root b\nshapes b a in/$ERA.root b"))
    for mass, signal in ((125.0, 2), (152.5, 3), (None, 1)):
        workspace = hl.load(name, mass=mass, keywords={"ERA": 2018})
        assert nominals(workspace) == {"s": [signal] * 2, "b": [8, 8]}
        assert any("No mass is given" in each for each in workspace.warnings) == (mass is None)


def test_files_are_sought_in_the_working_directory_and_then_beside_the_card(card):
    write("sub/h.root")
    name = card("", header(), "sub/card.txt")
    assert nominals(hl.load(name))["s"] == [1, 2]
    write(s=[3, 3])
    assert nominals(hl.load(name))["s"] == [3, 3]
    assert "working directory is read" in hl.load(name).warnings[0]
    assert nominals(hl.load([f"a={name}"]))["s"] == [1, 2]


def test_a_csv_table_gives_what_a_root_file_gives(card):
    write()
    rows = [
        f"a,{name.partition('_x')[0]},{name[2:] if '_x' in name else 'nominal'},{i},{value},0"
        for name, values in HISTOGRAMS.items()
        for i, value in enumerate(values)
    ]
    Path("h.csv").write_text(
        "\r\n".join(["channel,process,systematic,bin,sum_w,sum_ww", *rows, ""])
    )
    table = header("* * h.csv $CHANNEL:$PROCESS $CHANNEL:$PROCESS:$SYSTEMATIC")
    wanted = hl.load(card("x shape - 1", header())).to_json()
    assert hl.load(card("x shape - 1", table)).to_json() == wanted


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_csv_table_is_read_by_its_headings(card, separator):
    rows = [",Sum_w,bin,process,systematic,channel,sum_ww,note"]
    for name in ("data_obs", "s", "b"):
        rows += [f"0,{HISTOGRAMS[name][i]},{9 + i},{name},nominal,a,1," for i in (1, 0)]
    Path("h.csv").write_text("\n".join(rows).replace(",", separator))
    found = nominals(hl.load(card("", header("* * h.csv $CHANNEL:$PROCESS"))))
    assert found == {"s": [1, 2], "b": [4, 6]}


def test_a_bin_error_that_is_nan_only_costs_that_bin_its_mc_statistics(card):
    histograms = {name: RootHistogram(values, [np.nan, 1.0]) for name, values in HISTOGRAMS.items()}
    Path("h.root").write_bytes(root_file(histograms))
    assert hl.load(card("", header())).warnings == ()
    workspace = hl.load(card("* autoMCStats 0", header()))
    assert set(workspace.model().labels) == {"r", "prop_bina_bin1"}
    assert "'a[0]'" in workspace.warnings[0]


def test_a_renamed_shape_keeps_its_histograms_and_may_meet_another(card):
    write(b_yUp=[4, 7], b_yDown=[4, 5])
    body = "x shape - 1\ny shape - 1\n"
    apart = hl.load(card(body, header())).model()
    merged = hl.load(card(f"{body}nuisance edit rename y x", header())).model()
    assert merged.asimov({"x": 0.7})[:2] == pytest.approx(apart.asimov({"x": 0.7, "y": 0.7})[:2])


def test_an_empty_histogram_with_the_rate_minus_1_removes_its_column(card):
    write(s=[0, 0.0])
    assert list(nominals(hl.load(card("x shape 1 1", header())))) == ["b"]


def test_the_faults_of_histograms_come_with_those_of_the_text(card, faults):
    write(b_xDown=None, b_yUp=[1, 2, 3], b_yDown=[1, 2, 3], b_zUp=[0, 0.0], b_zDown=[1, np.nan])
    body = "x shape - 1\ny shape - 1\nz shape - 1\nshort lnN 1.1\n"
    expected = [
        "line 3: the observation of 'a' contradicts its histogram",
        "line 7: the rate of 's' in 'a' is 3.1, but its histogram sums to 3. Give that sum, or -1",
        "line 8: there is no histogram 'b_xDown' in h.root. Did you mean",
        "line 9: yUp for 'b' in 'a' has 3 bins, and the nominal histogram 2",
        "line 10: a histogram of 'z' for 'b' in 'a' has a bin that is NaN",
        "line 10: zUp for 'b' in 'a' sums to 0",
        "line 11: the row 'short' is short",
    ]
    found = faults(card(body, header(observed=15, rates="3.1 10.09")))
    assert len(found) == len(expected)
    assert all(words in line for words, line in zip(expected, found, strict=True)), found


@pytest.mark.parametrize(
    ("shapes", "body", "changes", "words"),
    [
        ("* * h.root w:$PROCESS", "", {}, "RooWorkspace.*HS3"),
        ("* * none.root $PROCESS", "", {}, "there is no file none.root"),
        ("* * card.txt $PROCESS", "", {}, "as a ROOT file"),
        ("* * h.pkl $PROCESS", "", {}, "there is no file"),
        ("* * $ERA.root $PROCESS", "", {}, "--keyword-value ERA=VALUE"),
        ("* * h.root $PROCESS", "x shape - 1", {}, "does not name the histograms of systematics"),
        ("s * h.root s", "", {}, "no 'shapes' line covers 'b', 'data_obs'"),
        ("s * FAKE\nshapes * * h.root $PROCESS", "", {}, "has FAKE for 's'"),
        (None, "", {"s": [1, 2, 3]}, "differ in their number of bins"),
        (None, "", {"data_obs": [-1, 2]}, "negative bin"),
        (None, "", {"s": [-3, 2]}, "cannot be normalised"),
        (None, "x shape? - 0.9/1.1", {}, "is a pair, but its histograms exist"),
        (None, "x shape - 1\nx shapeN - 1", {}, "one type"),
    ],
)
def test_single_faults(card, shapes, body, changes, words):
    write(**changes)
    with pytest.raises(hl.WorkspaceError, match=f"(?s)Found a fault.*line.*{words}"):
        hl.load(card(body, header(shapes) if shapes else header()))


def test_no_command_overwrites_a_file_of_histograms(card, histlike):
    write("sub/h_2018.root")
    name = card("", header("* * h_$ERA.root $PROCESS"), "sub/card.txt")
    run = histlike("fit", f"a={name}", "--keyword-value", "ERA=2018", "-o", "sub/h_2018.root")
    assert (run.status, "is an input" in run.stderr) == (1, True)
