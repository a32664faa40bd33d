"""The commands against reference values: hard small cases, and other people's likelihoods."""

import json

import helpers as h
import numpy as np
import pytest
from oracles import published_model, pyhf_model

import histlike as hl

# This reference is from the shallower of two minima, as the last test here shows.
SUPERSEDED = {("1Lbb-impacts", "impacts/singletopInterference/prefit_up")}


def checks():
    for folder in (h.CASES, *(h.SHARED / name for name in ("published", "shapes", "combine"))):
        if not (folder / "checks.json").exists():
            yield pytest.param(folder, None, id=folder.name)
            continue
        for check in h.read(folder / "checks.json"):
            yield pytest.param(folder, check, id=check["name"])


def look_up(document, path):
    for step in path.split("/"):
        if isinstance(document, list):
            document = (
                dict(enumerate(document))
                if step.isdigit()
                else {each["name"]: each for each in document}
            )
            step = int(step) if step.isdigit() else step
        document = document[step]
    return document


@pytest.mark.parametrize(("folder", "check"), list(checks()))
def test_reference_check(folder, check, histlike, monkeypatch):
    monkeypatch.chdir(folder if check else h.shared(f"{folder.name}/checks.json"))
    run = histlike(*check["args"])
    assert run.status == (1 if "error_mentions" in check else 0), run.stderr
    for word in check.get("error_mentions", ()):
        assert word.lower() in run.stderr.lower()
    for word in check.get("warning_mentions", ()):
        assert word.lower() in json.dumps(run.json["warnings"]).lower()
    for path, (value, tolerance) in check.get("expect", {}).items():
        if (check["name"], path) not in SUPERSEDED:
            assert look_up(run.json, path) == pytest.approx(value, abs=tolerance), path


def test_the_superseded_impact_is_from_a_minimum_that_pyhf_finds_shallower():
    name, parameter = "1Lbb/700_250.json.gz", "singletopInterference"
    model, (theirs, data) = published_model(name), pyhf_model(h.read(h.published(name)))
    best = hl.fit(model)
    impact = hl.impacts(model, top=8)[parameter]
    ours = impact.prefit_up

    def twice_nll(impact):
        held = {parameter: best[parameter] + 1, "mu_SIG": best["mu_SIG"] + impact}
        return -2 * theirs.logpdf(np.array(hl.fit(model, fixed=held).values), data)[0]

    assert impact.flags == ("refit has two minima",)
    assert ours == pytest.approx(-0.00725, abs=1e-5)
    assert twice_nll(ours) < twice_nll(-0.043025055) - 5e-4
