"""Several cards at once, signal maps, and cards by mass."""

import shutil
from pathlib import Path

import helpers as h
import pytest
import random_cards

import histlike as hl

EXAMPLES = h.EXAMPLES / "cards"
ONE = "bin c\nobservation {}\nbin c c\nprocess sig bkg\nprocess 0 1\nrate {} 10\n"


def rates(workspace, **values):
    model = workspace.model()
    expected = model.asimov(values)
    return {name: float(expected[bins].sum()) for name, bins in model.bins.items()}


@pytest.mark.parametrize(
    "folder", ["tutorial-rateparams", "tutorial-longexercise", "htt-8tev-em-mt"]
)
def test_joining_gives_what_combine_cards_wrote(folder, monkeypatch):
    monkeypatch.chdir(h.shared(f"combine/{folder}"))
    parts = Path("combined.txt").read_text().partition("\n")[0].split()[2:]
    mass = 200 if "exercise" in folder else 125
    ours, theirs = (hl.load(source, mass=mass).model() for source in (parts, "combined.txt"))
    assert (ours.bins, set(ours.labels)) == (theirs.bins, set(theirs.labels))
    for point in random_cards.points(ours, 0):
        assert ours.twice_nll(point) == pytest.approx(theirs.twice_nll(point), abs=1e-6)


def test_the_names_of_joined_channels(card):
    two, one = card(), card("", ONE.format(9, 2), "one.txt")
    for sources, names in (
        ([two, one], {"ch1_a", "ch1_b", "ch2"}),
        ([f"x={two}", f"y={one}"], {"x_a", "x_b", "y"}),
        ([f".={two}", f".={one}"], {"a", "b", "c"}),
        (f"x={one}", {"x"}),
    ):
        assert set(rates(hl.load(sources))) == names


def test_names_are_shared_and_patterns_keep_to_their_card(card):
    first = card("x lnN - 1.1 - -\nk rateParam * bkg 2\nnuisance edit rename x y\ng group = y")
    second = card("x lnN - 1.2\nz lnN 1.3 -\ng group = z", ONE.format(9, 2), "one.txt")
    joined = hl.load([first, second])
    assert rates(joined, r=0, y=1) == pytest.approx({"ch1_a": 22, "ch1_b": 50, "ch2": 12})
    assert joined.presentation.groups == {"g": ("y", "z")}


def test_an_lnn_that_meets_a_shape_widens_its_range(card):
    counting = card("tau_scale lnN - 1.1", ONE.format(9, 2).replace("sig bkg", "ggH top"))
    joined = hl.load([EXAMPLES / "control.txt", counting])
    p = joined.measurement().parameters
    assert p.upper[p.index("tau_scale")] == 7
    assert rates(joined, r=0, tau_scale=1)["ch2"] == pytest.approx(11)


def test_clashes_between_cards_are_faults_of_both_files(card, faults):
    first = card("x lnN - 1.1 - -\ng gmN 10 - 1 - -\np param 1 0.1")
    header = ONE.format(9, 2).replace("0 1", "1 0").replace(" c", " a")
    second = card("x lnU - 1.2\ng gmN 5 0.4 -\np param 1 0.2", header, "one.txt")
    found = "\n".join(faults([first, second]))
    for words in ("is a lnU here", "'gmN 5' here", "another mean or width", "signal in one card"):
        assert words in found
    assert "the channel 'a' is also in card.txt" in "".join(faults([f".={first}", f".={second}"]))


def test_joining_never_loses_the_blinding_of_a_side_file(card, faults):
    Path("card.txt.meta.json").write_text('{"channels": {"a": {"blind": true}}}')
    assert "blinds channels" in faults([card(), card(name="other.txt")])[0]


@pytest.mark.parametrize(
    ("maps", "values", "pois", "expected"),
    [
        (["a/sig:x[1,0,5]", "b/sig:y[2,0,5]"], {"x": 3}, ("x", "y"), (19, 27)),
        (["map=.*/sig:x[1,0,5]", "b/:0", "b/bkg:1"], {"x": 3}, ("x",), (19, 25)),
        (["a/bkg,(?:b)/bkg:x[0,4]"], {}, ("x",), (23, 51)),
        (["r[1,-5,20]"], {"r": -2}, ("r",), (4, 23)),
        (["a/s:x[1,0,5]", "b/s:x"], {"x": 2}, ("x",), (16, 27)),
        (["none:k[1,-3,3]", '.*/sig:f=expr::f("@0*@0*@1",k,c[2])'], {"k": -2}, ("k",), (34, 33)),
        (["a/sig:x[1,0,5]", "b/sig:p=prod;;p(x,x,3)"], {"x": 2}, ("x",), (16, 37)),
    ],
)
def test_signal_maps(card, maps, values, pois, expected):
    workspace = hl.load(card(), signal_maps=maps)
    assert workspace.measurement().pois == pois
    assert tuple(rates(workspace, **values).values()) == pytest.approx(expected)


def test_faulty_maps_and_python_models_are_refused(card, faults, histlike):
    found = faults(card(), signal_maps=["a/sig", "a/sig:y", "a/sig:f=Gaussian::f(x)", "(:1"])
    assert len(found) == 4
    run = histlike("fit", "card.txt", "-P", "HiggsAnalysis.CombinedLimit.HiggsCouplings:cVcF")
    assert run.status == 1
    assert all(words in run.stderr for words in ("cVcF", "Python", "HS3"))


def test_only_cards_take_the_options_of_cards(histlike):
    run = histlike("fit", h.EXAMPLES / "counting.json", "--mass", 125)
    assert (run.status, "is no datacard" in run.stderr) == (1, True)


@pytest.mark.parametrize(
    "pattern", ["{}/card.txt", "card_13TeV_m{}.txt", "2018/M{}/card.txt", "run2_{}.dc"]
)
def test_a_folder_of_cards_is_a_grid(card, pattern):
    names = {
        m: card("", ONE.format(9, 900 / m), f"in/{pattern.format(m)}") for m in (300, 90, 112.5)
    }
    Path("in/README.txt").write_text("rate limits apply\n")
    grid = hl.grid("in", limits=True, workers=1)
    assert (grid.labels, [point.values for point in grid]) == (("mass",), [(90,), (112.5,), (300,)])
    for mass, name in names.items():
        assert grid[mass,].limit.observed == pytest.approx(hl.limit(hl.load(name).model()).observed)


def test_the_cards_of_a_mass_are_joined_unless_their_combination_is_there(card):
    for name in ("1/a.txt", "1/b.txt", "2/a.txt", "2/b.txt"):
        card("", ONE.format(9, 2), f"in/{name}")
    card("", f"Combination of a.txt b.txt\n{ONE.format(9, 2)}", "in/2/combined.txt.cmb")
    card("x lnN 1.1", ONE.format(9, 2), "in/3/a.txt")
    card("", ONE.format(9, 2), "in/template.txt")
    release = hl.load_release("in")
    assert "'in/template.txt' tell no mass" in "".join(release.warnings)
    assert [len(release.workspace((mass,)).channels) for mass in (1, 2)] == [2, 1]
    grid = hl.grid(release, workers=1)
    assert grid.failed == ("m3",)
    assert "a.txt, line 7" in grid["m3"].error


def test_one_set_of_cards_at_several_masses(tmp_path, histlike):
    folder = shutil.copytree(EXAMPLES, tmp_path / "cards")
    cards = [folder / "signal.txt", folder / "control.txt"]
    plot = tmp_path / "limits.svg"
    found = histlike("grid", *cards, "--masses", "300,500:700:200", "--plot", plot, "--workers", 1)
    assert [point["values"] for point in found.json["points"]] == [[300], [500], [700]]
    alone = histlike("limit", *cards, "-m", 500).json
    assert found.json["points"][1]["limit_obs"] == pytest.approx(alone["limit_obs"])
    assert plot.exists()
    assert "do not tell their masses" in histlike("grid", *cards).stderr


@pytest.mark.parametrize("options", [[], ["--map", ".*/sig:k[1,0,30]"]])
def test_a_folder_of_cards_is_published_by_mass(card, histlike, options):
    for mass, signal in (125, 2), (152.5, 4):
        for channel in "ee", "mm":
            card("x lnN - 1.1", ONE.format(9, signal), f"in/{mass}/{channel}.txt")
    found = histlike("publish", "in", "-o", "out", "--workers", 1, *options).json
    assert (found["labels"], found["points"]) == (["mass"], {"m125": [125], "m152p5": [152.5]})
    published = hl.load_release("out").workspace((152.5,))
    assert published.measurement().pois == (("k",) if options else ("r",))
    wanted = hl.limit(hl.load(["in/152.5/ee.txt", "in/152.5/mm.txt"])).observed
    assert hl.limit(published).observed == pytest.approx(wanted, rel=1e-4)
    assert not hl.verify("out", workers=1).problems


def test_cards_are_published_from_files_with_options_and_from_a_folder_of_one(card, histlike):
    files = [card("", ONE.format(9, n), f"in{n}/stop_{n}00.txt") for n in (2, 4)]
    found = histlike("publish", *files, "--mass", 1, "-o", "a", "--workers", 1).json
    assert found["points"] == {"stop_200": [200], "stop_400": [400]}
    assert list(hl.publish("in2", "b", workers=1).points) == ["stop_200"]
