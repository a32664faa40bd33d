import json
import math
import subprocess
import sys

import pytest
from click.testing import CliRunner
from helpers import published, read
from pyhf.cli.patchset import cli as pyhf_patchset
from searches import SEARCH, background, patchset, run, signal, write_folder

import histlike as hl


@pytest.fixture
def document():
    return patchset(background(), {(300, 0): signal(5), (400, 100): signal(3)})


@pytest.fixture(scope="module", params=["example", "1Lbb"])
def files(request, tmp_path_factory):
    if request.param == "example":
        return SEARCH / "BkgOnly.json", SEARCH / "patchset.json", "signal_400_100"
    whole = read(published("1Lbb/patchset.json.gz"))
    whole["patches"] = whole["patches"][:3]
    contents = {"b.json": read(published("1Lbb/BkgOnly.json.gz")), "p.json": whole}
    folder = write_folder(tmp_path_factory.mktemp("1Lbb"), contents)
    return folder / "b.json", folder / "p.json", "C1N2_Wh_hbb_1000_100"


@pytest.mark.parametrize(
    "line",
    [
        "extract {p} --name {n}",
        "extract {p} --name {n} --with-metadata",
        "apply {b} {p} --name {n}",
        "verify {b} {p}",
        "inspect {p}",
    ],
)
def test_commands_print_what_pyhf_prints(files, line):
    arguments = [word.format(**dict(zip("bpn", files, strict=True))) for word in line.split()]
    theirs = CliRunner().invoke(pyhf_patchset, arguments)
    assert theirs.exit_code == 0
    same = run("patchset", *arguments) == (0, theirs.stdout, "")
    assert same  # and not the texts themselves, whose difference would take minutes to print


def test_commands_do_not_load_the_engine():
    code = (
        "import sys; from histlike.cli.app import app; "
        "app(['patchset', 'verify', *sys.argv[1:]], standalone_mode=False); "
        "sys.exit('llvmlite' in sys.modules)"
    )
    arguments = [SEARCH / "BkgOnly.json", SEARCH / "patchset.json"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"All good.")


def test_look_up_by_name_or_values(document):
    patches = hl.Patchset(document)
    assert patches["s_400_100"] is patches[400.0, 100] is patches[[400, 100]]
    assert patches.extract((300, 0)) == signal(5)
    with pytest.raises(hl.WorkspaceError, match="Did you mean 's_300_0'"):
        patches["s_300_1"]
    by_values = run("patchset", "extract", SEARCH / "patchset.json", "--values", "400, 100")
    assert json.loads(by_values.out) == hl.Patchset(SEARCH / "patchset.json").extract((400, 100))


def test_nothing_handed_out_is_shared(document):
    patches = hl.Patchset(document)
    document["patches"][0]["patch"].clear()
    patches.extract("s_300_0").clear()
    patches.metadata["digests"].clear()
    assert patches.extract("s_300_0") == signal(5)
    assert patches.metadata["digests"]


def test_every_digest_must_match(document):
    with pytest.raises(hl.WorkspaceError, match="sha256 digest"):
        hl.Patchset(document).apply(background(observed=51), "s_300_0")
    document["metadata"]["digests"]["md5"] = "0" * 32
    with pytest.raises(hl.WorkspaceError, match="md5 digest"):
        hl.Patchset(document).verify(background())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "s_300_0"}, "/patches/1/metadata/name: .* same name as patch number 0"),
        ({"values": [300.0, 0]}, "same values"),
        ({"values": [1]}, "has 1 value. Give one each for 'm1', 'm2'"),
        ({"values": [1, math.nan]}, "NaN"),
        ({"name": "a b"}, "letters, digits and underscores"),
    ],
)
def test_faults_are_placed(document, change, message):
    document["patches"][1]["metadata"] |= change
    with pytest.raises(hl.WorkspaceError, match=message):
        hl.Patchset(document)


def test_a_patchset_needs_a_digest(document):
    document["metadata"]["digests"] = {}
    with pytest.raises(hl.WorkspaceError, match="/metadata/digests: the patchset"):
        hl.Patchset(document)
    with pytest.raises(hl.WorkspaceError, match="found a workspace"):
        hl.Patchset(background())
