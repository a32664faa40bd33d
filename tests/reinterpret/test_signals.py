"""`with_signal` and `with_yields` give the model of the workspace that is written out by hand."""

import copy
import pickle

import helpers as h
import numpy as np
import pyhf
import pytest

import histlike as hl

POI_SETTINGS = {"name": "mu_SIG", "bounds": [[0, 5]], "inits": [0.5]}


def background():
    """The channels are not in sorted order, and the samples sort on both sides of "signal"."""
    jes = h.histosys("jes", [33, 12], [28, 9])
    return h.workspace(
        h.channel(
            "SR",
            [41, 12],
            h.sample("top", [30, 10], h.normfactor("k"), jes, h.staterror("stat_SR", [2, 1])),
            h.sample("fakes", [8, 3], h.lumi(), h.shapesys("g", [2, 1])),
        ),
        h.channel(
            "CR", [310], h.sample("top", [300], h.normfactor("k"), h.normsys("xs", 1.1, 0.9))
        ),
        h.channel("Forward", [9], h.sample("top", [7], h.normsys("btag", 1.2, 0.9))),
        poi="mu_SIG",
        parameters=[h.lumi_settings(), POI_SETTINGS],
    )


def by_hand(document, **samples):
    document = copy.deepcopy(document)
    for channel in document["channels"]:
        if channel["name"] in samples:
            channel["samples"].append(samples[channel["name"]])
    return document


def signal(data, *modifiers):
    return h.sample("signal", data, h.normfactor("mu_SIG"), h.lumi(), *modifiers)


def assert_same(model, document):
    wanted = hl.load(document).model()
    assert model.labels == wanted.labels
    assert model.pois == wanted.pois
    assert model.measurement.warnings == wanted.measurement.warnings
    assert repr(model.parameters.by_name) == repr(wanted.parameters.by_name)
    assert repr(model.parameters.fitted_layout) == repr(wanted.parameters.fitted_layout)
    for key in ("init", "lower", "upper", "fixed", "sigma", "tau", "auxdata"):
        ours, theirs = (getattr(each.parameters, key) for each in (model, wanted))
        assert ours.astype(float) == pytest.approx(theirs.astype(float), rel=1e-12), key
    assert model.likelihood.fingerprint == wanted.likelihood.fingerprint
    theta = wanted.nominal * 1.1 + np.random.default_rng(1).uniform(0, 0.4, len(model.labels))
    assert model.twice_nll(theta) == pytest.approx(wanted.twice_nll(theta), rel=1e-12)
    assert model.hessian(theta) == pytest.approx(wanted.hessian(theta), rel=1e-9, abs=1e-9)
    ours, theirs = hl.cls(model), hl.cls(wanted)
    assert [ours.observed, *ours.expected] == pytest.approx([theirs.observed, *theirs.expected])


CASES = {
    "yields": (({"SR": [3, 5]},), {}, {"SR": signal([3, 5])}),
    "bins": (({"SR[1]": 5, "CR": 2},), {}, {"SR": signal([0, 5]), "CR": signal([2])}),
    "negative": (({"SR": [-1, 5]},), {}, {"SR": signal([-1, 5])}),
    "uncertainties": (
        ({"SR": [0, 5], "Forward": [2]}, {"SR": [0, 1.5]}),
        {},
        {
            "SR": signal([0, 5], h.staterror("staterror_signal_SR", [0, 1.5])),
            "Forward": signal([2]),
        },
    ),
    "normsys": (
        ({"SR": [3, 5]},),
        {"systematics": {"theory": 0.25, "jes": (1.2, 0.9), "xs": 0.0}},
        {
            "SR": signal(
                [3, 5],
                h.normsys("theory", 1.25, 0.75),
                h.normsys("jes", 1.2, 0.9),
                h.normsys("xs", 1, 1),
            )
        },
    ),
    "histosys": (
        ({"SR": [3, 5], "CR": [1]},),
        {"systematics": {"btag": ({"SR": [4, 5.5]}, {"SR[0]": 2})}},
        {"SR": signal([3, 5], h.histosys("btag", [4, 5.5], [2, 5])), "CR": signal([1])},
    ),
    "no lumi": (
        ({"SR": [3, 5]},),
        {"lumi": False, "name": "bsm"},
        {"SR": h.sample("bsm", [3, 5], h.normfactor("mu_SIG"))},
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("extended", [False, True])
def test_a_signal_gives_the_workspace_written_by_hand(case, extended):
    arguments, options, samples = CASES[case]
    document = background()
    if extended:
        document["version"] = "histlike-1"
        document["observations"][2]["validation"] = True
        document["observations"][0]["blind"] = [0]
        config = document["measurements"][0]["config"]
        config["expressions"] = {"k": "root**2"}
        config["parameters"].append({"name": "root", "inits": [1], "bounds": [[0, 3]]})
    model = hl.load(document).model().with_signal(*arguments, **options)
    assert_same(model, by_hand(document, **samples))


def test_one_signal_leaves_no_trace_in_the_next():
    model = hl.load(background()).model()
    before = model.twice_nll()
    for case in [*CASES, *reversed(CASES)]:
        arguments, options, samples = CASES[case]
        model.with_signal(
            {key: 7 + np.abs(y) for key, y in arguments[0].items()}, *arguments[1:], **options
        )
        assert_same(model.with_signal(*arguments, **options), by_hand(background(), **samples))
    assert pickle.loads(pickle.dumps(model)).twice_nll() == before


def test_a_signal_agrees_with_pyhf():
    model = hl.load(background()).model().with_signal({"SR": [3, 5]}, {"SR": [1, 2]})
    sample = signal([3, 5], h.staterror("staterror_signal_SR", [1, 2]))
    workspace = pyhf.Workspace(by_hand(background(), SR=sample))
    pdf = workspace.model()
    assert list(model.labels) == pdf.config.par_names
    wanted = pyhf.infer.hypotest(1.0, workspace.data(pdf), pdf)
    assert hl.cls(model).observed == pytest.approx(float(wanted), rel=1e-3)


def test_a_second_signal_can_share_the_poi():
    first = hl.load(background()).model().with_signal({"SR": [3, 0]})
    both = first.with_signal({"SR": [0, 5]}, name="other", poi="mu_SIG")
    whole = hl.load(by_hand(background(), SR=signal([3, 5])))
    assert hl.limit(both).observed == pytest.approx(hl.limit(whole).observed)
    with pytest.raises(hl.HistlikeError, match="not background-only"):
        first.with_signal({"SR": [0, 5]}, name="other")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (({"SR1": [1, 2]},), {}, "no binned channel 'SR1'. Did you mean 'SR'"),
        (({"SR[2]": 1},), {}, "has 2 bins, counted from 0"),
        (({"SR": [1]},), {}, "must be 2 numbers"),
        (({"SR": [1, np.nan]},), {}, "must be finite"),
        (({"SR[0]": 1, "SR": [1, 2]},), {}, "both 'SR' and its bin"),
        (({},), {}, "no yields"),
        (([1, 2],), {}, "Give them by channel"),
        (({"SR": [1, 2]}, {"CR": [1]}), {}, "where the signal has no yields"),
        (({"SR": [1, 2]}, {"SR": [1, -1]}), {}, "must not be negative"),
        (({"SR": [1, 2]},), {"systematics": {"theory": 10}}, "a fraction below 1"),
        (({"SR": [1, 2]},), {"systematics": {"k": 0.1}}, "a normfactor of the model"),
        (({"SR": [1, 2]},), {"name": "top"}, "already has a sample 'top'"),
        (({"SR": [1, 2]},), {"poi": "jes"}, "a histosys of the model"),
    ],
)
def test_a_bad_signal_is_refused(arguments, options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.load(background()).model().with_signal(*arguments, **options)


def sharing(yields, settings):
    """Return a workspace whose signal shares a staterror, and has variations in proportion."""
    y = np.array(yields, dtype=float)
    shape = h.histosys("jes", y * [1.1, 0.9], y * [0.95, 1.2])
    errors = h.staterror("stat_SR", y * [0.3, 0.5]), h.shapesys("own", y * 0.2)
    document = by_hand(background(), SR=signal(y, shape, *errors))
    document["measurements"][0]["config"]["parameters"] += settings
    return document | {"version": "histlike-1"}


@pytest.mark.parametrize("yields", [[9, 0.5], [0, 14]])
@pytest.mark.parametrize(
    "settings",
    [
        [],
        [{"name": "stat_SR", "sigmas": [0.1, 0.2]}],
        [{"name": "stat_SR", "constraint": "poisson"}, {"name": "own", "constraint": "gaussian"}],
        [{"name": "stat_SR", "auxdata": [1.02, 0.97]}, {"name": "own", "fixed": True}],
    ],
)
def test_new_yields_change_the_width_of_a_shared_staterror(yields, settings):
    original = hl.load(sharing([4, 6], settings)).model()
    before = hl.cls(original).observed
    assert_same(original.with_yields("signal", {"SR": yields}), sharing(yields, settings))
    assert hl.cls(original).observed == before


def test_new_yields_keep_the_widths_that_pyhf_was_given():
    for settings in [], [{"name": "stat_SR", "sigmas": [0.1, 0.2]}]:
        workspaces = [sharing(y, settings) | {"version": "1.0.0"} for y in ([4, 6], [9, 1])]
        old, new = (
            hl.from_pyhf(w.model(), w.data(w.model())) for w in map(pyhf.Workspace, workspaces)
        )
        changed = old.with_yields("signal", {"SR": [9, 1]})
        assert changed.parameters.sigma == pytest.approx(new.parameters.sigma)


def test_a_published_signal_takes_new_yields():
    document = h.read(h.published("1Lbb/700_250.json.gz"))
    original, name, yields = hl.load(document).model(), "C1N2_Wh_hbb_700_250", {}
    for channel in document["channels"]:
        (sample,) = (each for each in channel["samples"] if each["name"] == name)
        scale = np.linspace(2.5, 0.5, len(sample["data"]))
        yields[channel["name"]] = sample["data"] = (scale * sample["data"]).tolist()
        for each in sample["modifiers"]:
            if each["type"] == "staterror":
                each["data"] = (scale * each["data"]).tolist()
            elif each["type"] == "histosys":
                each["data"] = {key: (scale * row).tolist() for key, row in each["data"].items()}
    wanted = hl.cls(hl.load(document)).observed
    assert hl.cls(original.with_yields(name, yields)).observed == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("example", ["shape_analysis", "couplings", "eft", "unfolding", "diphoton"])
def test_any_kind_of_model_takes_a_further_signal(example):
    workspace = hl.load(h.EXAMPLES / f"{example}.json")
    model, channel = workspace.model(), workspace.channels[0]
    yields = {channel.name: np.linspace(1, 3, channel.n_bins)}
    if channel.events is not None:
        with pytest.raises(hl.HistlikeError, match="is unbinned"):
            model.with_signal(yields, poi="new")
        return
    found = model.with_signal(yields, yields, systematics={"new_sys": 0.5}, name="a", poi="new")
    modifiers = h.normfactor("new"), h.normsys("new_sys", 1.5, 0.5)
    errors = h.staterror(f"staterror_a_{channel.name}", yields[channel.name])
    sample = h.sample(
        "a", yields[channel.name], *modifiers, errors, *[h.lumi()] * ("lumi" in model.labels)
    )
    wanted = hl.load(by_hand(workspace.to_json(), **{channel.name: sample})).model()
    assert found.labels == wanted.labels
    assert found.twice_nll(1.01 * found.nominal) == pytest.approx(
        wanted.twice_nll(1.01 * found.nominal)
    )
