"""Publishing, against pyhf, HEPData's validator and a published search."""

import copy
import json
import math
import os
import tarfile
from pathlib import Path

import helpers as h
import pyhf
import pytest
import yaml
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from hypothesis import assume, given
from searches import write_folder
from strategies import workspaces

import histlike as hl
from histlike.publishing import package, split

BLIND = {"channels": {"SR": {"blind": True}}}


def point(mass, *, observed=(53, 41), top=(50.0, 40.0), parameters=(), poi="mu"):
    stat = h.staterror("stat", [2.0, 1.5])
    signal = h.sample(
        f"stop_{mass}", [4000 / mass, 7.0], h.normfactor(poi), h.normsys("xs", 1.1, 0.9), stat
    )
    k = h.normfactor("k")
    return h.workspace(
        h.channel(
            "SR", observed, signal, h.sample("top", top, k, stat, h.normsys("JES", 1.05, 0.96))
        ),
        h.channel("CR", [410], h.sample("top", [400.0], k)),
        parameters=parameters,
        poi=poi,
    )


@pytest.fixture
def points(tmp_path):
    files = {f"stop_{m}_{n}.json": point(m) for m, n in [(1000, 1), (500, 22.5), (700, 1)]}
    return write_folder(tmp_path / "points", files)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "release"


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def record(folder):
    return {p["name"]: p["results"] for p in h.read(folder / "results.json")["points"]}


def test_pyhf_gets_back_each_workspace_and_its_recorded_cls(points, out, histlike):
    result = histlike("publish", *points.iterdir(), "-o", out, "--labels", "stop,lsp").json
    assert list(record(out)) == ["stop_500_22p5", "stop_700_1", "stop_1000_1"]
    assert result["points"]["stop_500_22p5"] == [500, 22.5]
    patchset, background = (
        pyhf.PatchSet(h.read(out / "patchset.json")),
        h.read(out / "BkgOnly.json"),
    )
    assert patchset.labels == ["stop", "lsp"]
    assert "stop" not in json.dumps(background)
    for patch in patchset:
        rebuilt = patchset.apply(background, patch.name)  # which verifies the digest
        assert dict(rebuilt) == point(patch.values[0])
        model = pyhf.Workspace(background).model(patches=[patch])  # as `pyhf cls --patch` does
        cls = pyhf.infer.hypotest(1.0, rebuilt.data(model), model)
        recorded = record(out)[patch.name]["CLs_obs"]
        assert cls == pytest.approx(recorded["value"], abs=recorded["tolerance"])


def test_a_measurement_is_recorded_with_its_closed_forms(out):
    samples = h.sample("s", [100.0], h.normfactor()), h.sample("b", [300.0])
    hl.publish(h.workspace(h.channel("SR", [420], *samples)), out)
    found = {key: entry["value"] for key, entry in record(out)["signal"].items()}

    def t(mu):
        return 2 * (300 + 100 * mu - 420 + 420 * math.log(420 / (300 + 100 * mu)))

    assert found["fit:mu"] == pytest.approx(1.2, abs=1e-4)
    assert [t(found["lower:mu"]), t(found["upper:mu"])] == pytest.approx([1, 1], abs=1e-3)
    assert found["z_obs"] == pytest.approx(math.sqrt(t(0)), rel=1e-5)


def test_several_pois_and_a_channel_of_signal_alone(out):
    document = h.workspace(
        h.channel("A", [30], h.sample("a", [20.0], h.normfactor("mu_a"))),
        h.channel("B", [70], h.sample("b", [20.0], h.normfactor("mu_b")), h.sample("bkg", [50.0])),
        poi="mu_a mu_b",
    )
    hl.publish(document, out)
    found = record(out)["signal"]
    assert [found[f"fit:mu_{x}"]["value"] for x in "ab"] == pytest.approx([1.5, 1], abs=1e-3)
    assert hl.diff(hl.load_release(out).workspace("signal"), document).same
    assert hl.verify(out)


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The validator leaves its files open.
@pytest.mark.parametrize("inspire", [None, 1234567])
@pytest.mark.parametrize("several", [False, True])
def test_hepdata_accepts_the_submission(points, out, inspire, several):
    title = "HS3: <b>yes</b>\n- 1-2"
    hl.publish(points if several else points / "stop_700_1.json", out, inspire=inspire, title=title)
    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    assert validator.validate(directory=str(out / "hepdata")), validator.get_messages()
    head = next(yaml.safe_load_all((out / "hepdata/submission.yaml").read_text()))
    assert ("record_ids" in head) == bool(inspire)
    assert "<b>" not in head["comment"] + (out / "README.md").read_text(encoding="utf-8")
    column = yaml.safe_load((out / "hepdata/cls.yaml").read_text())["dependent_variables"][0]
    assert column["header"]["name"] == "CLs, observed"
    assert [v["value"] for v in column["values"]] == [
        r["CLs_obs"]["value"] for r in record(out).values()
    ]


def test_the_bytes_depend_on_no_order_time_or_place(points, tmp_path, monkeypatch):
    files = sorted(points.iterdir())
    first = hl.publish(files, tmp_path / "a", workers=1)
    monkeypatch.setattr("time.time", lambda: 86400.0)
    hl.publish(reversed(files), tmp_path / "b", workers=2)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    with tarfile.open(first.archive) as archive:
        assert {(each.mtime, each.uid, each.uname) for each in archive} == {(0, 0, "")}


def test_the_inspire_number_can_be_added_later(points, out, tmp_path):
    assert "no INSPIRE number" in hl.publish(points, out).warnings[-1]
    assert h.read(out / "patchset.json")["metadata"]["references"] == {"hepdata": "ins0000000"}
    hl.publish(out, out, inspire="ins1234567", overwrite=True)
    hl.publish(points, tmp_path / "direct", inspire=1234567)
    assert contents(out) == contents(tmp_path / "direct")
    with pytest.raises(hl.HistlikeError, match="only the title and the INSPIRE number"):
        hl.publish(out, tmp_path / "other", cl=0.9)
    (out / "README.md").write_text("edited")
    with pytest.raises(hl.HistlikeError, match=r"has changed .* 'README.md'"):
        hl.publish(out, tmp_path / "other", inspire=1234567)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"top": (50.0, 40.5)},
            r"channel 'SR', sample 'top': yields changed from 40.0 to 40.5 at \[1\]",
        ),
        ({"observed": (53, 4321)}, "channel 'SR': observed changed\n"),
        ({"parameters": [{"name": "JES", "fixed": True}]}, "fixed 'JES' changed"),
        ({"parameters": [{"name": "JEZ", "fixed": True}]}, "Did you mean 'JES'"),
    ],
)
def test_a_background_that_differs_is_named(points, out, changes, words):
    write_folder(points, {"stop_800_1.json": point(800, **changes)})
    with pytest.raises(hl.WorkspaceError, match=words) as error:
        hl.publish(points, out)
    assert "stop_800_1.json" in str(error.value)
    assert not out.exists()


def test_points_may_differ_in_order_and_in_the_settings_of_their_signal(out):
    shuffled = point(600)
    shuffled["channels"].reverse()
    shuffled["channels"][1]["samples"].reverse()
    given = {
        "a_500": point(500),
        "a_600": shuffled,
        "a_700": point(700, poi="mu_700", parameters=[{"name": "mu_700", "bounds": [[0, 50]]}]),
    }
    assert "'a_700' also change a measurement" in hl.publish(given, out).warnings[0]
    release = hl.load_release(out)
    assert all(hl.diff(release.workspace(name), each).same for name, each in given.items())


def test_a_patch_that_does_not_give_its_input_back_stops_all(points, out, monkeypatch):
    honest = split._operations

    def lossy(*arguments):
        operations = copy.deepcopy(list(honest(*arguments)))
        operations[0]["value"]["modifiers"].pop(1)
        return operations

    monkeypatch.setattr(split, "_operations", lossy)
    with pytest.raises(hl.WorkspaceError, match=r"(?s)does not give back.*normsys 'xs' removed"):
        hl.publish(points, out)


@given(workspaces())
def test_any_workspace_is_split_and_put_together(document):
    names = [s["name"] for c in document["channels"] for s in c["samples"]]
    try:
        parts = split.split({"p": document}, names[:1], None, None)
    except hl.WorkspaceError as error:
        assume("leaves no background" not in str(error))
        raise
    assert names[0] not in [s["name"] for c in parts.background["channels"] for s in c["samples"]]
    before = hl.load(document).model()
    after = hl.load(parts.background, patches=[parts.patches["p"]]).model()
    assert (after.labels, after.twice_nll()) == (before.labels, before.twice_nll())


def test_blinded_and_unused_counts_stay_out(points, out, histlike):
    for file in list(points.iterdir()):
        document = point(500, observed=(98765, 41))
        document["observations"].append({"name": "VR", "data": [43219]})
        file.write_text(json.dumps(document))
    write_folder(points, {"stop_700_1.meta.json": BLIND})  # not the first point's
    refused = histlike("publish", *points.iterdir(), "-o", out)
    assert (refused.status, out.exists()) == (1, False)
    assert "blinds 'SR'" in refused.stderr
    assert histlike("publish", points, "-o", out, "--blind").status == 0
    observations = h.read(out / "BkgOnly.json")["observations"]
    assert observations == [
        {"name": "SR", "data": [50, 40], "blind": True},
        {"name": "CR", "data": [410]},
    ]
    assert not any(key.endswith("_obs") for each in record(out).values() for key in each)
    assert "This release is blind" in (out / "README.md").read_text(encoding="utf-8")
    assert hl.verify(out / "hepdata/likelihoods.tar.gz")


def test_a_stray_side_file_is_not_ignored(points, out):
    write_folder(points, {"search.meta.json": BLIND})
    with pytest.raises(hl.HistlikeError, match="belongs to none of the workspaces"):
        hl.publish(points, out)
    with pytest.raises(hl.HistlikeError, match="blinds 'SR'"):
        hl.publish(points, out, side_file=points / "search.meta.json")


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize("step", ["write", "rename"])
def test_a_failure_leaves_all_as_it_was(tmp_path, out, monkeypatch, existing, failure, step):
    if existing:
        hl.publish(point(500), out)
    before, names = contents(tmp_path), sorted(tmp_path.iterdir())
    write, rename = package.write_atomically, Path.rename

    def fail():
        raise failure

    if step == "write":
        monkeypatch.setattr(
            package, "write_atomically", lambda p, c: fail() if p.suffix == ".gz" else write(p, c)
        )
    else:
        monkeypatch.setattr(
            Path, "rename", lambda p, to: fail() if p.suffix == ".tmp" else rename(p, to)
        )
    with pytest.raises((KeyboardInterrupt, hl.HistlikeError)):
        hl.publish(point(700), out, overwrite=True)
    assert (contents(tmp_path), sorted(tmp_path.iterdir())) == (before, names)


def test_only_a_release_is_overwritten_and_only_on_request(points, out):
    hl.publish(point(500), out)
    with pytest.raises(hl.HistlikeError, match="--overwrite"):
        hl.publish(points, out)
    hl.publish(points, out, overwrite=True)
    assert len(record(out)) == 3
    assert sorted(os.listdir(out.parent)) == ["points", "release"]  # noqa: PTH208
    (out / ".notes").write_text("mine")
    for folder in out, points:
        with pytest.raises(hl.HistlikeError, match="which no release has"):
            hl.publish(points, folder, overwrite=True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a/300_50/ws.json", "a/400_50/ws.json"], {"300_50": (300, 50), "400_50": (400, 50)}),
        (["c_-1.json", "c_1.json"], {"c_neg1": (-1,), "c_1": (1,)}),
        (["m300GeV.json", "m400GeV.json"], {"m300GeV": (300,), "m400GeV": (400,)}),
        (["wino.json", "higgsino 2.json"], {"wino": ("wino",), "higgsino_2": ("higgsino_2",)}),
    ],
)
def test_points_are_named_after_their_files(tmp_path, out, names, expected):
    write_folder(tmp_path, dict.fromkeys(names, point(500)))
    assert hl.publish([tmp_path / name for name in names], out).points == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--inspire", "2004.14060"], "seven digits"),
        (["--labels", "m"], "need 1 number in each name"),
        (["--labels", "m(t),m2"], "distinct words"),
        (["--signal", "tpo"], "No sample matches the signal 'tpo'"),
        (["--signal", "*"], "leaves no background"),
        (["--blind"], "there are none"),
        (["--tolerance", "nan"], "Give a fraction"),
        (["--measurement", "other"], "no measurement 'other'"),
        ([h.EXAMPLES / "search/BkgOnly.json"], "There is no signal in"),
    ],
)
def test_bad_options_are_explained(points, out, histlike, options, words):
    run = histlike("publish", points, "-o", out, *options)
    assert (run.status, out.exists()) == (1, False)
    assert words in run.stderr


def test_a_slice_of_a_published_search_makes_the_round_trip(out):
    original = hl.load_release(h.published("1Lbb/1Lbb-likelihoods.tar.gz")).where(
        "m1=700", "m2>=300"
    )
    hl.publish({p.name: original.workspace(p) for p in original}, out)
    assert hl.load(out / "BkgOnly.json").digest() == original.backgrounds["main"].digest()
    ours = hl.grid(out)
    assert len(ours) == len(original) > 1
    for theirs in hl.grid(original):
        assert ours[theirs.values].cls.observed == theirs.cls.observed
    background = h.read(out / "BkgOnly.json")
    background["channels"][5]["samples"][0]["data"][0] += 0.5
    (out / "BkgOnly.json").write_text(json.dumps(background))
    problems = hl.verify(out).problems
    assert problems[0] == "BkgOnly.json has changed."
    assert any(problem.startswith("CLs_obs of 'C1N2_Wh_hbb_700_300'") for problem in problems)


def test_bins_that_any_input_blinds_are_replaced_and_not_compared(out):
    sources = {"s_1": point(500, observed=(98765, 41))}
    sources["s_2"] = hl.load(point(600, observed=(43219, 41))).blind("SR", bins=[0])
    hl.publish(sources, out, blind=True, workers=1)
    observation = h.read(out / "BkgOnly.json")["observations"][0]
    assert observation == {"name": "SR", "data": [50, 41], "blind": [0]}
    assert hl.verify(out, workers=1)


def test_a_validation_region_is_left_out_of_a_release_that_pyhf_reads(out):
    result = hl.publish(h.CASES / "validation-region.json", out, workers=1)
    assert "The validation regions 'VR' are not fitted, and are not published." in result.warnings
    background = pyhf.Workspace(h.read(out / "BkgOnly.json"))
    full = pyhf.PatchSet(h.read(out / "patchset.json")).apply(background, "validation_region")
    assert full.channels == ["CR", "SR"]
    limit = record(out)["validation_region"]["limit_obs"]["value"]
    assert limit == pytest.approx(1.52787, abs=2e-3)  # from pyhf, without that region
    assert hl.verify(out, workers=1)


def test_inputs_must_agree_on_the_validation_regions(out):
    marked = hl.load(point(600), side_file={"channels": {"CR": {"role": "validation"}}})
    with pytest.raises(hl.WorkspaceError, match="has 'CR' as a validation region"):
        hl.publish({"s_1": point(500), "s_2": marked}, out)


def test_clipping_is_published(out):
    sources = {"s_1": point(500), "s_2": point(600)}
    for document in sources.values():
        document["channels"][0]["clip_samples"], document["version"] = True, "histlike-1"
    hl.publish(sources, out, workers=1)
    assert [each.clip_samples for each in hl.load(out / "BkgOnly.json").channels] == [False, True]
    assert "histlike's extension" in (out / "README.md").read_text(encoding="utf-8")
    del sources["s_2"]["channels"][0]["clip_samples"]
    with pytest.raises(hl.WorkspaceError, match="channel 'SR': clip_samples changed"):
        hl.publish(sources, out, overwrite=True)
