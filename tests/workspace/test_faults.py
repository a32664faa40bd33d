"""Bad workspaces are refused with every fault's place, and unusual ones get a warning."""

import json

import helpers as h
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histlike._util.errors import WorkspaceError
from histlike._util.values import plain, pointer
from histlike.workspace.document import load
from histlike.workspace.inspection import validate

CHECKS = [each for each in h.read(h.CASES / "checks.json") if each["args"][0] == "validate"]


def every_type(parameters=(), poi="mu"):
    background = h.sample(
        "top",
        [50, 40],
        h.normsys("jes", 1.1, 0.9),
        h.histosys("jes", [52, 41], [48, 39]),
        h.staterror("stat", [2, 0]),
        h.shapesys("shape", [5, 4]),
        h.shapefactor("free"),
        h.normfactor("k_top"),
        h.lumi(),
    )
    channel = h.channel("SR", [55, 44], h.sample("signal", [5, 3], h.normfactor()), background)
    return h.workspace(channel, poi=poi, parameters=[h.lumi_settings(), *parameters])


def validation_error(document, **options):
    with pytest.raises(WorkspaceError) as caught:
        validate(document, **options)
    return str(caught.value)


def places(value, place=()):
    yield place, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*place, key))


def replaced(document, place, value):
    if not place:
        return value
    copy = document.copy()
    copy[place[0]] = replaced(document[place[0]], place[1:], value)
    return copy


FULL = every_type(
    [{"name": "shape", "auxdata": [9, 9], "factors": [9, 9], "fixed": False}, {"name": "gone"}]
)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check["name"])
def test_cases(check):
    message = validation_error(h.CASES / check["args"][1])
    assert "Found a fault" in message
    for word in check["error_mentions"]:
        assert word in message.partition("\n")[2]


@pytest.mark.parametrize(
    "bad", [float("nan"), float("inf"), -float("inf"), 10**400, True, None, "1", [1], {1}]
)
def test_every_number_must_be_a_finite_number(bad):
    numbers = [place for place, value in places(FULL) if type(value) in (int, float)]
    assert len(numbers) > 20
    for place in numbers:
        if bad is None and "bounds" in place:  # This is an open bound.
            continue
        message = validation_error(replaced(FULL, place, bad))
        assert "Found a fault" in message
        assert f"{pointer(place)}: " in message


def test_every_key_is_required_or_optional_and_no_other_is_allowed():
    optional = {"auxdata", "factors", "fixed", "sigmas"}
    for place, value in places(FULL):
        if isinstance(value, dict):
            assert "unknown key 'extra'" in validation_error(
                replaced(FULL, place, value | {"extra": 1})
            )
            for key in value.keys() - optional:
                rest = {other: item for other, item in value.items() if other != key}
                assert f"has no {key!r}" in validation_error(replaced(FULL, place, rest))


def test_all_faults_come_at_once():
    document = every_type([{"name": "mu", "bounds": [[3, 1]]}])
    modifiers = document["channels"][0]["samples"][1]["modifiers"]
    modifiers[0]["data"]["lo"] = "0.9"
    modifiers[1]["data"]["hi_data"].append(1)
    modifiers[4]["type"] = "shapefacter"
    modifiers.append(h.normfactor("stat"))
    document["observations"][0]["data"][0] = -1
    del document["version"]
    message = validation_error(document)
    assert "Found 7 faults" in message
    assert "Did you mean 'shapefactor'?" in message
    assert (
        "/channels/0/samples/1/modifiers/1/data/hi_data: histosys 'jes' on sample 'top' in channel "
        "'SR' has 3 values in hi_data, but the channel has 2 bins. Give one absolute yield per bin."
    ) in message


def test_a_long_list_of_faults_is_cut():
    message = validation_error(h.workspace(h.channel("SR", [-1] * 80, h.sample("top", [1] * 80))))
    assert "Found 80 faults" in message
    assert message.endswith("and 30 more.")


@pytest.mark.parametrize("key", ["channels", "observations", "measurements"])
def test_repeated_names(key):
    document = every_type()
    document[key] *= 2
    assert f"has the same name as /{key}/0" in validation_error(document)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (h.lumi_settings(), "same name"),
        ({"name": "stat", "inits": [1]}, "1 value in inits, but that staterror has 2 components"),
        ({"name": "mu", "bounds": [[0, 1], [0, 1]]}, "2 values in bounds"),
        ({"name": "mu", "bounds": [0, 1]}, "where a list belongs"),
        ({"name": "mu", "bounds": [[0, 1, 2]]}, "[lower, upper] pair"),
        ({"name": "mu", "bounds": [[2, 1]]}, "lower one first"),
        ({"name": "mu", "auxdata": [1]}, "does not apply"),
        ({"name": "jes", "sigmas": [2]}, "does not apply"),
        ({"name": "stat", "factors": [1, 1]}, "does not apply"),
        ({"name": "stat", "sigmas": [0.1, 0]}, "must be positive"),
        ({"name": "shape", "factors": [-1, 1]}, "must be positive"),
        ({"name": "shape", "auxdata": [1, -1]}, "Poisson"),
        ({"name": "stat", "inits": [1, 3], "bounds": [[0, 2], [0, 2]]}, "inits/1"),
        ({"name": "k_top", "inits": [50]}, "outside the default bounds [0, 10]"),
        ({"name": "k_top", "bounds": [[20, 200]], "fixed": True}, "fixed at the default 1"),
        ({"name": "stat", "fixed": [True, False]}, "true or false"),
    ],
)
def test_bad_settings(entry, words):
    message = validation_error(every_type([entry]))
    assert words in message
    assert f"the entry for {entry['name']!r} in measurement 'main'" in message


def test_a_poi_has_one_component():
    assert "'stat' as its POI, a staterror with 2 components" in validation_error(
        every_type(poi="stat")
    )


def test_a_faulty_measurement_leaves_the_others_usable():
    document = every_type()
    document["measurements"].insert(0, {"name": "bare", "config": {"poi": "", "parameters": []}})
    workspace = load(document)
    assert workspace.measurement("main").pois == ("mu",)
    with pytest.raises(WorkspaceError, match="'bare' has no settings for the lumi"):
        workspace.measurement()
    assert "/measurements/0/config" in validation_error(document)


def test_settings_for_an_absent_parameter_are_a_fault_only_if_strict():
    document = every_type([{"name": "k_tpo", "fixed": True}])
    (warning,) = validate(document).warnings
    for message in (warning, validation_error(document, strict=True)):
        assert "'k_tpo'" in message
        assert "Did you mean 'k_top'?" in message


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (("measurements", 0, "config", "poi"), "Mu", "Did you mean 'mu'?"),
        (("measurements", 0, "config", "poi"), "mu_SIG", "apply a signal patch"),
        (("measurements", 0, "config", "poi"), "", "names no POI"),
        (("channels", 0, "samples", 1, "modifiers", 0, "data", "lo"), 0, "is 0 in 'jes'"),
        (("observations",), [*FULL["observations"], {"name": "VR", "data": [1]}], "ignored: 'VR'"),
    ],
)
def test_warnings(place, value, words):
    (warning,) = load(replaced(every_type(), place, value)).measurement().warnings
    assert words in warning


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ([{"op": "remove", "path": "/channels/0"}], "a JSON patch"),
        ({"metadata": {}, "patches": []}, "a patchset"),
        ({"distributions": []}, "HS3"),
        (None, "is null"),
    ],
)
def test_other_documents_are_named(document, words):
    assert words in validation_error(document)


WORDS = ["name", "type", "data", "lumi", "normsys", "staterror", "SR", "mu", "jes", "", "\ud800"]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([*WORDS, 10**400]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(WORDS), values),
    max_leaves=5,
)


@settings(max_examples=max(settings().max_examples, 400))
@given(st.data())
def test_any_value_anywhere_loads_or_is_refused_in_words(data):
    document = FULL
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(places(document))
        parts = st.sampled_from([value for _, value in found])
        place = data.draw(st.sampled_from([place for place, _ in reversed(found)]))
        document = replaced(document, place, plain(data.draw(JSON_VALUES | parts)))
    if isinstance(document, str):
        document = [document]  # A string would be taken for a path.
    try:
        validate(document)
    except WorkspaceError as error:
        message = str(error)
    else:
        message = None
        assert json.loads(json.dumps(load(document).to_json(), allow_nan=False)) == document
    assert message is None or message.encode().startswith((b"Found", b"Expected"))


@pytest.mark.parametrize(
    ("modifier", "count", "place"),
    [
        (h.normsys("x", 1.1, 1e60), 5, "modifiers/0/data/lo"),
        (h.histosys("x", [-1e300], [4]), 5, "modifiers/0/data/hi_data/0"),
        (h.staterror("x", [1e51]), 5, "modifiers/0/data/0"),
        (h.normfactor(), 1e200, "observations/0/data/0"),
    ],
)
def test_numbers_whose_products_overflow_are_refused(modifier, count, place):
    document = h.workspace(h.channel("SR", [count], h.sample("top", [5], modifier)), poi="")
    message = validation_error(document)
    assert f"{place}: " in message
    assert "too large to compute with" in message
