"""Downloads, from a server on loopback that answers as HEPData and doi.org do."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from searches import as_bytes, background, patchset, run, signal, tar_bytes

import histlike as hl

ARCHIVE = tar_bytes({"b.json": background(), "p.json": patchset(background(), {(1, 2): signal(3)})})
DOI = "10.17182/hepdata.1.v2"
RESOURCE = "https://www.hepdata.net/record/resource/9?landing_page=true"


def record(*likelihoods, kind="HistFactory"):
    names = {"code.cxx": 1, "model.tar.gz": 3, "more.tar.gz": 4}
    return {
        "record": {"analyses": [{"type": kind, "filename": n} for n in likelihoods]},
        "resources_with_doi": [{"filename": n, "doi": f"{DOI}/r{i}"} for n, i in names.items()],
    }


PAGES = {
    "/record/1?format=json": record("model.tar.gz"),
    "/record/ins7?format=json": record("model.tar.gz"),
    "/record/1?format=json&version=2": record("model.tar.gz"),
    "/record/2?format=json": record("model.tar.gz", "more.tar.gz"),
    "/record/3?format=json": record(),
    "/record/5?format=json": record("model.tar.gz", kind="HS3"),
    "/record/6?format=json": {"record": {"analyses": [{"type": "HS3", "analysis": RESOURCE}]}},
    "/record/resource/9?landing_page=true": ARCHIVE,
    "/record/resource/9?view=true": ARCHIVE,
    f"/{DOI}/r1": 406,
    f"/{DOI}/r5": b"<html>Are you a robot?</html>",
    f"/{DOI}/r6": 503,
    f"/{DOI}/r7": ARCHIVE[:-30],
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page = PAGES.get(self.path, 404)
        if self.path == f"/{DOI}/r8":
            self.server.finished.wait()
        elif self.path == f"/{DOI}/r3":
            self.answer(302, b"", Location="/record/resource/9?landing_page=true")
        elif page is ARCHIVE and "application/x-tar" not in self.headers["Accept"]:
            self.answer(200, b"<html>The landing page</html>")
        else:
            self.answer(*((page, b"") if isinstance(page, int) else (200, as_bytes(page))))

    def answer(self, status, body, **headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    pytest.importorskip("pooch")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HISTLIKE_CACHE", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.finished = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("doi", "asked_again"),
    [
        (f"{DOI}/r3", 0),
        (f" https://doi.org/{DOI.upper()}/r3\n", 0),
        (f"doi:{DOI}", 0),
        ("10.17182/hepdata.1", 1),
        ("https://www.hepdata.net/record/ins7", 1),
        ("10.17182/hepdata.5", 1),
        ("10.17182/hepdata.6", 1),
        (RESOURCE, 0),
        ("https://www.hepdata.net/record/resource/9?view=true", 0),
        (f"https://doi.org/{DOI}/r3?view=true", 0),
    ],
)
def test_a_file_is_downloaded_once(server, doi, asked_again):
    path = hl.fetch(doi, server=server.url)
    assert path.read_bytes() == ARCHIVE
    assert len(hl.load_release(path)) == 1
    server.asked.clear()
    assert run("fetch", doi, "--server", server.url) == (0, f"{path}\n", "")
    assert len(server.asked) == asked_again


@pytest.mark.parametrize(
    ("doi", "message"),
    [
        ("10.1000/182", "not the DOI of a HEPData record"),
        (f"{DOI}/t1", "not the DOI of a HEPData record"),
        ("10.17182/hepdata.2", r"several likelihoods.*\n.*/r3 .*\n.*/r4"),
        ("10.17182/hepdata.3", "no file that is marked"),
        ("10.17182/hepdata.4", "There is nothing at"),
        (f"{DOI}/r1", "not an archive"),
        (f"{DOI}/r5", "may be a web page"),
        (f"{DOI}/r6", "503"),
        (f"{DOI}/r7", "nor a sound archive"),
        (f"{DOI}/r8", "silent for 0.5 s"),
    ],
)
def test_a_failure_is_explained_and_not_cached(server, tmp_path, doi, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.fetch(doi, server=server.url, timeout=0.5 if "silent" in message else 20)
    assert list(tmp_path.iterdir()) == []


def test_size_limit(server, monkeypatch):
    monkeypatch.setattr("histlike.searches.fetch.MAX_TOTAL_BYTES", 100)
    with pytest.raises(hl.HistlikeError, match="over the limit"):
        hl.fetch(f"{DOI}/r3", server=server.url)


def test_without_pooch(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(hl.HistlikeError, match=r"histlike\[fetch\]"):
        hl.fetch(f"{DOI}/r3", server=server.url)
