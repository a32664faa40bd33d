"""Where the test data is, and short ways to write a workspace."""

import gzip
import json
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]
EXAMPLES = REPOSITORY / "workspaces"
CASES = REPOSITORY / "tests" / "cases"
# Published likelihoods belong to their authors, so they are kept outside the repository.
SHARED = REPOSITORY.parent / "shared"

PUBLISHED_WORKSPACES = (
    "0L/SR2j-1600.json.gz",
    "1Lbb/700_250.json.gz",
    "1Lbb/BkgOnly.json.gz",
    "2L2J/ewk_high.json.gz",
    "2L2J/ewk_llbb.json.gz",
    "2L2J/rjr_sr2l_isr.json.gz",
    "2L2J/rjr_sr2l_low.json.gz",
    "2L2J/str_src_12_31.json.gz",
    "2L2J/str_srzmed.json.gz",
    "3L/offshell.json.gz",
    "3Lresonance/BkgOnly.json.gz",
    "4top/workspace.json.gz",
    "compressed/ewkinos.json.gz",
    "hs3/simplemodel_correlated-background_hifa.json",
    "sbottom/600_280_150.json.gz",
    "sbottom/RegionA/BkgOnly.json.gz",
    "sbottom/RegionB/BkgOnly.json.gz",
    "sbottom/RegionC/BkgOnly.json.gz",
    "ttZ/3l.json.gz",
    "ttZ/4l.json.gz",
    "ttbar/workspace.json.gz",
)


def shared(relative: str) -> Path:
    """Return a path in ../shared. Skip the test without that folder; fail if it lacks the path."""
    if not SHARED.is_dir():
        pytest.skip(f"the reference files are not in {SHARED}")
    if not (SHARED / relative).exists():
        pytest.fail(f"{SHARED} is present, but has no {relative}", pytrace=False)
    return SHARED / relative


def published(relative: str) -> Path:
    return shared(f"published/{relative}")


def read(path: Path):
    """Parse a JSON file without histlike's help."""
    content = path.read_bytes()
    return json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def normfactor(name="mu"):
    return modifier(name, "normfactor")


def normsys(name, hi, lo):
    return modifier(name, "normsys", {"hi": hi, "lo": lo})


def histosys(name, hi, lo):
    return modifier(name, "histosys", {"hi_data": list(hi), "lo_data": list(lo)})


def shapesys(name, uncertainties):
    return modifier(name, "shapesys", list(uncertainties))


def staterror(name, uncertainties):
    return modifier(name, "staterror", list(uncertainties))


def shapefactor(name):
    return modifier(name, "shapefactor")


def lumi():
    return modifier("lumi", "lumi")


def lumi_settings(sigma=0.02):
    return {
        "name": "lumi",
        "auxdata": [1.0],
        "sigmas": [sigma],
        "inits": [1.0],
        "bounds": [[0.5, 1.5]],
    }


def sample(name, data, *modifiers):
    return {"name": name, "data": list(data), "modifiers": list(modifiers)}


def channel(name, observed, *samples):
    """Return a channel together with its counts, for `workspace` to take apart."""
    return {"name": name, "samples": list(samples), "observed": list(observed)}


def workspace(*channels, poi="mu", parameters=()):
    return {
        "channels": [{"name": each["name"], "samples": each["samples"]} for each in channels],
        "observations": [{"name": each["name"], "data": each["observed"]} for each in channels],
        "measurements": [{"name": "main", "config": {"poi": poi, "parameters": list(parameters)}}],
        "version": "1.0.0",
    }
