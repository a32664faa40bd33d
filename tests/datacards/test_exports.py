"""From cards to JSON and to pyhf, and from workspaces to cards."""

from pathlib import Path

import helpers as h
import numpy as np
import pyhf
import pytest
import random_cards

import histlike as hl

CARDS = [f"{name}={h.EXAMPLES / 'cards' / name}.txt" for name in ("signal", "control")]


def rises(model, points):
    values = np.array([model.twice_nll(point) for point in points])
    return values - values[0]


def test_json_holds_the_whole_likelihood(tmp_path, histlike):
    assert histlike("convert", *CARDS, tmp_path / "w.json", "--mass", 400).json["changes"] == []
    stored, read = hl.load(tmp_path / "w.json"), hl.load(CARDS, mass=400)
    assert (stored.to_json(), stored.presentation) == (read.to_json(), read.presentation)


@pytest.mark.parametrize("seed", range(12))
def test_a_card_that_is_written_again_has_the_same_likelihood(seed, tmp_path):
    card = random_cards.random_card(seed)
    first = hl.load(random_cards.write(card, tmp_path))
    hl.convert_file(first, tmp_path / "again.txt")
    second = hl.load(tmp_path / "again.txt").model()
    points = random_cards.points(first.model(), seed)
    # The histograms pass through single precision once more.
    assert rises(second, points) == pytest.approx(rises(first.model(), points), rel=1e-4, abs=1e-3)


def test_all_of_histfactory_but_normsys_is_written_exactly(tmp_path):
    signal = h.sample("my signal", [3, 1], h.normfactor(), h.lumi())
    shifted = h.sample(
        "top", [20, 9], h.histosys("2 jets", [23, 9], [18, 8]), h.shapesys("mc", [2, 0])
    )
    free = h.sample("fakes", [5, 5], h.shapefactor("f"), h.normsys("n", 1.2, 1 / 1.2))
    negative = h.sample(
        "interference", [-1, 0.5], h.normfactor("k"), h.histosys("i", [-2, 1], [-0.5, 0.2])
    )
    whole = h.sample(
        "top", [50, 30, 10], h.histosys("2 jets", [55, 30, 9], [48, 31, 12]), h.normfactor("k")
    )
    document = h.workspace(
        h.channel("SR 1", [28, 17], signal, shifted, free, negative),
        h.channel("CR", [52, 28, 11], whole),
        h.channel("1", [6, 4], free),
        parameters=[h.lumi_settings()],
    )
    document["measurements"][0]["config"]["interpolation"] = {"normsys": "code1"}
    before = hl.load(document | {"version": "histlike-1"})
    result = hl.convert_file(before, tmp_path / "card.txt")
    after = hl.load(tmp_path / "card.txt").model()
    names = {"mu": "r", "2 jets": "theta2_jets", "mc[0]": "mc_0", "f[0]": "f_0", "f[1]": "f_1"}
    points = random_cards.points(before.model(), 0)
    renamed = [{names.get(name, name): value for name, value in p.items()} for p in points]
    assert rises(after, renamed) == pytest.approx(rises(before.model(), points), abs=1e-4)
    assert result.effect.limits[1].observed == pytest.approx(hl.limit(after).observed, rel=1e-5)


@pytest.mark.parametrize("constraint", ["gaussian", "poisson"])
def test_a_staterror_does_not_grow_with_the_signal_in_a_card(constraint, tmp_path):
    signal = h.sample("signal", [1, 0.2], h.normfactor(), h.staterror("stat", [0.5, 0.2]))
    background = h.sample("top", [20, 9], h.staterror("stat", [1.5, 1]))
    settings = [{"name": "stat", "constraint": constraint}]
    document = h.workspace(h.channel("SR", [22, 8], signal, background), parameters=settings)
    before = hl.load(document | {"version": "histlike-1"})
    hl.convert_file(before, tmp_path / "card.txt")
    limits = [hl.limit(each.model()) for each in (before, hl.load(tmp_path / "card.txt"))]
    assert limits[1].observed == pytest.approx(limits[0].observed, rel=1e-5)
    assert limits[1].expected == pytest.approx(limits[0].expected, rel=1e-5)


def test_a_card_keeps_the_range_of_a_systematic(tmp_path):
    """Without signal the fit wants +17σ, and an lnN alone would stop at 7 where this stops at 5."""
    background = h.sample("top", [1000], h.normsys("xsec", 1.02, 1 / 1.02))
    channel = h.channel("SR", [1400], h.sample("signal", [400], h.normfactor()), background)
    hl.convert_file(before := hl.load(h.workspace(channel)), tmp_path / "card.txt")
    text, after = (tmp_path / "card.txt").read_text(), hl.load(tmp_path / "card.txt")
    assert text.index("xsec param 0 1 [-5,5]") < text.index("lnN")
    assert hl.limit(after).expected == pytest.approx(hl.limit(before).expected, rel=1e-4)
    hl.convert_file(hl.load(h.EXAMPLES / "cards" / "signal.txt", mass=400), tmp_path / "again.txt")
    assert "param 0 1" not in (tmp_path / "again.txt").read_text()


def test_a_poor_fit_without_signal_keeps_its_expected_limit_in_a_card(tmp_path):
    """Five systematics end on their bounds there. As lnN they would change it by 0.6%."""
    document = h.read(h.published("agc/one_channel.json.gz")) | {"version": "histlike-1"}
    for sample in document["channels"][0]["samples"]:
        for modifier in (each for each in sample["modifiers"] if each["type"] == "normsys"):
            modifier["data"]["log_smooth_within"] = 0.5
    hl.convert_file(before := hl.load(document), tmp_path / "card.txt")
    after = hl.load(tmp_path / "card.txt")
    assert hl.limit(after).expected[2] == pytest.approx(hl.limit(before).expected[2], rel=2e-3)


def test_the_effect_of_writing_a_card_is_that_of_the_file(tmp_path, histlike):
    found = histlike("convert", h.EXAMPLES / "shape_analysis.json", tmp_path / "card.txt").json
    before, after = (found["effect"][side]["limit_obs"] for side in ("before", "after"))
    assert before == pytest.approx(
        histlike("limit", h.EXAMPLES / "shape_analysis.json").json["limit_obs"]
    )
    assert after == pytest.approx(
        histlike("limit", tmp_path / "card.txt").json["limit_obs"], rel=1e-5
    )
    assert 0 < abs(after / before - 1) < 0.01
    assert f"({after / before - 1:+.2%})" in found["warnings"][-1]


def test_formulas_are_written_out(tmp_path):
    before = hl.load(h.EXAMPLES / "couplings.json")
    hl.convert_file(before, tmp_path / "card.txt")
    points = random_cards.points(before.model(), 0)
    renamed = [{"r" if name == "kF" else name: value for name, value in p.items()} for p in points]
    after = hl.load(tmp_path / "card.txt").model()
    assert rises(after, renamed) == pytest.approx(rises(before.model(), points), rel=0.02, abs=0.02)


def test_what_a_card_cannot_hold_is_refused(tmp_path):
    with pytest.raises(hl.HistlikeError, match="cannot hold Gaussian channels"):
        hl.convert_file(h.EXAMPLES / "spectrum.json", tmp_path / "card.txt")
    with pytest.raises(hl.HistlikeError, match="Combine would show and fit"):
        hl.convert_file(hl.load(CARDS, mass=400).blind(["signal"]), tmp_path / "card.txt")
    assert not list(tmp_path.iterdir())


def test_a_gmn_and_products_go_to_pyhf_exactly(card):
    name = card(
        "g gmN 5 - 2 - 5\nk extArg 2 [0,9]\nj extArg 1 [0,9]\nf rateParam b sig 3*@0*@1 k,j"
    )
    hl.convert_file(name, "plain.json", to="pyhf")
    workspace = pyhf.Workspace(h.read(Path("plain.json")))
    theirs, ours = workspace.model(), hl.load(name).model()
    points = random_cards.points(ours, 0)
    vectors = [[point[name] for name in theirs.config.par_order] for point in points]
    values = -2 * np.ravel([theirs.logpdf(vector, workspace.data(theirs)) for vector in vectors])
    assert values - values[0] == pytest.approx(rises(ours, points))


@pytest.mark.parametrize("seed", range(6))
def test_pyhf_reads_the_export_and_has_the_cards_yields_at_one_sigma(seed, tmp_path):
    source = hl.load(random_cards.write(random_cards.random_card(seed), tmp_path))
    result = hl.convert_file(source, tmp_path / "plain.json", to="pyhf")
    assert result.effect.limits[0].observed == pytest.approx(hl.limit(source.model()).observed)
    theirs, ours = pyhf.Workspace(h.read(tmp_path / "plain.json")).model(), source.model()
    start = random_cards.points(ours, 0)[0]
    size = sum(channel.n_bins for channel in source.channels)
    for name in {"s1", "s2", "s3", "l1", "n1", "lin"}.intersection(ours.labels):
        for side in (+1, -1):
            vector = np.array(theirs.config.suggested_init(), dtype=float)
            vector[theirs.config.par_slice(name)] = side
            found = theirs.expected_actualdata(vector)[:size]
            assert found == pytest.approx(ours.asimov(start | {name: side})[:size], abs=1e-6)


def test_a_formula_that_pyhf_cannot_follow_needs_force(card):
    name = card("k extArg 2 [1,9]\nf rateParam a bkg 2./@0 k\nk rateParam b bkg 2")
    with pytest.raises(hl.HistlikeError, match=r"(?s)no formulas.*--force"):
        hl.convert_file(name, "plain.json", to="pyhf")
    assert hl.convert_file(name, "plain.json", to="pyhf", force=True).effect
