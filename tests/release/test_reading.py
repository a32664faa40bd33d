import gzip
import pickle
import tarfile
import zipfile

import pytest
from searches import as_bytes, background, patchset, signal, tar_bytes, write_folder

import histlike as hl
from histlike.searches import archive
from histlike.searches.documents import values_in

A, B = background(50, 50), background(20, 22)
LOOSE = {
    "top/README.md": b"text",
    "top/A/BkgOnly.json": A,
    "top/A/patch.s_1000_0.json": signal(2),
    "top/A/patch.s_300_0.json.gz": gzip.compress(as_bytes(signal(9))),
    "top/A/a_signal_workspace.json": B,
    "top/B/BkgOnly.json": B,
    "top/B/patch.s_300_0.json": signal(7),
    "__MACOSX/top/A/._patch.s_300_0.json": b"\0\5\26\7",
}


def yields(workspace):
    return [sample.nominal[0] for sample in workspace.channels[0].samples]


def packed(tmp_path, files, form):
    path = tmp_path / "release"  # with no suffix, as a download may be
    if form == "folder":
        write_folder(path, files)
    elif form == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as stream:
            for name, content in files.items():
                stream.writestr(name, as_bytes(content))
    else:
        path.write_bytes(tar_bytes(files, form))
    return path


@pytest.mark.parametrize("form", ["folder", "zip", "w:gz", "w:xz", "w"])
def test_loose_patches_in_every_form(tmp_path, form):
    release = pickle.loads(pickle.dumps(hl.load_release(packed(tmp_path, LOOSE, form))))
    assert (release.regions, release.labels, release.warnings) == (("A", "B"), ("m1", "m2"), ())
    assert [(p.name, p.values) for p in release] == [("s_300_0", (300, 0)), ("s_1000_0", (1000, 0))]
    assert yields(release.workspace("s_300_0", "B")) == [20, 7]
    assert yields(release.workspace((1000, 0))) == [50, 2]
    with pytest.raises(hl.HistlikeError, match="Name one of the regions"):
        release.workspace("s_300_0")


def test_patchsets_find_their_backgrounds_by_digest(tmp_path):
    files = {
        "bkg_1.json": B,
        "bkg_2.json": A,
        "high.json": patchset(A, {(1, 2): signal(3)}),
        "low.json": patchset(B, {(1, 2): signal(4)}),
    }
    release = hl.load_release(write_folder(tmp_path, files))
    assert [yields(release.workspace("s_1_2", r)) for r in ("high", "low")] == [[50, 3], [20, 4]]
    assert hl.load_release(tmp_path, regions=["low"]).regions == ("low",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"b.json": B, "p.json": patchset(A, {(1, 2): signal(3)})}, "digest"),
        ({"b.json": B}, "no patchset or patch file"),
        ({"patch.a_1.json": signal(1)}, "no background"),
        ({"a.json": A, "b.json": B, "patch.a_1.json": signal(1)}, "could be a patch for any"),
        ({k: v for k, v in LOOSE.items() if k != "top/B/BkgOnly.json"}, "no background .* beside"),
        (LOOSE | {"top/B/BkgOnly.json": b"{"}, "BkgOnly.json as JSON"),
        (LOOSE | {"top/B/BkgOnly.meta.json": b"{"}, "meta.json as JSON"),
        (LOOSE | {"top/B/s_300_0.json": signal(1)}, "name the same signal"),
    ],
)
def test_what_would_be_a_guess_is_refused(tmp_path, files, message):
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.load_release(packed(tmp_path, files, "w:gz"))


@pytest.mark.parametrize("form", ["w:gz", "w", "zip"])
@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_archive_never_loses_points_silently(tmp_path, form, damage):
    files = {"BkgOnly.json": A} | {f"patch.s_{i}.json": signal(i) for i in range(1, 40)}
    path = packed(tmp_path, files, form)
    content = path.read_bytes()
    middle = len(content) // 2 // (512 if form == "w" else 1) * (512 if form == "w" else 1)
    rest = b"" if damage == "cut" else b"x" * 100 + content[middle + 100 :]
    path.write_bytes(content[:middle] + rest)
    with pytest.raises(hl.WorkspaceError):
        hl.load_release(path)


@pytest.mark.parametrize("form", ["folder", "zip", "w:gz"])
def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch, form):
    path = packed(tmp_path, LOOSE | {"big.json.gz": gzip.compress(b" " * 10**5)}, form)
    monkeypatch.setattr(archive, "MAX_TOTAL_BYTES", 50_000)
    with pytest.raises(hl.WorkspaceError, match="more than the limit"):
        hl.load_release(path)


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
@pytest.mark.parametrize("before", [0, 1])
def test_an_oversized_tar_header_is_refused(tmp_path, form, mode, before):
    with tarfile.open(path := tmp_path / "long.tar", mode, format=form) as tar:
        for name in ["short"] * before + ["x" * 2**21]:
            tar.addfile(tarfile.TarInfo(name))
    with pytest.raises(hl.WorkspaceError, match="header over the limit"):
        hl.load_release(path)


def test_a_tar_member_may_be_larger_than_a_header(tmp_path):
    content = b" " * 3 * 2**20 + b"{}"
    path = packed(tmp_path, {"x" * 200 + ".json": content}, "w:gz")
    assert list(archive.all_files(path).values()) == [content]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sbottom_1300_205_60", (1300, 205, 60)),
        ("C1N2_WZ_300p0_12p5_3L", (300, 12.5)),
        ("scan_-1.5_2", (-1.5, 2)),
        ("stop-800-100", (800, 100)),
        ("Zprime_m500GeV", (500,)),
        ("signal", ()),
    ],
)
def test_values_in_names(name, values):
    assert values_in(name) == values


def test_a_lone_label_is_not_taken_for_its_letters(tmp_path):
    with pytest.raises(hl.HistlikeError, match="2 values, and the labels are 'ab'"):
        hl.load_release(write_folder(tmp_path, LOOSE), labels="ab")


def test_conditions_and_labels(tmp_path):
    release = hl.load_release(write_folder(tmp_path, LOOSE), labels=["a", "b"])
    assert [point.name for point in release.where("a-b > 300", "b=0")] == ["s_1000_0"]
    for text, message in [("c=1", "no label 'c'"), ("a=x", "not a number"), ("a=7", "No point")]:
        with pytest.raises(hl.HistlikeError, match=message):
            release.where(text)


BLIND = {"channels": {"SR": {"blind": True}}}


@pytest.mark.parametrize("form", ["folder", "zip"])
@pytest.mark.parametrize(
    "marked",
    [
        {"z.json": A, "z.meta.json": BLIND},
        {"z.json": hl.load(A).blind("SR").to_json()},
        {"old/z.json": hl.load(background(50, 61)).blind("SR").sort().to_json()},
        {"full.json": hl.load(A, patches=[signal(3)]).blind("SR").to_json()},
    ],
)
def test_the_marks_of_any_copy_of_a_background_count(tmp_path, form, marked):
    files = {"BkgOnly.json": A, "patchset.json": patchset(A, {(1, 2): signal(3)})}
    release = hl.load_release(packed(tmp_path, files | marked, form))
    assert release.workspace("s_1_2").blinded == {"SR": (0,)}


def test_another_region_is_no_copy(tmp_path):
    release = hl.load_release(write_folder(tmp_path, LOOSE | {"top/B/BkgOnly.meta.json": BLIND}))
    assert [bool(each.blinded) for each in release.backgrounds.values()] == [False, True]


@pytest.mark.parametrize("form", ["folder", "zip"])
@pytest.mark.parametrize("name", ["background.meta.json", "BkgOnly_meta.json"])
def test_a_side_file_that_no_workspace_reads_must_not_hold_marks(tmp_path, form, name):
    files = {"BkgOnly.json": A, "patchset.json": patchset(A, {(1, 2): signal(3)}), name: BLIND}
    with pytest.raises(hl.WorkspaceError, match=f"{name} blinds 'SR', but is not read"):
        hl.load_release(packed(tmp_path, files, form))


def test_a_digest_mismatch_is_passed_only_on_request(tmp_path, histlike):
    patches = patchset(B, {(1, 2): signal(3)})
    write_folder(tmp_path, {"BkgOnly.json": A, "patchset.json": patches})
    refused = histlike("grid", tmp_path)
    assert (refused.status, "--ignore-digest" in refused.stderr) == (1, True)
    found = histlike("grid", tmp_path, "--ignore-digest", "--workers", 1).json
    patched = hl.Patchset(patches).apply(A, "s_1_2", ignore_digest=True)
    assert found["points"][0]["CLs_obs"] == hl.cls(hl.load(A, patches=[signal(3)]).model()).observed
    assert all("ignored, as asked" in each[-1] for each in (found["warnings"], patched.warnings))
    write_folder(tmp_path, {"BkgOnly2.json": background(7, 7)})
    assert "could be a patch for any of" in histlike("grid", tmp_path, "--ignore-digest").stderr
