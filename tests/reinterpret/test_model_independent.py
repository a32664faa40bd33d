"""The model-independent table, against closed forms, pyhf and a paper."""

import math

import helpers as h
import pyhf
import pytest
from scipy import optimize, stats

import histlike as hl


def search(first=19, second=4, *signal):
    top = h.normfactor("k")
    return h.workspace(
        h.channel(
            "SRA", [first, 3], h.sample("top", [10, 5], top, h.normsys("a", 1.2, 0.8)), *signal
        ),
        h.channel("SRB", [second], h.sample("top", [6], top, h.lumi())),
        h.channel("CR", [110], h.sample("top", [100], top)),
        parameters=[h.lumi_settings()],
    )


def test_a_row_is_what_pyhf_finds_for_that_bin_alone():
    row = hl.model_independent(hl.load(search()), "SR*", luminosity=140)["SRA[0]"]
    top = h.normfactor("k")
    samples = (
        h.sample("top", [10], top, h.normsys("a", 1.2, 0.8)),
        h.sample("s", [1], h.normfactor()),
    )
    workspace = pyhf.Workspace(
        h.workspace(
            h.channel("SR", [19], *samples),
            h.channel("CR", [110], h.sample("top", [100], top)),
            parameters=[{"name": "mu", "bounds": [[0, 100]]}],
        )
    )
    pdf = workspace.model()

    def test(mu, **options):
        return pyhf.infer.hypotest(mu, workspace.data(pdf), pdf, **options)

    cls, (_, clb) = test(row.s95_obs, return_tail_probs=True)
    assert (cls, clb) == pytest.approx((0.05, row.clb), rel=2e-3)
    assert test(row.s95_exp[2], return_expected=True)[1] == pytest.approx(0.05, rel=2e-3)
    assert row.p0 == pytest.approx(test(0, test_stat="q0"), rel=2e-3)
    assert row.visible_cross_section_obs == row.s95_obs / 140
    assert (row.observed, row.control_regions) == (19, ("CR",))
    assert row.background == pytest.approx(11)
    slope = 0.2  # of the normsys at 0, to the precision asked for below
    assert row.background_uncertainty == pytest.approx(11 * math.hypot(110**-0.5, slope), rel=0.01)


def test_toys_give_the_poisson_limit_of_a_known_background():
    model = hl.load(h.workspace(h.channel("SR", [5], h.sample("b", [2.0]))))
    row = hl.model_independent(model, "SR", toys=4000, seed=1, workers=1)["SR"]
    clb, errors = stats.poisson.cdf(5, 2), row.toy_uncertainties
    exact = optimize.brentq(lambda s: stats.poisson.cdf(5, 2 + s) / clb - 0.05, 1, 30)
    assert row.s95_obs == pytest.approx(exact, abs=4 * errors["s95_obs"])
    assert row.clb == pytest.approx(clb, abs=4 * errors["clb"])
    assert row.p0 == pytest.approx(stats.poisson.sf(4, 2), abs=4 * errors["p0"])
    assert errors["s95_obs"] < 0.2
    assert (row.background, row.background_uncertainty) == (2, 0)


def test_a_region_depends_on_no_other_and_on_no_signal_of_the_workspace():
    plain = hl.model_independent(hl.load(search()), "SR*")
    other = hl.load(search(19, 40, h.sample("s", [3, 4], h.normfactor())))
    found = hl.model_independent(other, ["SRA[0]"], channels="CR")
    assert list(plain) == ["SRA[0]", "SRA[1]", "SRB"]
    for key in "s95_obs", "s95_exp", "clb", "p0", "background", "background_uncertainty":
        assert getattr(found["SRA[0]"], key) == pytest.approx(
            getattr(plain["SRA[0]"], key), rel=1e-5
        )
    assert (plain["SRB"].p0, plain["SRB"].z) == (0.5, 0)
    assert not any("POI" in warning for warning in plain.warnings)


@pytest.mark.parametrize("options", [{}, {"fit_regions": True}, {"toys": 200, "seed": 1}])
def test_a_blinded_region_has_only_expected_values(options):
    one, other = (
        hl.model_independent(
            hl.load(search(n)).blind("SRA", bins=[0]), "SRA", channels="CR", **options
        )
        for n in (19, 77)
    )
    assert one.to_json() == other.to_json()
    hidden = one["SRA[0]"]
    assert [hidden.observed, hidden.s95_obs, hidden.clb, hidden.p0, hidden.z] == [None] * 5
    assert hidden.s95_exp[2] > 0
    assert one["SRA[1]"].s95_obs > 0


def test_asimov_data_are_not_shown_as_observed():
    result = hl.model_independent(hl.load(search()), "SR*", asimov=True, luminosity=100)
    assert all(row.observed is None and row.s95_obs is None for row in result.regions)
    assert "obs" not in hl.table(result)


def test_pseudo_data_hold_the_injected_signal_and_are_not_called_observed():
    workspace = hl.load(search(19, 4, h.sample("s", [3, 4], h.normfactor())))
    result = hl.model_independent(workspace, "SRA", channels="CR", asimov_in="SRA", inject=2)
    assert [row.observed for row in result.regions] == pytest.approx([11 + 6, 5.5 + 8], rel=1e-4)
    assert "obs" not in hl.table(result)


def test_no_pattern_of_fixed_parameters_brings_the_signal_back():
    workspace = hl.load(search(19, 4, h.sample("s", [3, 4], h.normfactor())))
    result = hl.model_independent(workspace, ["SR*", "!SRA[1]"], channels="CR", fixed=["mu", "m*"])
    assert [row.background for row in result.regions] == pytest.approx([11, 6.6], rel=1e-4)


def test_roles_name_the_regions_and_keep_them_out_of_the_controls():
    side = {"channels": {name: {"role": "signal"} for name in ("SRA", "SRB")}}
    workspace = hl.load(search(), side_file=side)
    assert list(hl.model_independent(workspace)) == ["SRA[0]", "SRA[1]", "SRB"]
    assert hl.model_independent(workspace, "SRB")["SRB"].control_regions == ("CR",)


def test_the_command_takes_several_workspaces(histlike, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in ("a.json", 4), ("b.json", 9):
        hl.load(search(19, count)).save(name)
    arguments = "model-independent", "a.json", "b.json", "--region", "SRB", "--channel", "CR"
    rows = histlike(*arguments).json["regions"]
    assert [(r["name"], r["observed"]) for r in rows] == [("a.json: SRB", 4), ("b.json: SRB", 9)]
    assert r"$\sigma$vis obs" in histlike(*arguments, "--lumi", 139, "--table", "latex").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name them with --region"),
        ({"regions": ["SRB", "SRAA"]}, "Did you mean 'SRA'"),
        ({"regions": "SRA[2]"}, "from 0 to 1"),
        ({"regions": "SRB", "luminosity": 0}, "a positive number"),
        ({"regions": "SRB", "seed": 1}, "Only toys use 'seed'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.model_independent(hl.load(search()), **options)


# arXiv:2204.13072: the events, the background and its uncertainty, and S95 observed and expected.
@pytest.mark.parametrize(
    ("name", "paper"),
    [("str_src_12_31", (2, 2.6, 1.3, 4.7, 5.7)), ("str_srzmed", (15, 15.2, 2.4, 10.7, 10.3))],
)
def test_the_table_of_a_paper(name, paper):
    workspace = hl.load(h.published(f"2L2J/{name}.json.gz"))
    (row,) = hl.model_independent(workspace, fit_regions=True, toys=1500, seed=1).regions
    found = row.observed, row.background, row.background_uncertainty, row.s95_obs, row.s95_exp[2]
    assert found == pytest.approx(paper, rel=0.1)
