"""What a workspace keeps when it goes from one command to the next without its side file."""

import helpers as h
import pyhf

import histlike as hl


def test_scaled_counts_stay_marked_through_pipes(histlike, tmp_path):
    source, piped = h.EXAMPLES / "counting.json", tmp_path / "piped.json"
    scaled = hl.load(source).scale(3.0)
    piped.write_text(histlike("scale", source, "--lumi", 3).stdout)
    piped.write_text(histlike("sort", piped).stdout)
    assert hl.fit(hl.load(piped)).to_json() == hl.fit(scaled.sort()).to_json()
    assert "scaled data" in histlike("cls", piped, "--table", "text").stdout
    (tmp_path / "piped.meta.json").write_text('{"title": "Its own"}')
    assert hl.load(piped).presentation.scaled_data
    assert hl.load(piped).digest() == scaled.sort().digest()


def test_pyhf_reads_scaled_counts_from_a_pipe(histlike):
    theirs = pyhf.Workspace(histlike("scale", h.EXAMPLES / "counting.json", "--lumi", 3).json)
    (counts,) = (each["data"] for each in h.read(h.EXAMPLES / "counting.json")["observations"])
    assert theirs.data(theirs.model(), include_auxdata=False) == [3 * n for n in counts]
