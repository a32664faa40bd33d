import helpers as h
import numpy as np
import oracles
import pytest
import review_models as r
import shape_models as s
from scipy import stats
from scipy.special import xlogy

import histlike as hl

WORKSPACE = r.search()
MODEL = WORKSPACE.model()


def measurements(estimates, sigmas, **config):
    """Return Gaussian channels that each measure μ, or the formula `f` of the config."""
    factor = h.normfactor("f" if config else "mu")
    channels = (
        h.channel(f"c{i}", [x], h.sample("s", [1], factor)) for i, x in enumerate(estimates)
    )
    document = h.workspace(*channels) | {"version": "histlike-1"}
    document["measurements"][0]["config"] |= config
    for observation, sigma in zip(document["observations"], sigmas, strict=True):
        observation["sigmas"] = [sigma]
    return hl.load(document)


X, SIGMAS = np.array([1.4, -0.6, 2.5]), np.array([0.5, 0.4, 1.0])


def mean(chosen):
    weights = SIGMAS[chosen] ** -2
    return weights @ X[chosen] / weights.sum(), weights.sum() ** -0.5


def test_leaving_out_a_measurement_gives_the_mean_of_the_others():
    found, whole = hl.leave_one_out(measurements(X, SIGMAS)), mean([0, 1, 2])
    for i, row in enumerate(found.regions):
        value, sigma = mean(np.arange(3) != i)
        assert (row.value, row.uncertainty) == pytest.approx((value, sigma), abs=1e-5)
        assert row.shift == pytest.approx(value - whole[0], abs=1e-5)
        assert row.expected_shift == pytest.approx(np.sqrt(sigma**2 - whole[1] ** 2), rel=1e-5)
        assert row.limit_exp == pytest.approx(1.96 * sigma, rel=1e-3)
    assert [w.names for w in found.warnings if w.code == "large-shift"] == [("c0", "c1", "c2")]


def test_each_row_is_the_fit_of_a_workspace_without_that_part():
    found = hl.leave_one_out(MODEL)
    assert list(found) == ["CR", "SRa", "SRb", "Jets", "Theory", "MC statistics"]
    for name, fit in {
        "SRa": r.PyhfFit(r.document(["CR", "SRb"])),
        "Jets": r.PyhfFit(r.document(), {"JES_norm": 0, "JES_shape": 0}),
    }.items():
        assert (found[name].value, found[name].uncertainty) == pytest.approx(
            fit.estimate("mu"), abs=2e-3
        )
    pruned = hl.load(r.document()).prune(modifiers=["diboson_xsec"])
    assert found["Theory"].limit_obs == pytest.approx(hl.limit(pruned).observed, rel=1e-3)
    assert found["Theory"].z == pytest.approx(hl.significance(pruned).observed, rel=1e-3)


def test_mixed_data_stay_the_same_while_regions_are_left_out():
    counts = {n: hl.yields(MODEL, asimov_in="signal")[n].observed for n in ("SRa", "SRb")}
    found = hl.leave_one_out(MODEL, asimov_in="signal", regions={"low": ["CR[0]", "SRa[0]"]})
    wanted = hl.fit(MODEL, data=counts, channels=["!CR[0]", "!SRa[0]"])
    assert found["low"].value == pytest.approx(wanted["mu"], abs=1e-4)


def test_a_parameter_on_its_bound_stays_there_for_the_expected_shift():
    document = measurements([2, 1], [1, 1]).to_json()
    document["channels"][1]["samples"].append(h.sample("rare", [1], h.normfactor("k")))
    found = hl.leave_one_out(hl.load(document))["c1"]
    assert (found.shift, found.expected_shift) == pytest.approx((0.5, np.sqrt(0.5)), rel=1e-4)


def test_a_fit_that_measures_nothing_has_a_note():
    found = hl.leave_one_out(oracles.example("control_region"))
    assert (found["SR"].value, found["SR"].note) == (None, "the POI is not measured")
    assert (
        hl.leave_one_out(oracles.example("counting"), regions="SR")["SR"].note == "no data are left"
    )
    hl.plot(found)
    saturated = hl.gof_by_channel(
        hl.load(h.workspace(h.channel("SR", [90], h.sample("s", [80], h.normfactor()))))
    )
    assert saturated["SR"].p_value is None
    assert "not testable" in hl.table(saturated)
    assert not hl.plot(saturated).axes[0].lines[-1].get_xdata().size


def test_the_poi_by_channel_is_each_measurement_and_their_chi2():
    found, whole = hl.poi_by_channel(measurements(X, SIGMAS)), mean([0, 1, 2])
    assert [each.value for each in found.channels] == pytest.approx(X, abs=1e-4)
    assert [each.total.down for each in found.channels] == pytest.approx(SIGMAS, rel=1e-3)
    assert (found.combined.value, found.combined.total.up) == pytest.approx(whole, rel=1e-3)
    chi2 = np.sum(((X - whole[0]) / SIGMAS) ** 2)
    assert (found.compatibility.statistic, found.compatibility.ndof) == pytest.approx((chi2, 2))
    assert found.to_json()["p_value"] == pytest.approx(stats.chi2.sf(chi2, 2), rel=1e-4)
    paired = hl.poi_by_channel(measurements(X, SIGMAS), regions={"a b": "c[01]", "c": "c2"})
    assert paired["a b"].value == pytest.approx(mean([0, 1])[0], abs=1e-4)


def test_a_channel_that_says_next_to_nothing_gets_a_poi_only_on_request():
    workspace = measurements([1, 2, 50], [1, 1, 100])
    found = hl.poi_by_channel(workspace)
    assert (list(found), found.warnings[0].names) == (["c0", "c1"], ("c2",))
    assert hl.poi_by_channel(workspace, regions=["c0", "c2"])["c2"].value == pytest.approx(50, 1e-3)


def test_formulas_follow_the_poi_of_their_channel():
    workspace = measurements(
        [7, 13],
        [1, 1],
        expressions={"g": "3*mu", "f": "g + 1"},
        parameters=[{"name": "mu", "inits": [1]}],
    )
    found = hl.poi_by_channel(workspace)
    assert [each.value for each in found.channels] == pytest.approx([2, 4], abs=1e-4)
    assert found.compatibility.statistic == pytest.approx(18, rel=1e-5)


def test_the_poi_by_channel_is_that_of_a_workspace_written_out_by_hand():
    found, common = hl.poi_by_channel(WORKSPACE), r.PyhfFit(r.document())
    names = {"CR": "mu", "SRa": "a", "SRb": "b"}
    split = h.workspace(*(r.channel(name, r.COUNTS[name], mu) for name, mu in names.items()))
    wanted = r.PyhfFit(split, {"mu": common.estimate("mu")[0]})
    assert list(found) == ["SRa", "SRb"]
    for name, estimate in zip("ab", found.channels, strict=True):
        errors = wanted.minuit.minos(name).merrors[name]
        assert (estimate.value, estimate.total.up, estimate.total.down) == pytest.approx(
            (wanted.estimate(name)[0], errors.upper, -errors.lower), abs=3e-3
        )
    assert found.correlation[0, 1] == pytest.approx(
        wanted.minuit.covariance.correlation()["a", "b"], abs=3e-3
    )
    assert found.compatibility.statistic == pytest.approx(common.minimum - wanted.minimum, abs=1e-3)


def two_spectra():
    halves = (s.peak(s.peak_events(120, 600, seed, mean)) for seed, mean in ((1, 124), (2, 126)))
    first, second = (each.to_json() for each in halves)
    for key in "channels", "observations":
        first[key].append(second[key][0] | {"name": "other"})
    return hl.load(first)


def test_a_peak_has_a_position_in_each_unbinned_channel():
    found = hl.poi_by_channel(two_spectra(), poi="mean")
    assert [each.value for each in found.channels] == pytest.approx([124, 126], abs=0.8)
    assert found.compatibility.z > 3
    tested = hl.gof_by_channel(two_spectra(), calctype="asymptotics")
    assert tested.total.statistic == pytest.approx(hl.gof(two_spectra()).statistic, rel=1e-4)
    assert sum(each.n_bins for each in tested.channels) == tested.total.n_bins


def test_the_test_of_a_measurement_is_its_distance_from_the_mean_of_the_others():
    found = hl.gof_by_channel(measurements(X + 3, SIGMAS))
    for i, row in enumerate(found.channels):
        value, sigma = mean(np.arange(3) != i)
        chi2 = (X[i] - value) ** 2 / (sigma**2 + SIGMAS[i] ** 2)
        assert (row.statistic, row.ndof) == pytest.approx((chi2, 1), rel=1e-5)
        assert row.p_value == pytest.approx(stats.chi2.sf(chi2, 1), rel=1e-4)
        assert row.deviance == pytest.approx(((X[i] - mean([0, 1, 2])[0]) / SIGMAS[i]) ** 2, 1e-4)
    assert (found.total.ndof, found.toys) == (2, 0)
    assert [w.names for w in found.warnings if w.code == "poor-fit"] == [("c0", "c1")]


def test_the_test_of_a_channel_is_that_of_pyhf_with_a_free_factor_in_each_of_its_bins():
    saturated = r.document()
    for sample in saturated["channels"][1]["samples"]:
        sample["modifiers"].append(h.shapefactor("free"))
    wanted = r.PyhfFit(r.document()).minimum - r.PyhfFit(saturated).minimum
    found = hl.gof_by_channel(MODEL, calctype="asymptotics")["SRa"]
    assert (found.statistic, found.ndof) == pytest.approx((wanted, 3), abs=2e-3)


def test_a_channel_of_few_events_is_tested_by_toys():
    many = h.channel("CR", [100] * 20, h.sample("b", [100] * 20, h.normfactor()))
    workspace = hl.load(h.workspace(many, h.channel("SR", [3], h.sample("b", [1.1]))))
    n = np.arange(40)
    deviance = 2 * (1.1 - n + xlogy(n, n / 1.1))
    exact = stats.poisson.pmf(n, 1.1)[deviance >= deviance[3]].sum()
    found = hl.gof_by_channel(workspace, workers=1)
    assert found["SR"].p_value == pytest.approx(exact, abs=3 * np.sqrt(exact / found.toys))
    assert hl.gof_by_channel(workspace, workers=2).to_json() == found.to_json()
    by_chi2 = hl.gof_by_channel(workspace, calctype="asymptotics")
    assert "chi2-does-not-hold" in [each.code for each in by_chi2.warnings]


def test_each_side_of_a_comparison_has_its_own_options():
    own = {"channels": iter(["!SRb"]), "fixed": None}
    found = hl.compare(MODEL, after_options=own, fixed=["Jets"])
    sides = (
        r.PyhfFit(r.document(), {"JES_norm": 0, "JES_shape": 0}),
        r.PyhfFit(r.document(["CR", "SRa"])),
    )
    for fit, wanted in zip(found.fits, sides, strict=True):
        assert fit["mu"] == pytest.approx(wanted.estimate("mu")[0], abs=2e-3)
    assert found.limits[1].observed == hl.limit(MODEL, channels="!SRb").observed


def test_several_fits_share_a_table_and_a_plot():
    control = hl.pulls(MODEL, channels="CR", fixed={"mu": 0})
    found = hl.compare_fits({"all": MODEL, "CR $only": control}, inject=2)
    assert found["k_top"] == {
        "all": hl.pulls(MODEL, inject=2)["k_top"],
        "CR $only": control["k_top"],
    }
    assert list(found["mu"]) == ["all"]
    assert "all: the pre-fit Asimov data" in hl.table(found)
    figure = hl.plot(found)
    assert [t.get_text() for t in figure.legends[0].texts] == ["all (Asimov data)", r"CR \$only"]
    drawn = np.concatenate([line.get_xdata() for line in figure.axes[1].lines])
    assert control["JES_shape"].pull in drawn


@pytest.mark.parametrize(
    ("ask", "options", "message"),
    [
        (hl.leave_one_out, {"regions": ["SRbb"]}, "Did you mean 'SRb'"),
        (hl.leave_one_out, {"regions": ["VR"]}, "No bin of 'VR' is in the fit"),
        (hl.leave_one_out, {"over": "region"}, "one of 'regions'"),
        (hl.poi_by_channel, {"regions": ["SRa"]}, "two regions or more"),
        (hl.poi_by_channel, {"regions": ["SRa", "SR*"]}, "'SRa' is in two regions"),
        (hl.poi_by_channel, {"regions": ["SRa[0]", "SRb"]}, "only some bins"),
        (hl.poi_by_channel, {"regions": ["SRa", "VR"]}, "'VR' has no fitted data"),
        (hl.poi_by_channel, {"poi": "JES_norm"}, "has a constraint"),
        (hl.poi_by_channel, {"fixed": ["mu"]}, "is fixed"),
        (hl.gof_by_channel, {"toys": 10, "calctype": "asymptotics"}, "Toys need"),
        (hl.compare, {"after_options": {"chanels": "CR"}}, "Did you mean 'channels'"),
    ],
)
def test_bad_arguments_are_explained(ask, options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        ask(WORKSPACE, **options)


def test_the_commands_give_what_the_functions_do(histlike, tmp_path):
    WORKSPACE.save(file := tmp_path / "search.json")
    plot = ["--plot", tmp_path / "plot.svg"]
    blind = {"asimov_in": ["signal"], "inject": 2.0}
    for arguments, wanted in (
        (
            ["leave-one-out", "--region", "low=CR[0],SRa[0,1]"],
            {"regions": {"low": ["CR[0]", "SRa[0,1]"]}},
        ),
        (["poi-by-channel", "--asimov-in", "signal", "--inject", "2"], blind),
        (["gof-by-channel", "--toys", "150", "--seed", "3"], {"toys": 150, "seed": 3}),
        (
            ["yields", "--sum", "B=top,di*", "--show", "sources"],
            {"sums": {"B": ["top", "di*"]}, "by_source": True},
        ),
    ):
        ask = getattr(hl, arguments[0].replace("-", "_"))
        assert histlike(*arguments, file, *plot).json == ask(WORKSPACE, **wanted).to_json()
    found = histlike("compare", file, "--fix", "Jets", "--after", "--channel '!SRb'").json
    assert found == hl.compare(MODEL, after_options={"channels": "!SRb"}, fixed="Jets").to_json()
    found = histlike("compare-fits", file, "--fit", "a", "--fit", "b: --inject mu=2", *plot).json
    assert found["fits"]["b"] == hl.pulls(MODEL, inject={"mu": 2.0}).to_json()


def test_the_options_of_one_fit_are_checked(histlike, tmp_path):
    WORKSPACE.save(file := tmp_path / "a.json")
    WORKSPACE.save(other := tmp_path / "b.json")
    misspelt = histlike("compare", file, "--after", "--chanel CR")
    assert (misspelt.status, "--channel" in misspelt.stderr) == (2, True)
    assert histlike("compare-fits", file, "--fit", "--asimov").status == 2
    assert histlike("compare", file).status == 2
    assert histlike("compare-fits", file, other, "--fit", "a").status == 2
    before = other.read_bytes()
    assert histlike("compare-fits", file, "--fit", f"b: {other}", "-o", other).status == 1
    assert other.read_bytes() == before
    assert list(histlike("compare-fits", file, other).json["fits"]) == ["a", "b"]
