"""Damaged workspaces and files in JSON give a sound result or a `HistlikeError`."""

import io
import json
import zipfile
from contextlib import suppress

import helpers as h
import pytest
from fuzzing import fitted, search, shown
from kinds import KINDS
from mutations import damaged, mutated, resized
from searches import SEARCH, small_patchset, tar_bytes

import histlike as hl
from histlike.formats.hs3.writer import write_hs3
from histlike.publishing.package import RECORD


@pytest.mark.parametrize("kind", KINDS)
def test_workspaces(kind):
    document = KINDS[kind]()
    search(lambda random: fitted(hl.load(mutated(document, random))), 60)


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_numbers_in_other_verbs(kind):
    """Most other damage is refused at once, and so reaches no verb."""
    document = KINDS[kind]()

    def attempt(random):
        workspace = hl.load(resized(document, random))
        verb = random.choice([hl.cls, hl.significance, hl.interval, hl.yields, hl.pulls, hl.check])
        takes_poi = verb in (hl.cls, hl.significance, hl.interval)
        shown(verb(workspace, **{"poi": workspace.measurement().pois[0]} if takes_poi else {}))

    search(attempt, 15)


def test_formulas():
    document = h.read(h.EXAMPLES / "couplings.json")

    def attempt(random):
        fitted(hl.load(document | {"measurements": mutated(document["measurements"], random)}))

    search(attempt, 100)


@pytest.mark.parametrize("size", [1e18, 1e50])
def test_a_fit_ends_where_rounding_hides_every_gain(size):
    document = h.read(h.EXAMPLES / "counting.json")
    document["channels"][0]["samples"][0]["data"][0] = size
    with suppress(hl.FitError):
        assert hl.fit(hl.load(document).model())["mu"] * size < 100


@pytest.mark.parametrize("kind", ["control_region", "couplings", "unbinned"])
def test_hs3(kind):
    document = write_hs3(hl.load(KINDS[kind]()))[0]
    search(lambda random: fitted(hl.load(mutated(document, random))), 60)


def test_patches():
    base = hl.load(h.EXAMPLES / "control_region.json")
    patch = [
        *h.read(h.EXAMPLES / "heavy_signal.patch.json"),
        {"op": "copy", "from": "/channels/0", "path": "/channels/-"},
        {"op": "move", "from": "/channels/2", "path": "/spare"},
        {"op": "remove", "path": "/spare"},
        {"op": "test", "path": "/version", "value": "1.0.0"},
    ]
    search(lambda random: fitted(hl.load(base, patches=[mutated(patch, random)])), 100)


def test_patchsets(tmp_path):
    patchset, path = small_patchset(), tmp_path / "patchset.json"

    def attempt(random):
        path.write_text(json.dumps(mutated(patchset, random)))
        str(hl.grid(hl.load_release(SEARCH / "BkgOnly.json", path), workers=1))

    search(attempt, 60)


@pytest.mark.parametrize("name", ["couplings", "spectrum", "unfolding"])
def test_side_files(name):
    document, side = (h.read(h.EXAMPLES / f"{name}{end}") for end in (".json", ".meta.json"))
    search(lambda random: fitted(hl.load(document, side_file=mutated(side, random))), 30)


@pytest.mark.parametrize("kind", ["w", "w:gz", "w:bz2", "w:xz", "zip"])
def test_archives(kind, tmp_path):
    files = {"é/BkgOnly.json": h.read(SEARCH / "BkgOnly.json"), "é/set.json": small_patchset()}
    if kind == "zip":
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, document in files.items():
                archive.writestr(zipfile.ZipInfo(name), json.dumps(document), zipfile.ZIP_DEFLATED)
    content, path = buffer.getvalue() if kind == "zip" else tar_bytes(files, kind), tmp_path / "a"

    def attempt(random):
        path.write_bytes(damaged(content, random) if random.randrange(10) else content)
        hl.load_release(path)

    search(attempt, 60)


def test_the_record_of_a_release(tmp_path):
    folder = hl.publish({"m_1": h.EXAMPLES / "counting.json"}, tmp_path / "release").directory
    record = h.read(folder / RECORD)

    def attempt(random):
        (folder / RECORD).write_text(json.dumps(mutated(record, random)))
        result = shown(hl.verify(folder, workers=1))
        assert "has changed" in result.problems[0]
        if result.errors:
            raise hl.HistlikeError(result.errors[0])

    search(attempt, 50)


@pytest.mark.parametrize("job", ["grid", "toys"])
def test_a_damaged_resume_file_never_changes_a_number(job, tmp_path):
    path, model = tmp_path / "resume", hl.load(h.EXAMPLES / "counting.json").model()
    (tmp_path / "set.json").write_text(json.dumps(small_patchset()))
    release = hl.load_release(SEARCH / "BkgOnly.json", tmp_path / "set.json")

    def run():
        if job == "grid":
            return hl.grid(release, limits=True, resume=path, workers=1).to_json()
        return hl.cls(model, toys=20, seed=1, resume=path, workers=1).to_json()

    expected, content = run(), path.read_bytes()
    lines = [json.loads(line) for line in content.splitlines()]

    def attempt(random):
        text = "".join(json.dumps(line) + "\n" for line in mutated(lines, random))
        path.write_bytes(random.choice([text.encode(), damaged(content, random)]))
        assert run() == expected

    search(attempt, 40)


def test_a_damaged_file_of_toys_gives_some_of_its_toys_or_none(tmp_path):
    path, model = tmp_path / "toys", hl.load(h.EXAMPLES / "counting.json").model()
    whole = hl.cls(model, toys=20, seed=1, resume=path, workers=1)
    content = path.read_bytes()

    def attempt(random):
        path.write_bytes(damaged(content, random) if random.randrange(5) else content)
        found = shown(hl.cls(model, merge=[path], workers=1))
        assert found.toys.thrown < whole.toys.thrown or found.observed == whole.observed

    search(attempt, 40)


def test_predictions():
    model, given = hl.load(h.EXAMPLES / "unfolding.json"), h.read(h.EXAMPLES / "predictions.json")
    search(lambda random: shown(hl.unfold(model, predictions=mutated(given, random))), 25)
