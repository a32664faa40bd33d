"""The README that travels with a release."""

import re
import shlex
from collections.abc import Sequence

from histlike._util.values import Json, counted
from histlike.publishing.inputs import UNLABELLED

_TEXT = """\
# {title}

{paper}

The full HistFactory likelihood in {format}: {size}.
{blinding}
| File | What it holds |
|---|---|
| `BkgOnly.json` | The workspace without its signal, with the observed counts. |
| `patchset.json` | A JSON patch for each signal, and the digest of the background that they fit. |
| `BkgOnly.meta.json` | Labels, bin edges and groups of uncertainties, for plots and tables. |
| `results.json` | The results that these files give, each with its tolerance. |
| `SHA256SUMS` | The checksum of every other file. |

## Check the release

In this folder, the first command checks every file and recomputes every recorded result. The
second checks the files alone.

    histlike verify .
    sha256sum --check SHA256SUMS

## Test a signal

    {tool} patchset apply BkgOnly.json patchset.json --name {name} | \
{tool} cls --measurement {chosen}
    histlike grid . --limits --measurement {chosen}

The recorded results are asymptotic, with the test statistic q̃ and the interpolation codes 4
(normsys) and 4p (histosys){unless}. Limits are at {cl:g}% CL. histlike {version} computed them.
"""


def readme(
    record: Json, title: str, inspire: str | None, blinded: Sequence[str], extended: bool
) -> bytes:
    size = counted(len(record["points"]), "signal")
    if tuple(record["labels"]) != UNLABELLED:
        size += f", labelled by {', '.join(f'`{label}`' for label in record['labels'])}"
    paper = (
        f"The paper: <https://inspirehep.net/literature/{inspire.removeprefix('ins')}>"
        if inspire
        else "The paper has no INSPIRE number yet. The patchset's `ins0000000` is a blank that "
        "its format requires, and refers to nothing."
    )
    blinding = (
        f"\n**This release is blind.** The blinded counts in {_text(', '.join(blinded))} are not "
        "data but the background expected before any fit. Only expected results have meaning.\n"
    )
    return _TEXT.format(
        format="histlike's extension of " * extended + "pyhf's JSON format",
        tool="histlike" if extended else "pyhf",
        unless=", or those that the measurement sets" * extended,
        title=_text(title),
        paper=paper,
        size=size,
        blinding=blinding * bool(blinded),
        name=record["points"][0]["name"],
        chosen=shlex.quote(" ".join(record["measurement"].splitlines())),
        cl=100 * record["cl"],
        version=_text(record["histlike"]),
    ).encode(errors="replace")


def _text(words: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#|~$])", r"\\\1", " ".join(words.split()))
