"""Damaged input works or raises `HistlikeError`. HISTLIKE_FUZZ=50 searches 50 times as long."""

import io
import json
import os
import zipfile
from contextlib import suppress
from random import Random

import helpers as h
import pytest
from mutations import damaged, mutated
from searches import tar_bytes

import histlike as hl
from histlike.formats.hs3.writer import write_hs3
from histlike.publishing.package import RECORD

EFFORT = int(os.environ.get("HISTLIKE_FUZZ", "1"))
SEARCH = h.EXAMPLES / "search"


def search(attempt, count):
    """Report a seed for each kind of fault. Some damage must pass, and some must be refused."""
    faults, outcomes = {}, set()
    for seed in range(count * EFFORT):
        try:
            attempt(Random(seed))
            outcomes.add("passed")
        except hl.HistlikeError:
            outcomes.add("refused")
        except Exception as error:
            place = pytest.ExceptionInfo.from_exception(error).traceback
            ours = [each for each in place if "histlike" in each.path.parts] or place
            where = f"{type(error).__name__} at {ours[-1].path.name}:{ours[-1].lineno + 1}"
            faults.setdefault(where, f"seed {seed}: {error!r:.120}")
    assert not faults, "\n".join(f"{where}, {what}" for where, what in faults.items())
    assert outcomes == {"passed", "refused"}


def fitted(workspace):
    result = hl.fit(workspace.model())
    json.dumps(result.to_json(), allow_nan=False)
    str(result)


def small_patchset():
    patchset = h.read(SEARCH / "patchset.json")
    return patchset | {"patches": patchset["patches"][:2]}


@pytest.mark.parametrize("name", ["counting", "control_region", "couplings", "spectrum"])
def test_workspaces(name):
    document = h.read(h.EXAMPLES / f"{name}.json")
    search(lambda random: fitted(hl.load(mutated(document, random))), 60)


def test_formulas():
    document = h.read(h.EXAMPLES / "couplings.json")

    def attempt(random):
        fitted(hl.load(document | {"measurements": mutated(document["measurements"], random)}))

    search(attempt, 100)


@pytest.mark.parametrize("size", [1e18, 1e151])
def test_a_fit_ends_where_rounding_hides_every_gain(size):
    document = h.read(h.EXAMPLES / "counting.json")
    document["channels"][0]["samples"][0]["data"][0] = size
    with suppress(hl.FitError):
        assert hl.fit(hl.load(document).model())["mu"] * size < 100


def test_hs3():
    document = write_hs3(hl.load(h.EXAMPLES / "control_region.json"))[0]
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


@pytest.mark.parametrize("name", ["couplings", "spectrum"])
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
        result = hl.verify(folder, workers=1)
        json.dumps(result.to_json(), allow_nan=False)
        assert "has changed" in result.problems[0]
        str(result)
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
