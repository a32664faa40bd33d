"""A blinded range of an observable: no output depends on the events in it, or on their number."""

import numpy as np
import pytest
import spectrum_models as s
from scipy import optimize

import histlike as hl

WINDOW = [[120, 130]]
SIDEBANDS = [x for x in s.events() if not 120 <= x <= 130]
# Two datasets that differ only inside the window, and there in the number of events too.
TWINS = [
    s.spectrum(values=s.events(), blind=WINDOW),
    s.spectrum(values=[120, 124, *SIDEBANDS, *[125.5] * 90, 130], blind=WINDOW),
]


def test_the_records_hold_only_the_sidebands():
    weights = [x / 100 for x in s.events()]
    workspace = hl.load(s.spectrum(weights=weights)).blind(["gg"], between=(120, 130))
    (channel,) = workspace.channels
    assert workspace.blinded_ranges == {"gg": ((120, 130),)}
    assert channel.events.values.tolist() == SIDEBANDS
    assert channel.events.weights == pytest.approx(channel.events.values / 100)
    assert channel.observed[0] == pytest.approx(sum(x / 100 for x in SIDEBANDS if x < 120))
    assert workspace.to_json()["observations"][0]["events"] == s.events()


@pytest.mark.parametrize(
    "show",
    [
        lambda each: hl.load(each).digest(),
        lambda each: repr(hl.load(each)),
        lambda each: hl.inspect(each).to_json(),
        lambda each: hl.validate(each).to_json(),
        lambda each: hl.diff(each, s.spectrum(values=SIDEBANDS[1:])).to_json(),
        lambda each: hl.load(each).combine(s.spectrum(), join="outer").notes,
    ],
)
def test_the_toolbox_cannot_tell_the_twins_apart(show):
    assert show(TWINS[0]) == show(TWINS[1])


@pytest.mark.parametrize("more", [{"events": [125, 500, None]}, {"weights": [1, None]}])
def test_an_error_gives_no_place_and_no_count(more):
    messages = set()
    for twin in TWINS:
        (observation,) = twin["observations"]
        bad = observation | {key: observation.get(key, []) + added for key, added in more.items()}
        with pytest.raises(hl.WorkspaceError) as error:
            hl.load(twin | {"observations": [bad]})
        messages.add(str(error.value))
    assert len(messages) == 1


def test_ranges_add_up_and_are_lifted_in_part():
    workspace = (
        hl.load(s.spectrum()).blind("gg", between=(120, 126)).blind("gg", between=(124, 130))
    )
    assert workspace.blinded_ranges == {"gg": ((120, 130),)}
    assert workspace.unblind(between=(122, 128)).blinded_ranges == {"gg": ((120, 122), (128, 130))}
    assert workspace.blind("gg").unblind(between=(90, 110)).blinded_ranges == {"gg": ((110, 160),)}
    assert workspace.unblind().to_json() == s.spectrum()


def test_a_range_blinds_the_bins_that_it_touches_and_unblinds_those_within_it():
    workspace = hl.load(s.spectrum(bins=12)).blind("gg", between=(120, 131))
    assert workspace.blinded == {"gg": (4, 5, 6)}
    assert workspace.unblind(between=(119, 131)).blinded == {"gg": (6,)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": [0]}, "is unbinned. Give a range"),
        ({"between": (1, 2)}, "holds nothing of channel 'gg'"),
        ({"between": (130, 120)}, "the lower first"),
        ({"between": (120, 130), "bins": [1]}, "only one of them"),
    ],
)
def test_a_bad_range_is_refused(options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.load(s.spectrum()).blind("gg", **options)


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "test", "path": "/observations/0/events", "value": []},
        {"op": "remove", "path": "/observations/0/events/5000"},
        {"op": "copy", "from": "/observations/0/events/0", "path": "/channels/0/samples/0/data/0"},
        {"op": "copy", "from": "/observations/0", "path": "/observations/-"},
        {"op": "replace", "path": "/observations/0/blind/0/1", "value": 129},
        {"op": "remove", "path": "/observations/0/blind"},
        {"op": "replace", "path": "/observations/0", "value": {"name": "gg", "events": []}},
    ],
)
def test_no_patch_reads_the_events_or_narrows_the_range(operation):
    with pytest.raises(hl.WorkspaceError, match="Only `histlike unblind` lifts"):
        hl.load(TWINS[0], patches=[[operation]])


def test_a_patch_may_widen_the_range():
    wider = [{"op": "replace", "path": "/observations/0/blind/0/1", "value": 135}]
    assert hl.load(TWINS[0], patches=[wider]).blinded_ranges == {"gg": ((120, 135),)}


HELD = {"fixed": {"mass": 125}}
VERBS = {
    "fit": lambda w: hl.fit(w, fixed={"mu": 0, "mass": 125}),
    "limit": lambda w: hl.limit(w, **HELD),
    "yields": lambda w: hl.yields(w, background_only=True, **HELD),
    "check": lambda w: hl.check(w, **HELD),
    "bump_hunt": lambda w: hl.bump_hunt(w, "mass", points=3, toys=5, seed=1),
    "f_test": lambda w: hl.f_test(w, max_order=2, toys=5, seed=1),
    "bias": lambda w: hl.bias(w, toys=5, seed=1),
}


@pytest.mark.parametrize("verb", VERBS)
def test_no_result_tells_the_twins_apart(verb):
    first, second = (VERBS[verb](hl.load(twin)) for twin in TWINS)
    assert first.to_json() == second.to_json()


def test_the_sidebands_are_fitted():
    best = VERBS["fit"](hl.load(TWINS[0]))

    def nll(slope):
        norm = np.diff(np.exp(slope * np.array([100, 120, 130, 160])))[::2].sum() / slope
        return len(SIDEBANDS) * np.log(norm) - slope * sum(SIDEBANDS)

    slope = optimize.minimize_scalar(nll, bounds=(-0.1, -0.001), options={"xatol": 1e-9}).x
    parts = np.diff(np.exp(slope * np.array([100, 120, 130, 160])))
    assert best["slope"] == pytest.approx(slope, rel=1e-4)
    assert best["n_bkg"] == pytest.approx(len(SIDEBANDS) * parts.sum() / parts[::2].sum(), rel=1e-4)


def test_no_report_or_release_tells_the_twins_apart(tmp_path):
    written = []
    for number, twin in enumerate(TWINS):
        workspace = hl.load(
            twin, patches=[[{"op": "add", "path": "/parameters/2/fixed", "value": True}]]
        )
        folder = tmp_path / str(number)
        with pytest.raises(hl.HistlikeError, match="a release would show the data"):
            hl.publish(workspace, folder)
        hl.publish(workspace, folder, blind=True, workers=1)
        assert hl.verify(folder, workers=1)
        hl.report(workspace, folder / "report.html", workers=1)
        written.append({p.name: p.read_bytes() for p in folder.rglob("*") if p.is_file()})
    assert written[0] == written[1]


def test_the_commands_blind_and_unblind_a_range(histlike, tmp_path):
    hl.load(s.spectrum()).save(tmp_path / "open.json")
    histlike(
        "blind",
        tmp_path / "open.json",
        "-c",
        "gg",
        "--between",
        120,
        130,
        "-o",
        tmp_path / "b.json",
    )
    lifted = histlike("unblind", tmp_path / "b.json", "--range", 120, 125)
    assert lifted.json["observations"][0]["blind"] == [[125, 130]]
