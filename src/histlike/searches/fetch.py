"""Downloading a likelihood from HEPData.

The addresses are those of https://www.hepdata.net/formats. A record's JSON lists its files. A
file's DOI leads to a page that answers with the file itself if asked for its media type.
The address of a resource gives the file if it ends in ?view=true.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from histlike._util.arguments import checked
from histlike._util.errors import HistlikeError, WorkspaceError, require
from histlike._util.files import FilePath, expanded, read_json
from histlike._util.values import Json, member
from histlike.searches.archive import MAX_TOTAL_BYTES, holds_files, json_files

_HEPDATA, _RESOLVER = "https://www.hepdata.net", "https://doi.org"
_ACCEPT = "application/x-tar, application/zip, application/json"
_DOI = re.compile(
    r"(doi:\s*|(https?://)?(dx\.|www\.)?doi\.org/)?10\.17182/hepdata\.(?P<record>\d{1,12})"
    r"(\.v(?P<version>\d{1,4})(/r(?P<file>\d{1,6}))?)?/?",
    re.ASCII,
)
_RECORD = re.compile(
    r"((https?://)?(www\.)?hepdata\.net/record/|(?=ins))(?P<record>(ins)?\d{1,12})/?"
    r"(\?version=(?P<version>\d{1,4}))?",
    re.ASCII,
)
_RESOURCE = re.compile(
    r"(https?://)?(www\.)?hepdata\.net/record/resource/(?P<resource>\d{1,12})/?"
    r"(\?(view|landing_page)=true)?",
    re.ASCII,
)
_LIKELIHOOD_TYPES = ("histfactory", "hs3")


@checked
def fetch(
    doi: str, *, cache: FilePath | None = None, timeout: float = 30, server: str | None = None
) -> Path:
    """Return the path of a HEPData likelihood, downloading it unless it is in the cache.

    - `doi`: that of a file (10.17182/hepdata.90607.v3/r3), or of a record with one likelihood
      (10.17182/hepdata.90607, or ins1755298), or a file's address at hepdata.net/record/resource/.
    - `cache`: the folder for downloads. By default it is $HISTLIKE_CACHE, or the user's cache.
    - `timeout`: how many seconds the server may stay silent.
    - `server`: a mirror to ask in place of both HEPData and doi.org.

    A file or a record's version that is in the cache needs no network. If a record has no
    likelihood, or several, the error lists the DOIs to choose from.
    """
    text = doi.strip().lower().removesuffix("?view=true")
    match = _DOI.fullmatch(text) or _RECORD.fullmatch(text) or _RESOURCE.fullmatch(text)
    if match is None:
        raise HistlikeError(
            f"{doi!r} is not the DOI of a HEPData record or of one of its files. Give one like "
            "10.17182/hepdata.90607 or 10.17182/hepdata.90607.v3/r3, or a file's address at "
            "hepdata.net/record/resource/."
        )
    if not 0 < timeout < 1e6:
        raise HistlikeError(f"The time-out is {timeout}. Give a positive number of seconds.")
    folder = Path(
        cache or os.environ.get("HISTLIKE_CACHE") or require("pooch", "fetch").os_cache("histlike")
    )
    client = _Client(expanded(folder), timeout, server and server.rstrip("/"))
    if match.re is not _RESOURCE and not match.groupdict().get("file"):
        record = client.record(match["record"], match["version"])
        match = _likelihood_of(record, text, is_latest=not match["version"])
    if match.re is _RESOURCE:
        return client.resource(match["resource"])
    return client.file(*match.group("record", "version", "file"))


def _likelihood_of(record: Json, asked: str, is_latest: bool) -> re.Match[str]:
    """Return the DOI or address of the one file in a record that is marked as a likelihood."""
    analyses = member(member(record, "record"), "analyses") or []
    marked = [a for a in analyses if str(member(a, "type")).lower() in _LIKELIHOOD_TYPES]
    files = [
        (member(file, "filename"), match)
        for file in member(record, "resources_with_doi") or []
        if (match := _DOI.fullmatch(str(member(file, "doi")))) and match["file"]
    ]
    names = [member(each, "filename") for each in marked]
    # The marks are those of the latest version, whose files without a DOI have only an address.
    addresses = [
        (member(each, "filename"), match)
        for each in marked
        if is_latest and (match := _RESOURCE.fullmatch(str(member(each, "analysis")).lower()))
    ]
    likelihoods = [(name, match) for name, match in files if name in names] or addresses
    if len(likelihoods) == 1:
        return likelihoods[0][1]
    found = "several likelihoods" if likelihoods else "no file that is marked as HistFactory or HS3"
    choices = "".join(f"\n  {match[0]}  {name!r}" for name, match in likelihoods or files)
    advice = f" Give one of these:{choices}" if choices else ""
    raise HistlikeError(f"The record {asked} has {found}.{advice}")


@dataclass(frozen=True)
class _Client:
    cache: Path
    timeout: float
    server: str | None

    def record(self, record: str, version: str | None) -> Json:
        url = f"{self.server or _HEPDATA}/record/{record}?format=json"
        if version:
            path = self.cache / f"hepdata.{record}.v{version}.record.json"
            return read_json(self._retrieve(f"{url}&version={version}", path, read_json))
        with TemporaryDirectory() as scratch:  # The latest version may change, so it is not kept.
            return read_json(self._retrieve(url, Path(scratch, "record.json"), read_json))

    def file(self, record: str, version: str, number: str) -> Path:
        url = f"{self.server or _RESOLVER}/10.17182/hepdata.{record}.v{version}/r{number}"
        return self._retrieve(url, self.cache / f"hepdata.{record}.v{version}.r{number}", _check)

    def resource(self, number: str) -> Path:
        url = f"{self.server or _HEPDATA}/record/resource/{number}?view=true"
        return self._retrieve(url, self.cache / f"hepdata.resource.{number}", _check)

    def _retrieve(self, url: str, path: Path, check: Callable[[Path], object]) -> Path:
        """Download to `path`, unless it exists. A download that fails `check` is not kept."""
        pooch = require("pooch", "fetch")

        def download(url: str, draft: str, _: object) -> None:
            get, headers = require("requests", "fetch").get, {"Accept": _ACCEPT}
            with get(url, headers=headers, timeout=self.timeout, stream=True) as response:
                response.raise_for_status()
                _save(response.iter_content(2**16), Path(draft), url)
            try:
                check(Path(draft))
            except WorkspaceError:
                raise HistlikeError(
                    f"{url} sent neither JSON nor a sound archive of it. It may be a web page: "
                    "open the address in a browser, and download the file from there."
                ) from None

        logger = pooch.get_logger()
        was_disabled, logger.disabled = logger.disabled, True  # Its advice is for programmers.
        try:
            return Path(pooch.retrieve(url, None, path.name, path.parent, downloader=download))
        except OSError as error:  # The errors of requests are OSErrors too.
            raise HistlikeError(self._explain(error, url)) from None
        finally:
            logger.disabled = was_disabled

    def _explain(self, error: OSError, url: str) -> str:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == 404:
            return f"There is nothing at {url}. Check the DOI, with its version and file number."
        if status == 406:
            return f"{url} is not an archive or a JSON file. Give the DOI of the likelihood."
        if status:
            return f"{url} answers with the HTTP status {status}. Try later, or in a browser."
        if "timed out" in str(error):
            return f"{url} was silent for {self.timeout:g} s. Try later, or raise --timeout."
        if not hasattr(error, "request"):
            return (
                f"Cannot write to {self.cache}: {error.strerror or error}. Choose another --cache."
            )
        return f"Cannot download {url} ({type(error).__name__}). Check the network, and try again."


def _check(path: Path) -> None:
    if not holds_files(path):
        read_json(path)
    elif not sum(1 for _ in json_files(path)):
        raise WorkspaceError("There is no JSON in it.")


def _save(chunks: Iterable[bytes], path: Path, url: str) -> None:
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            if file.tell() > MAX_TOTAL_BYTES:
                raise HistlikeError(f"{url} is over the limit of {MAX_TOTAL_BYTES / 2**20:g} MiB.")
