"""Grids from a table of yields."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import helpers as h
import numpy as np
import pytest

import histlike as hl

SEARCH = h.EXAMPLES / "search"
BACKGROUND = SEARCH / "BkgOnly.json"
TEXT = "m1,m2,SR[0],SR[1],SR[2],SR[2]_err\n300,0,1.5,4,9,2\n400,50.5,0,2,6.25,0\n"
ARRAYS = {
    "m1": [300, 400],
    "m2": [0, 50.5],
    "SR": np.array([[1.5, 4, 9], [0, 2, 6.25]]),
    "SR_err": [[0, 0, 2], [0, 0, 0]],
}


def numbers(grid):
    return np.array([[point.cls.observed, *point.cls.expected] for point in grid])


def written(folder, text, name="signals.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def test_a_table_gives_the_grid_of_its_patchset():
    table, patches = (
        hl.grid(release.where("m1<=400"), limits=True, workers=1)
        for release in (
            hl.load_release(BACKGROUND, SEARCH / "signals.csv"),
            hl.load_release(SEARCH),
        )
    )
    assert table.labels == patches.labels
    assert [(p.name, p.values) for p in table] == [(p.name, p.values) for p in patches]
    assert numbers(table) == pytest.approx(numbers(patches), rel=1e-6)
    limits = [[point.limit.observed for point in each] for each in (table, patches)]
    assert limits[0] == pytest.approx(limits[1], rel=1e-6)


def test_each_row_has_the_workspace_that_was_tested():
    table = ARRAYS | {"sys_theory": [0.1, 0.3], "CR": [0, 20]}
    release = hl.load_release(BACKGROUND, table)
    with ThreadPoolExecutor(2) as threads:
        grid = hl.grid(release, workers=threads)
    for point in release:
        assert grid[point.name].cls.observed == pytest.approx(
            hl.cls(release.workspace(point)).observed
        )
    sample = release.workspace((400, 50.5)).to_json()["channels"][0]["samples"][-1]
    modifiers = h.normsys("theory", 1.3, 0.7), h.staterror("staterror_signal_SR", [0, 0, 0])
    assert sample == h.sample("signal", [0, 2, 6.25], h.normfactor(), *modifiers)
    assert hl.look_elsewhere(release, workers=1).best is not None


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace(",", ";"),
        TEXT.replace(",", "\t"),
        TEXT.replace(",", " , "),
        "# " + TEXT.replace(",", "  "),
        "Yields in SR, and none in CR,,\n\n" + TEXT + ",,,\n# the end\n",
        TEXT.replace("\n", ",\n"),
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], TEXT.split(), strict=True)),
        TEXT.replace("SR[2]_err", '"SR[2] uncertainty"'),
        gzip.compress(TEXT.encode(), mtime=0),
    ],
)
def test_every_spelling_of_a_table_gives_the_same_points(text, tmp_path):
    found = hl.grid(BACKGROUND, written(tmp_path, text), workers=1)
    wanted = hl.grid(BACKGROUND, ARRAYS, workers=1)
    assert found.to_json() == wanted.to_json()
    assert [point.name for point in found] == ["signal_300_0", "signal_400_50.5"]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("text", ["m1,SR[2]\n300,9\n", "m1,SR[1],SR[2]\n300,0,9\n"])
def test_the_last_column_may_be_a_bin(text, separator, tmp_path):
    found = hl.grid(BACKGROUND, written(tmp_path, text.replace(",", separator)), workers=1)
    assert found.to_json() == hl.grid(BACKGROUND, {"m1": [300], "SR[2]": [9]}, workers=1).to_json()


def test_a_name_in_roots_latex_is_no_comment(tmp_path):
    file = written(tmp_path, "name,CR\n#tilde{g}_200,3\n#old,4\nb,5\n")
    assert [point.name for point in hl.load_release(BACKGROUND, file)] == ["#tilde{g}_200", "b"]


def test_a_structured_array_and_a_data_frame_are_tables(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame, wanted = pandas.read_csv(written(tmp_path, TEXT)), numbers(hl.grid(BACKGROUND, ARRAYS))
    assert (numbers(hl.grid(BACKGROUND, frame)) == wanted).all()
    assert (numbers(hl.grid(frame.to_records(index=False), BACKGROUND)) == wanted).all()


def test_a_row_of_zeros_is_not_excluded():
    grid = hl.grid(BACKGROUND, {"SR[2]": [0, 30]}, limits=True, workers=1)
    assert not grid.failed
    assert (grid["signal_0"].cls.observed, grid["signal_0"].limit.observed) == (1, np.inf)
    assert grid["signal_1"].cls.observed < 0.05


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SR[0]", "SR1[0]", "no binned channel 'SR1'. Did you mean 'SR'"),
        ("SR[0]", "SR[3]", "has 3 bins, counted from 0"),
        ("SR[0]", "SR", "1 number in each row, but needs 3"),
        ("SR[0]", "SR[1]", "Two columns"),
        ("SR[0]", "SR_0", "'SR_0' in .* is not a channel, but is like 'SR'"),
        ("m2", "cr", "is like 'CR'"),
        ("SR[2]_err", "SR[2]_eror", "is like 'SR'"),
        ("SR[2]_err", "CR_err", "uncertainties but no yields for 'CR'"),
        ("SR[2]_err", "sys_theory", "'sys_theory' is 2 in line 2 .* a fraction below 1"),
        ("9,2", "9,-2", "negative in line 2"),
        ("6.25", "6,25", "Line 3 .* has 7 cells"),
        ("6.25", '"6,25"', "'6,25' in line 3"),
        ("50.5", '"50,5"', "'50,5' in line 3"),
        ("400", "#REF!", "'m1' is '#REF!' in line 3"),
        ("50.5", "n/a", "'m2' is 'n/a' in line 3"),
        ("6.25", "", "is '' in line 3"),
        ("6.25", "1e999", "is inf in line 3"),
        ("m2", "", "Column 2 .* has no heading"),
        (TEXT, "m1,m2\n1,2\n", "No column .* is headed by a channel"),
        (TEXT, "CR\n", "no rows"),
        (TEXT, "name,CR\na,1\na,2\n", "The name in line 3 .* is 'a'"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(old, new, message, tmp_path):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.load_release(BACKGROUND, written(tmp_path, TEXT.replace(old, new)))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ((ARRAYS,), "one background-only workspace"),
        ((BACKGROUND, ARRAYS | {"m1": [1]}), "'m1' has 1 row"),
        ((BACKGROUND, {"CR": 3}), "one entry for each point"),
        ((BACKGROUND, {"CR": [1, None]}), "'None' in row 1"),
        ((BACKGROUND, np.ones((2, 3))), "no named columns"),
    ],
)
def test_bad_arrays_are_refused(sources, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.grid(*sources)


def test_a_resume_file_belongs_to_the_numbers_of_its_table(tmp_path):
    resume = tmp_path / "progress.jsonl"
    first = hl.grid(BACKGROUND, ARRAYS, resume=resume)
    assert hl.grid(BACKGROUND, written(tmp_path, TEXT), resume=resume).to_json() == first.to_json()
    with pytest.raises(hl.HistlikeError, match="other inputs"):
        hl.grid(BACKGROUND, ARRAYS | {"SR_err": np.ones((2, 3))}, resume=resume)


def test_the_command_reads_a_table_and_never_overwrites_it(histlike, tmp_path):
    table = written(tmp_path, TEXT)
    assert histlike("grid", BACKGROUND, table).json == hl.grid(BACKGROUND, ARRAYS).to_json()
    assert histlike("grid", BACKGROUND, table, "--table", "csv", "-o", table).status == 1
    assert table.read_text() == TEXT


@pytest.mark.parametrize(
    "text",
    [
        "name,SR[0],SR[1]\na,1,4\nb,2,0\nTotal,3,4\n",
        "m1,m2,SR[0],SR[1]\n300,0,1,4\n400,0,2,0\nTOTAL:,,3,4\nAverage,,1.5,2\n",
        ",SR[0],SR[1]\n0,1,4\nSubtotal,1,4\n1,2,0\nGrand Total,3,4\n",
        "m1,SR[0],SR[1],Sum\n300,1,4,5\n400,2,0,2\n",
    ],
)
def test_totals_are_neither_points_nor_labels(text, tmp_path):
    release = hl.load_release(BACKGROUND, written(tmp_path, text))
    yields = [point.patches["main"].yields["SR"].tolist() for point in release]
    assert yields == [[1, 4, 0], [2, 0, 0]]
    assert set(release.labels) <= {"m1", "m2"}
    assert "Totals are left out" in hl.grid(release, workers=1).warnings[0]


def test_the_total_of_a_data_frame_is_no_point():
    frame = pytest.importorskip("pandas").DataFrame({"m1": [300, 400], "SR[0]": [1.0, 2.0]})
    frame.loc["Total"] = frame.sum()
    assert [point.values for point in hl.load_release(BACKGROUND, frame)] == [(300,), (400,)]
