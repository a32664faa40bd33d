"""The ROOT files that conversions write, as uproot reads and writes them."""

import io

import numpy as np
import pytest

from histlike.formats.root_writer import RootHistogram, root_file

uproot = pytest.importorskip("uproot")
HISTOGRAMS = {
    "top": RootHistogram(
        [1.5, -2.0, 0.0], [0.5, 0.25, 0.0], [0.0, 1.0, 2.5, 7.0], title="m in GeV²"
    ),
    "SR/a/" + "long" * 80: RootHistogram([3.0]),
    "SR/b": RootHistogram([1e-300, 1e300]),
    "CR/a/nominal": RootHistogram([4.0, 5.0], [1.0, 2.0]),
}


def test_uproot_finds_every_histogram_in_its_folder():
    file = uproot.open(io.BytesIO(content := root_file(HISTOGRAMS)))
    assert set(file.keys(cycle=False)) == {*HISTOGRAMS, "SR", "SR/a", "CR", "CR/a"}
    for path, wanted in HISTOGRAMS.items():
        assert file[path].values().tolist() == wanted.values
        assert file[path].errors().tolist() == (wanted.errors or [0] * len(wanted.values))
    assert {"TH1D", "TH1", "TAxis"} <= file.file.streamers.keys()
    assert (file.file.fEND, content) == (len(content), root_file(HISTOGRAMS))


def test_a_histogram_has_the_bytes_that_uproot_gives_it():
    identify, (values, errors, edges, _, title) = uproot.writing.identify, HISTOGRAMS["top"]
    axis = identify.to_TAxis("xaxis", title, 3, 0.0, 7.0, np.array(edges, ">f8"))
    contents, variances = (np.array([0, *each, 0], ">f8") for each in (values, np.square(errors)))
    theirs = identify.to_TH1x(None, "", contents, -0.5, -0.5, -0.5, 0.0, 0.0, variances, axis)
    with uproot.recreate(stream := io.BytesIO(), compression=None) as file:
        file["top"] = theirs
        files = stream.getvalue(), root_file(HISTOGRAMS)
    keys = (uproot.open(io.BytesIO(each)).key("top") for each in files)
    wanted, found = (key.get_uncompressed_chunk_cursor()[0].raw_data.tobytes() for key in keys)
    assert found.hex(" ") == wanted.hex(" ")
