"""The marks `blind` and `validation`: their checks, their meaning, and what may change them."""

import hashlib
import json

import helpers as h
import jsonpatch
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from searches import patchset, signal

import histlike as hl
from histlike import build

SECRET = 7771


def search(hidden=SECRET, **marks):
    """Return a document whose first observation has the marks, and `hidden` in its middle bin."""
    top = h.sample("top", [20, 12, 5], h.normfactor("k"))
    document = h.workspace(
        h.channel("SR", [22, hidden, 4], h.sample("signal", [1, 6, 2], h.normfactor()), top),
        h.channel("CR", [110], h.sample("top", [100], h.normfactor("k"))),
    )
    document["observations"][0] |= marks
    return document | {"version": "histlike-1" if marks else "1.0.0"}


def validation_error(function, *arguments, **options):
    with pytest.raises(hl.WorkspaceError) as caught:
        function(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        (
            {"blind": [1, 3]},
            "/blind/1: the observation of 'SR' blinds bin 3, but the channel has 3",
        ),
        ({"blind": [-1]}, "cannot be negative"),
        ({"blind": [0.5]}, "where a whole number belongs"),
        ({"blind": [True, False, False]}, "where a whole number belongs"),
        ({"blind": "true"}, "where true or false belongs"),
        ({"blind": None}, "where true or false belongs"),
        ({"blinded": True}, "Did you mean 'blind'"),
        ({"validation": "yes"}, "where true or false belongs"),
    ],
)
def test_a_malformed_mark_is_refused(marks, message):
    assert message in validation_error(hl.load, search(**marks))


def test_pyhfs_version_has_no_marks():
    assert '"histlike-1"' in validation_error(hl.load, search(blind=True) | {"version": "1.0.0"})


def test_no_error_quotes_a_blinded_count(tmp_path):
    bad = (-SECRET, str(SECRET), [SECRET], float("nan"))
    messages = {validation_error(hl.load, search(count, blind=[1])) for count in bad}
    side = {"channels": {"SR": {"blind": True}}}
    messages.add(validation_error(hl.load, search(-SECRET), side_file=side))
    assert len(messages) == 1
    assert "has a blinded count that is negative or not a finite number" in messages.pop()
    (tmp_path / "w.json").write_text(json.dumps(search(blind=True)).replace("true", "True"))
    assert '[#, #, #], "blind": True' in validation_error(hl.load, tmp_path / "w.json")


def test_blinded_bins_are_left_out_of_the_fit_and_the_others_stay():
    result = hl.fit(hl.load(search(blind=[1])).model(), fixed={"mu": 0})
    assert result["k"] == pytest.approx((22 + 4 + 110) / (20 + 5 + 100), rel=1e-6)


def test_gaussian_bins_are_blinded_only_with_all_that_are_correlated_with_them():
    covariance = [[4, 0, 1], [0, 9, 0], [1, 0, 2]]
    message = validation_error(hl.load, search(blind=[2], covariance=covariance))
    assert "blinds bin 2 but not bin 0, which its covariance correlates" in message
    assert "blinds bin 0" in validation_error(
        hl.load(search(covariance=covariance)).blind, "SR", bins=[0]
    )
    for blind in [1], [0, 2]:
        seen = [index for index in range(3) if index not in blind]
        model = hl.load(search(15, blind=blind, covariance=covariance)).model()
        top, counts = np.array([20, 12, 5])[seen], np.array([22, 15, 4])[seen]
        weights = np.linalg.solve(np.array(covariance)[np.ix_(seen, seen)], top)
        found = hl.fit(model, fixed={"mu": 0}, channels="SR")["k"]
        assert found == pytest.approx(weights @ counts / (weights @ top), rel=1e-6)


def test_a_validation_region_is_predicted_but_fitted_only_on_request():
    model = hl.load(search(15, validation=True)).model()
    shown = hl.yields(model, background_only=True)["SR"]
    assert (shown.fitted, shown.observed.tolist()) == (False, [22, 15, 4])
    assert shown.postfit.total.values == pytest.approx(1.1 * np.array([20, 12, 5]), rel=1e-6)
    for channels, k in [("validation", 41 / 37), ("*", 151 / 137)]:
        assert hl.fit(model, fixed={"mu": 0}, channels=channels)["k"] == pytest.approx(k, rel=1e-6)


def test_a_patch_may_make_a_validation_region_an_ordinary_channel():
    workspace = hl.load(search(), side_file={"channels": {"SR": {"role": "validation"}}})
    patched = workspace.patched([{"op": "remove", "path": "/observations/0/validation"}])
    assert hl.load(patched).validation_regions == ()


def test_blind_adds_bins_and_unblind_takes_them_away():
    workspace = hl.load(search()).blind("S*", bins=[2]).blind(["SR"], bins=np.array([0]))
    assert workspace.to_json() == search(blind=[0, 2])
    assert workspace.blind("SR").blind("SR", bins=[1]).to_json() == search(blind=True)
    assert workspace.blind("SR").unblind(bins=[0]).to_json() == search(blind=[1, 2])
    assert workspace.blind("CR").unblind("SR").blinded == {"CR": (0,)}
    assert workspace.blind("CR").unblind().to_json() == search()


@pytest.mark.parametrize(
    ("verb", "channels", "bins", "message"),
    [
        ("blind", "sr", None, "Did you mean 'SR'"),
        ("blind", [], None, "is empty"),
        ("blind", [1, 2], None, "Give bins as `bins`"),
        ("blind", "*", [1], "no bin 1 in channel 'CR'"),
        ("blind", "SR", [-1], "no bin -1"),
        ("blind", "SR", [], "Give their numbers"),
        ("blind", "SR", [True, False, True], "Give their numbers"),
        ("unblind", "CR", None, "Only 'SR' can be unblinded"),
        ("unblind", [], None, "Only 'SR' can be unblinded"),
        ("unblind", None, [], "Give their numbers"),
    ],
)
def test_a_bad_selection_is_refused(verb, channels, bins, message):
    assert message in validation_error(
        getattr(hl.load(search(blind=[1])), verb), channels, bins=bins
    )


def test_the_builder_blinds_the_bins_that_it_is_given():
    def built(**options):
        return build.workspace(
            build.channel("SR", [1, 2, 3], **options), build.sample("b", [1] * 3)
        )

    for bins in [2, 0], np.array([0, 2]), range(0, 3, 2), {0, 2}:
        assert built(blind=bins).blinded == {"SR": (0, 2)}
    assert built(blind=np.True_).blinded == {"SR": (0, 1, 2)}
    assert built(blind=[]).to_json()["version"] == "1.0.0"
    assert hl.load(built(role="validation").to_json()).validation_regions == ("SR",)
    assert "channel 'SR' blinds bin 15" in validation_error(built, blind=[15])
    for bad in "no", 1, [-1], np.array([True, False, True]):
        assert "Give True, or the bins to blind" in validation_error(built, blind=bad)


def operation(verb, path, source=None, **value):
    return {"op": verb, "path": path, **({} if source is None else {"from": source}), **value}


OPEN = {"name": "SR", "data": [22, 9, 4]}


@pytest.mark.parametrize(
    "patch",
    [
        [operation("remove", "/observations/0/blind")],
        [operation("replace", "/observations/0/blind", value=False)],
        [operation("replace", "/observations/0/blind/0", value=2)],
        [operation("move", "/observations/1/blind", "/observations/0/blind")],
        [operation("replace", "/observations/0", value=OPEN)],
        [operation("replace", "", value=search())],
        [operation("test", "/observations/0/data/1", value=SECRET)],
        [operation("test", "/observations/0/data/1/deeper", value=0)],
        [operation("add", "/observations/0/data/1/deeper", value=0)],
        [operation("test", "/observations", value=[])],
        [operation("copy", "/observations/1/data/0", "/observations/0/data/1")],
        [operation("copy", "/channels/0/samples/0/data", "/observations/0/data")],
        [operation("move", "/observations/0/data/0", "/observations/0/data/1")],
        [
            operation("remove", "/observations/0/data/0"),
            operation("add", "/observations/0/data/-", value=0),
        ],
        [
            operation("replace", "/observations/0", value=OPEN | {"name": "new"}),
            operation("replace", "/channels/0/name", value="new"),
        ],
    ],
)
def test_a_patch_can_neither_read_blinded_counts_nor_lift_their_mark(patch):
    message = validation_error(hl.load, search(blind=[1]), patches=[patch])
    assert "Only `histlike unblind` lifts the mark." in message
    assert str(SECRET) not in message


def test_a_patch_may_do_anything_else():
    patch = [
        operation("test", "/observations/0/data/0", value=22),
        operation("copy", "/observations/1/data/0", "/observations/0/data/2"),
        operation("remove", "/observations/1/data/1"),
        operation("add", "/observations/0/blind/-", value=2),
        operation("replace", "/observations/0/data", value=[1, 2, 3]),
        operation("move", "/observations/1", "/observations/0"),
    ]
    document = search(blind=[1])
    assert hl.load(document, patches=[patch]).to_json() == jsonpatch.apply_patch(document, patch)


POINTERS = st.sampled_from(
    [
        "",
        "/spare",
        "/observations",
        "/channels/0/samples/0/data",
        *(
            f"/observations/{index}{rest}"
            for index in (0, 1)
            for rest in (
                "",
                "/name",
                "/blind",
                "/blind/0",
                "/data",
                "/data/0",
                "/data/1",
                "/data/2",
            )
        ),
    ]
)
OPERATIONS = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test"]),
        "path": POINTERS,
        "from": POINTERS,
        "value": st.sampled_from([SECRET, 0, False, [], [1], "SR", "CR", OPEN]),
    }
)


@settings(max_examples=300)
@given(st.lists(OPERATIONS, min_size=1, max_size=3))
def test_no_patch_tells_two_blinded_counts_apart(patch):
    def outcome(hidden):
        try:
            return repr(hl.load(search(hidden, blind=[1]), patches=[patch]).channels)
        except hl.WorkspaceError as error:
            return str(error)

    assert outcome(SECRET) == outcome(3)


@pytest.mark.parametrize("join", ["outer", "left outer", "right outer"])
def test_a_join_unites_the_blinded_bins(join):
    left, right = hl.load(search(blind=[1])), search(3, blind=[2])
    result = left.combine(right, join=join)
    assert result.blinded == {"SR": (1, 2)}
    assert any("blinded counts in 'SR' are not compared" in note for note in result.notes)


def test_a_join_with_another_binning_blinds_the_whole_channel():
    coarse = hl.load(h.workspace(h.channel("SR", [5, 6], h.sample("b", [5, 6], h.normfactor()))))
    for bins in [1], [2]:
        assert coarse.combine(search(blind=bins), join="left outer").blinded == {"SR": (0, 1)}


@pytest.mark.parametrize(
    ("key", "entries"), [("validation", "observations"), ("clip_samples", "channels")]
)
def test_a_switch_is_carried_by_edits_and_never_lost_in_silence(key, entries):
    plain = hl.load(search())
    marked = plain.patched([operation("add", f"/{entries}/0/{key}", value=True)])
    edited = marked.sort().prune(modifiers="k").rename(channels={"SR": "A"}).blind("A").unblind()
    assert getattr(edited.channels[0], key)
    assert [each.what for each in hl.diff(plain, marked).differences] == [key]
    options = {"merge_channels": True}
    assert f"Only one workspace sets {key!r}" in validation_error(
        plain.combine, marked, join="outer", **options
    )
    for join, wins in [("left outer", False), ("right outer", True)]:
        result = plain.combine(marked, join=join, **options)
        assert getattr(result.channels[1], key) is wins
        assert any(f"Dropped the different {key!r} in 'SR'" in note for note in result.notes)


def test_diff_compares_the_marks_and_only_the_visible_counts():
    other = search(3)
    other["observations"][0]["data"][0] = 23
    result = hl.diff(search(blind=[1]), other)
    assert [(each.what, each.a, each.b) for each in result.differences] == [
        ("observed", [22, None, 4], [23, None, 4]),
        ("blind", [False, True, False], [False, False, False]),
    ]
    assert result.warnings == ("The blinded counts in 'SR' are not compared.",)
    assert hl.diff(search(blind=True), search(3, blind=[0, 1, 2])).same


def test_inspect_lists_the_marks():
    result = hl.inspect(search(blind=[0, 1], validation=True))
    assert "SR (validation; blinded bins 0, 1)" in repr(result)
    assert result.to_json()["blinded_bins"] == {"SR": [0, 1]}


def test_a_patchset_fits_its_background_before_and_after_the_marks():
    def made_for(document):
        patches = patchset(search(), {(1, 2): signal(3)})
        text = json.dumps(document, sort_keys=True).encode()
        patches["metadata"]["digests"] = {"sha256": hashlib.sha256(text).hexdigest()}
        return hl.Patchset(patches)

    marked = hl.load(search(validation=True), side_file={"channels": {"SR": {"blind": True}}})
    for earlier in search(), search(validation=True), marked.to_json():
        made_for(earlier).verify(marked)
    hl.Patchset(patchset(marked, {(1, 2): signal(3)})).verify(marked)
    assert "digest" in validation_error(made_for(search(3)).verify, marked)
    assert hl.load(search(validation=True)).digest() == hl.load(search()).digest()
    assert marked.digest() == hl.load(search(3, blind=True)).digest()
