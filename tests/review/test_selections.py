import helpers as h
import numpy as np
import pytest
import review_models as r

import histlike as hl

MODEL = r.search().model()


def fitted(**options):
    return hl.fit(MODEL, **options)


@pytest.mark.parametrize(
    ("channels", "bins"),
    [
        (["CR", "SRa[1-2]"], [1, 2]),
        (["control", "SRa[1:]"], [1, 2]),
        (["CR", "SRa[0, 2]"], [0, 2]),
        (["!SRb", "!SRa[0]"], [1, 2]),
        (["!SRa[1]", "*", "!validation", "!SRb"], [0, 2]),
        (["CR", "SR[a][:2]"], [0, 1]),
    ],
)
def test_chosen_bins_fit_as_a_workspace_that_has_only_those(channels, bins):
    by_hand = h.workspace(
        r.channel("CR", r.COUNTS["CR"]), r.channel("SRa", r.COUNTS["SRa"], bins=bins)
    )
    wanted, found = hl.load(by_hand), fitted(channels=channels)
    assert found["mu"] == pytest.approx(hl.fit(wanted)["mu"], abs=1e-4)
    assert found.uncertainty("mu") == pytest.approx(hl.fit(wanted).uncertainty("mu"), rel=1e-3)
    assert hl.limit(MODEL, channels=channels).observed == pytest.approx(
        hl.limit(wanted).observed, rel=1e-3
    )


def test_brackets_are_bins_of_a_channel_of_that_name_and_else_a_pattern():
    def channel(name):
        return h.channel(name, [9, 9], h.sample("s", [5, 5], h.normfactor()))

    def used(names, selector):
        found = hl.yields(hl.load(h.workspace(*map(channel, names))), channels=[selector])
        return [each.name for each in found.channels if each.fitted]

    assert used(["SR", "SR1", "SR2"], "SR[1]") == ["SR"]
    assert used(["SR1", "SR2", "SR3"], "SR[12]") == ["SR1", "SR2"]
    assert used(["SR", "SR[1]", "!SR"], "SR[1]") == ["SR[1]"]
    assert used(["SR", "!SR"], "!SR") == ["!SR"]


@pytest.mark.parametrize(
    ("fixed", "held"),
    [
        (["JES*"], {"JES_norm": 0, "JES_shape": 0}),
        ({"Jets": 0.5, "JES_norm": -1}, {"JES_norm": -1, "JES_shape": 0.5}),
        (["Jets", "!*_norm"], {"JES_shape": 0}),
        ({"stat_SRa": [1, 1.1, 0.9]}, {"stat_SRa[0]": 1, "stat_SRa[1]": 1.1, "stat_SRa[2]": 0.9}),
        (["systematics", "!MC statistics"], {"JES_norm": 0, "JES_shape": 0, "diboson_xsec": 0}),
    ],
)
def test_patterns_and_groups_hold_what_pyhf_holds_by_name(fixed, held):
    found = fitted(fixed=fixed)
    assert {name: found[name] for name in found.fixed} == held
    wanted = r.PyhfFit(r.document(), held).estimate("mu")
    assert (found["mu"], found.uncertainty("mu")) == pytest.approx(wanted, abs=2e-3)


def test_a_pattern_passes_over_formulas():
    couplings = hl.load(h.EXAMPLES / "couplings.json")
    assert "kV" not in (found := hl.fit(couplings, fixed=["*", "!kV"])).fixed
    assert found["mu_VBF"] == pytest.approx(found["kV"] ** 4 / (0.75 + 0.25 * found["kV"] ** 2))
    with pytest.raises(hl.HistlikeError, match="it is the formula"):
        hl.fit(couplings, fixed=["mu_VBF"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": ["!SRaa"]}, "no channel 'SRaa'. Did you mean 'SRa'"),
        ({"channels": ["contrl"]}, "Did you mean 'control'"),
        ({"channels": ["SRaa[1]"]}, "Did you mean 'SRa'"),
        ({"channels": ["SRa[3]"]}, "which has 3 bins. Give numbers from 0 to 2"),
        ({"channels": ["SRa[2-1]"]}, "the lower first"),
        ({"channels": ["SRa[-1]"]}, "Cannot read the bins"),
        ({"channels": ["SRa[]"]}, "Cannot read the bins"),
        ({"channels": ["!*"]}, "is empty"),
        ({"fixed": ["Jet"]}, "no parameter 'Jet'. Did you mean 'Jets'"),
        ({"fixed": ["JER*"]}, "no parameter 'JER\\*'"),
        ({"fixed": ["!mu"]}, "nothing is fixed"),
        ({"fixed": {"Jets": [1, 2, 3]}}, "needs 2 or 1 numbers"),
    ],
)
def test_a_bad_selection_is_explained(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        fitted(**options)


def test_correlated_gaussian_bins_are_chosen_together():
    document = h.workspace(h.channel("m", [1, 3, 8], h.sample("s", [1, 1, 1], h.normfactor())))
    document["observations"][0]["covariance"] = [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
    workspace = hl.load(document | {"version": "histlike-1"})
    found = hl.fit(workspace, channels="m[0-1]")
    assert (found["mu"], found.uncertainty("mu")) == pytest.approx((2, np.sqrt(0.75)))
    with pytest.raises(hl.HistlikeError, match="are correlated with those in its other bins"):
        hl.fit(workspace, channels="m[1-2]")
