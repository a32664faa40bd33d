"""prune, rename, combine and sort: against pyhf, and where pyhf would lose something."""

import helpers as h
import numpy as np
import pyhf
import pytest
import strategies
from hypothesis import given

import histlike as hl

pytestmark = pytest.mark.usefixtures("without_pyhf_validation")


def stat(*values, name="stat"):
    return h.staterror(name, values)


def two_regions(**options):
    return h.workspace(
        h.channel(
            "SR",
            [20, 9],
            h.sample("signal", [3, 4], h.normfactor(), h.normsys("theory", 1.1, 0.9)),
            h.sample("top", [15, 5], h.normsys("jes", 1.2, 0.8), stat(1, 2)),
            h.sample("W", [4, 2], h.histosys("jes", [5, 2], [3, 2]), stat(1, 1)),
        ),
        h.channel("CR", [100], h.sample("top", [95], h.normfactor("k"), stat(3))),
        **options,
    )


def one_region(name, *modifiers, sample="top", observed=(12,), **options):
    signal = h.sample("signal", [2], h.normfactor())
    region = h.channel(name, observed, signal, h.sample(sample, [10], *modifiers))
    return h.workspace(region, **options)


def said(workspace):
    return " ".join(workspace.notes)


def settings(workspace, index=0):
    return workspace.to_json()["measurements"][index]["config"]["parameters"]


def nll(document):
    """pyhf's −ln L, at a point that does not depend on names."""
    workspace = pyhf.Workspace(document)
    model = workspace.model(poi_name=None)
    return -model.logpdf(np.array(model.config.suggested_init()) + 0.01, workspace.data(model))[0]


@given(strategies.workspaces())
def test_edits_match_pyhf_and_leave_their_input_alone(document):
    ours, theirs = hl.load(document), pyhf.Workspace(document)
    name, kind = theirs.modifiers[0]
    assert ours.sort().to_json() == dict(pyhf.Workspace.sorted(theirs))
    assert ours.prune(modifiers=[name]).to_json() == dict(theirs.prune(modifiers=[name]))
    names = {"samples": {"signal": "higgs"}, "modifiers": {"mu": "r"}}
    assert ours.rename(**names).to_json() == dict(theirs.rename(**names))
    assert ours.combine(ours, join="outer").to_json() == document
    left = ours.prune(modifier_types=kind).to_json()
    assert f"'type': '{kind}'" not in str(left)
    assert ours.to_json() == document


@given(strategies.workspaces())
def test_reversing_the_order_of_channels_keeps_the_likelihood(document):
    names = sorted(each["name"] for each in document["channels"])
    renamed = hl.load(document).rename(channels=dict(zip(names, names[::-1], strict=True)))
    assert nll(renamed.to_json()) == pytest.approx(nll(document), rel=1e-12)


@given(strategies.workspaces())
def test_a_combination_with_a_copy_has_twice_the_mc_statistics(document):
    def n_gammas(workspace):
        parameters = workspace.measurement().parameters.by_name.values()
        mc = [each for each in parameters if each.types[0] in ("staterror", "shapesys")]
        return np.array([len(mc), sum(len(each.components) for each in mc)])

    left = hl.load(document)
    right = left.rename(channels={each.name: f"z{each.name}" for each in left.channels})
    both = left.combine(right, join="outer")
    assert (n_gammas(both) == 2 * n_gammas(left)).all()
    assert hl.diff(both.prune(channels=[each.name for each in right.channels]), left).same


def test_pruning_says_what_else_goes_or_dangles():
    entries = [{"name": "mu", "bounds": [[0, 5]]}, {"name": "k", "fixed": True}]
    pruned = hl.load(two_regions(parameters=entries)).prune(samples=["signal", "W"], modifiers="k")
    assert settings(pruned) == entries[:1]
    for words in (
        "go too: 'mu', 'theory'",
        "loses its settings for 'k'",
        "keeps settings for 'mu'",
        "still names the POI 'mu'",
        "widths of 'stat' now come from fewer samples",
    ):
        assert words in said(pruned)
    assert pruned.sort().notes == pruned.notes


def test_per_bin_settings_follow_their_bins():
    workspace = hl.load(two_regions(parameters=[{"name": "stat", "sigmas": [0.1, 0.2, 0.3]}]))
    pruned, renamed = workspace.prune(channels=["CR"]), workspace.rename(channels={"CR": "TR"})
    assert settings(pruned)[0]["sigmas"] == [0.2, 0.3]
    assert "cut from 3 values" in said(pruned)
    assert settings(renamed)[0]["sigmas"] == [0.2, 0.3, 0.1]
    assert "reordered" in said(renamed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": ["sr"]}, "no channel 'sr'.*Did you mean 'SR'"),
        ({"modifier_types": ["lumi"]}, "no modifier type 'lumi'"),
        ({"channels": ["SR", "CR"]}, "all the channels"),
        ({"measurements": ["main"]}, "all the measurements"),
        ({"samples": ["top"]}, "no sample in channel 'CR'"),
        ({"below": 1}, "Give a fraction"),
        ({"below": float("nan")}, "Give a fraction"),
    ],
)
def test_pruning_refuses(options, message):
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load(two_regions()).prune(**options)


def test_below_drops_only_what_is_small_on_both_sides_and_in_every_bin():
    kept = [
        h.normsys("at_threshold", 1.005, 1),
        h.normsys("one_sided", 1, 0.9),
        h.normsys("poi", 1, 1),
        h.histosys("fills_empty_bin", [100, 1e-6], [100, 0]),
        stat(0.01, 0),
    ]
    small = [h.normsys("small", 1.004, 0.996), h.histosys("one_sided", [100.4, 0], [99.9, 0])]
    region = h.channel("SR", [100, 0], h.sample("top", [100, 0], *small, *kept))
    document = h.workspace(region, poi="poi", parameters=[{"name": "small", "inits": [0.1]}])
    pruned = hl.load(document).prune(below=0.005)
    assert pruned.to_json()["channels"][0]["samples"][0]["modifiers"] == kept
    assert settings(pruned) == []
    assert "Dropped 2 of 7 modifiers" in said(pruned)


def test_swaps_and_chains_happen_at_once():
    workspace = hl.load(two_regions(poi="mu, k", parameters=[{"name": "k", "inits": [2]}]))
    swap = {"modifiers": {"mu": "k", "k": "mu"}, "samples": {"top": "W", "W": "top"}}
    assert workspace.rename(**swap).rename(**swap).to_json() == workspace.to_json()
    chained = workspace.rename(modifiers={"mu": "k", "k": "k2"}).to_json()["measurements"][0]
    assert chained["config"] == {"poi": "k, k2", "parameters": [{"name": "k2", "inits": [2]}]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modifiers": {"jes": "theory"}}, "share one parameter"),
        ({"modifiers": {"jes": "x", "theory": "x"}}, "one name 'x'"),
        ({"modifiers": {"jes": "absent"}}, "take over the settings"),
        ({"modifiers": {"absent": "x"}}, "no modifier 'absent'"),
        ({"modifiers": {"lumi": "L"}}, "has to be called 'lumi'"),
        ({"modifiers": {"k": "k top"}}, "means other parameters"),
        ({"modifiers": {"k": ""}}, "Give some text"),
        ({"samples": {"W": "top"}}, "in channel 'SR'"),
        ({"channels": {"CR": "SR"}}, "one name 'SR'"),
        ({"channels": {"CR": "VR"}}, "one name 'VR'"),
    ],
)
def test_renaming_refuses(options, message):
    entries = [h.lumi_settings(), {"name": "absent", "fixed": True}]
    document = two_regions(poi="mu k", parameters=entries)
    document["channels"][1]["samples"][0]["modifiers"].append(h.lumi())
    document["observations"].append({"name": "VR", "data": [1]})
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load(document).rename(**options)


def test_a_new_default_measurement_is_noted():
    document = two_regions()
    document["measurements"].append(document["measurements"][0] | {"name": "alternative"})
    for edited in hl.load(document).sort(), hl.load(document).prune(measurements=["main"]):
        assert "is now 'alternative' and not 'main'" in said(edited)


def test_combining_correlates_systematics_but_not_mc_statistics():
    shared = h.normsys("jes", 1.1, 0.9), stat(1), h.shapesys("shape", [2])
    left = one_region("A", *shared, h.normsys("stat_2", 1.1, 0.9))
    right = one_region("B", *shared, parameters=[{"name": "stat", "fixed": True}])
    both = hl.load(left).combine(right, join="outer")
    assert "correlates 2 parameters: 'jes', 'mu'." in said(both)
    assert "'shape' to 'shape_2', 'stat' to 'stat_3'" in said(both)
    parameters = both.measurement().parameters
    assert parameters.labelled(parameters.fixed) == ("stat_3[0]",)


def test_merged_channels_share_a_staterror_only_if_they_are_one_analysis():
    left, right = one_region("A", stat(1)), one_region("A", stat(2), sample="W")
    options = {"join": "outer", "merge_channels": True}
    parameters = hl.load(left).combine(right, **options).measurement().parameters
    assert parameters.sigma.tolist() == pytest.approx([0, 0.1, 0.2])

    right["channels"][0]["samples"].append(left["channels"][0]["samples"][1])
    parameters = hl.load(left).combine(right, **options).measurement().parameters
    assert parameters.sigma.tolist() == pytest.approx([0, 5**0.5 / 20])


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize(("join", "loser"), [("left outer", "right"), ("right outer", "left")])
def test_what_a_join_drops_is_noted(join, loser, merge):
    left = one_region("A", h.normsys("left", 1.1, 0.9), parameters=[{"name": "mu", "inits": [2]}])
    right = one_region("A", h.normsys("right", 1.2, 0.9), observed=[13])
    both = hl.load(left).combine(right, join=join, merge_channels=merge)
    theirs = pyhf.Workspace.combine(pyhf.Workspace(left), pyhf.Workspace(right), join, merge)
    assert both.to_json() == dict(theirs)
    part = "'top' in channel 'A'" if merge else "channels 'A'"
    for words in part, "observed counts in 'A'", "measurements 'main'":
        assert f"{words} of the {loser} workspace" in said(both)
    assert f"go too: '{loser}'" in said(both)


def test_settings_that_a_combined_measurement_lacks_are_noted():
    right = hl.load(one_region("B", h.lumi(), parameters=[h.lumi_settings()]))
    both = hl.load(one_region("A")).combine(right.rename(measurements={"main": "other"}))
    assert "'main' does not have the settings that the right workspace gives 'lumi'" in said(both)
    assert "'main' has faults" in said(both)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        (one_region("A"), {}, "Both workspaces have the channels 'A'"),
        (one_region("B"), {}, "Both workspaces have the measurements 'main'"),
        (one_region("B"), {"merge_channels": True}, "cannot be merged"),
        (one_region("B"), {"join": "inner"}, "no join 'inner'"),
        (one_region("A", stat(1)), {"join": "outer"}, "channels 'A' differ"),
        (one_region("A", observed=[1]), {"join": "outer"}, "counts in 'A' differ"),
        (one_region("B", poi="r"), {"join": "outer"}, "POI 'mu' on the left and 'r'"),
        (one_region("B", parameters=[{"name": "mu"}]), {"join": "outer"}, "settings for 'mu'"),
    ],
)
def test_combining_refuses(right, options, message):
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load(one_region("A", parameters=[{"name": "mu", "inits": [2]}])).combine(
            right, **options
        )


def test_the_side_file_follows_every_edit():
    side = {
        "version": "histlike-meta-1",
        "channels": {"SR": {"blind": True}, "CR": {"label": "Top"}},
        "parameters": {"jes": "Jets", "stat[0]": "First"},
        "groups": {"Detector": ["j*"], "Theory": ["th*"]},
    }
    workspace = hl.load(two_regions(), side_file=side)
    edited = workspace.sort().prune(channels="CR", below=0.01)
    edited = edited.rename(channels={"SR": "A"}, modifiers={"jes": "x", "stat": "g"})
    styles = edited.presentation
    assert (edited.blinded, styles.channels) == ({"A": (0, 1)}, {})
    assert styles.parameters == {"x": "Jets", "g[0]": "First"}
    assert styles.groups == {"Detector": ("x",), "Theory": ("th*",)}
    for join in "outer", "left outer", "right outer":
        assert hl.load(two_regions()).combine(workspace, join=join).blinded == {"SR": (0, 1)}
