"""A HEPData submission: the recorded results as tables, and the archive as a resource."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import yaml

from histlike._util.values import Json
from histlike.publishing.package import ARCHIVE, archive_bytes

# HEPData's limits, in bytes: UPLOAD_MAX_SIZE of its server, and that of its validator for a table.
MAX_UPLOAD, MAX_TABLE = 52_000_000, 10 * 2**20


class DataTable(NamedTuple):
    name: str
    description: str
    axes: list[Json]  # HEPData's independent variables
    columns: list[Json]  # its dependent variables


class _Table(NamedTuple):
    name: str
    prefixes: tuple[str, ...]  # of the quantities that it holds
    description: str


_TABLES = (
    _Table("CLs", ("CLs_",), "Asymptotic CLs at a signal strength of 1, observed and expected."),
    _Table("Upper limits", ("limit_",), "Asymptotic CLs upper limits on the signal strength."),
    _Table("Significance", ("z_",), "Asymptotic significance, in standard deviations."),
    _Table(
        "Best fit",
        ("fit:", "lower:", "upper:"),
        "Best-fit values, and the ends of their profile-likelihood intervals at 68.3% CL.",
    ),
)
_HEADINGS = {
    "obs": "observed",
    "exp": "expected",
    **{f"exp{n:+d}": f"expected {n:+d} sigma" for n in (-2, -1, 1, 2)},
    "CLs": "CLs",
    "limit": "Upper limit",
    "z": "Significance",
    "fit": "Best fit",
    "lower": "Lower end",
    "upper": "Upper end",
}


def submission(record: Json, comment: str, inspire: str | None, archive: bytes) -> dict[str, bytes]:
    # HEPData reads "HS3" in a resource's description as its type, so no user's words go there.
    resource = {
        "location": ARCHIVE,
        "description": "The full likelihood in pyhf's JSON format, with a record of its results.",
        "type": "HistFactory",
    }
    head: Json = {"comment": escaped(comment), "additional_resources": [resource]}
    if inspire is not None:
        head["record_ids"] = [{"type": "inspire", "id": int(inspire.removeprefix("ins"))}]
    tables = (
        DataTable(table.name, table.description, _axes(record), columns)
        for table in _TABLES
        if (columns := list(_columns(record, table)))
    )
    return {ARCHIVE: archive} | submission_files(head, tables)


def submission_files(head: Json, tables: Iterable[DataTable]) -> dict[str, bytes]:
    """Return submission.yaml, whose first document is `head`, and a file for each table."""
    documents, files = [head], {}
    for table in tables:
        stem = re.sub("[^a-z0-9]+", "_", table.name.lower()).strip("_")
        file = f"{stem}.yaml"
        entry = {"name": table.name, "description": table.description, "keywords": []}
        documents.append(entry | {"data_file": file})
        data = {"independent_variables": table.axes, "dependent_variables": table.columns}
        files[file] = _yaml([data])
    return files | {"submission.yaml": _yaml(documents)}


def size_faults(files: Mapping[str, bytes]) -> Iterator[str]:
    """Yield a sentence for each of HEPData's limits that a submission's files exceed."""
    # Compressing takes time, and adds at most a few kB to files that are compressed already.
    is_near = sum(map(len, files.values())) > 0.99 * MAX_UPLOAD
    if is_near and (size := len(archive_bytes(files))) > MAX_UPLOAD:
        yield (
            f"The submission is {size / 1e6:.1f} MB when compressed, and HEPData takes at most "
            f"{MAX_UPLOAD / 1e6:g} MB. Publish fewer signal points or results in each upload."
        )
    for name, content in files.items():
        if name.endswith(".yaml") and len(content) > MAX_TABLE:
            yield (
                f"The table {name} is {len(content) / 2**20:.1f} MiB, and HEPData takes at most "
                f"{MAX_TABLE / 2**20:g} MiB. Write fewer rows."
            )


def rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def _axes(record: Json) -> list[Json]:
    return [
        {
            "header": {"name": label},
            "values": [{"value": point["values"][index]} for point in record["points"]],
        }
        for index, label in enumerate(record["labels"])
    ]


def _columns(record: Json, table: _Table) -> Iterator[Json]:
    results = [point["results"] for point in record["points"]]
    for quantity in sorted({key for each in results for key in each}, key=_order):
        if not quantity.startswith(table.prefixes):
            continue
        kind, mark, rest = quantity.partition(":" if ":" in quantity else "_")
        heading = f"{_HEADINGS[kind]}, {escaped(rest) if mark == ':' else _HEADINGS[rest]}"
        values = (each.get(quantity, {}).get("value") for each in results)
        level = [{"name": "CL", "value": f"{100 * record['cl']:g}%"}] * (kind == "limit")
        yield {
            "header": {"name": heading},
            "qualifiers": level,
            "values": [{"value": "-" if value is None else value} for value in values],
        }


def _order(quantity: str) -> tuple[int, str]:
    curves = ("_obs", "_exp-2", "_exp-1", "_exp", "_exp+1", "_exp+2")
    return next((i for i, end in enumerate(curves) if quantity.endswith(end)), 0), quantity


def escaped(words: str) -> str:
    """HEPData shows these fields as HTML."""
    return html.escape(words, quote=False)


def _yaml(documents: list[Json]) -> bytes:
    return yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None).encode()
