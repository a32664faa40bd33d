"""Each command writes what its method returns, reports its effect, and shows no blinded count."""

import edit_models as m
import pytest

import histlike as hl

COMMANDS = {
    "rebin -c SR --edges 0,40,200 --drop 0": lambda w: w.rebin("SR", edges=[0, 40, 200], drop=[0]),
    "rebin --mc-precision 0.06 --min-yield 9 -s top": (
        lambda w: w.rebin(mc_precision=0.06, min_yield=9, samples="top")
    ),
    "smooth -m Jets -s top --bandwidth 3": lambda w: w.smooth("Jets", samples="top", bandwidth=3),
    "symmetrize -c SR --method up": lambda w: w.symmetrize(method="up", channels="SR"),
    "decorrelate -m JES --by shape-norm": lambda w: w.decorrelate("JES", by="shape-norm"),
    "merge-samples -s w -s z --into V": lambda w: w.merge_samples(["w", "z"], into="V"),
    "scale --lumi 2 -m Jets=0.5 --mc-stat 0 -s w=3": (
        lambda w: w.scale(2, systematics={"Jets": 0.5}, mc_stat=0, samples={"w": 3})
    ),
    "rename -c * *_1": lambda w: w.rename(channels={"*": "*_1"}),
    "combine in.json in.json --prefix-channels --correlate jets=JES --correlate k --separate mu": (
        lambda w: w.combine(
            w, w, prefix_channels=True, correlate={"jets": "JES", "k": []}, separate="mu"
        )
    ),
}


@pytest.mark.parametrize("line", COMMANDS)
def test_commands(histlike, tmp_path, monkeypatch, line):
    def run(count):
        (folder := tmp_path / str(count)).mkdir()
        monkeypatch.chdir(folder)
        document = m.search(0)
        document["observations"][1]["data"][4] = count
        workspace = m.loaded(document).blind("SR", bins=[4])
        workspace.save("in.json")
        before = workspace.to_json()
        done = histlike(*line.split(), "in.json", "-o", "out.json", "--effect")
        assert done.status == 0, done.stderr
        written, wanted = hl.load("out.json"), COMMANDS[line](workspace)
        assert (written.to_json(), written.presentation) == (wanted.to_json(), wanted.presentation)
        assert workspace.to_json() == hl.load("in.json").to_json() == before
        assert written.blinded
        return done.stderr, written.digest()

    first = run(3)
    assert "Effect on the results" in first[0]
    assert first == run(300)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("scale -m JES", 2, "has no factor"),
        ("rebin --edges 0,x", 2, "is not a number"),
        ("rebin --drop 3-1", 2, "--drop"),
        ("rebin --merge 2 -o in.json", 1, "in.json"),
        ("decorrelate -m JES --by chanel", 1, "Did you mean 'channel'"),
    ],
)
def test_bad_usage(histlike, tmp_path, monkeypatch, line, status, message):
    monkeypatch.chdir(tmp_path)
    hl.load(m.search(0)).save("in.json")
    done = histlike(*line.split(), "in.json")
    assert done.status == status
    assert message in done.stderr


def test_the_effect_of_combining_hides_what_another_workspace_blinds(histlike, tmp_path):
    def report(count):
        document = m.search(0)
        document["observations"][1]["data"][4] = count
        files = tmp_path / f"open{count}.json", tmp_path / f"blind{count}.json"
        hl.load(document).save(files[0])
        hl.load(document).blind("SR", bins=[4]).save(files[1])
        done = histlike("combine", *files, "--join", "outer", "--effect")
        assert done.status == 0, done.stderr
        return done.stderr

    assert report(3) == report(300)
