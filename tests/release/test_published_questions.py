"""Which results a release records."""

import json

import helpers as h
from extended_models import extended, new
from searches import background, patchset, signal

import histlike as hl
from histlike.publishing.verify import as_release, make_record
from histlike.workspace.patchset import Patchset


def record_of(plain, patches):
    release = as_release(hl.load(plain), Patchset.adopt(patchset(plain, patches), "patchset"))
    return make_record(release, "main", 0.95, 1e-3, 1)[0]


def test_a_mass_has_only_a_fit():
    samples = h.sample("b", [100.0]), h.sample("s", [50.0], h.normfactor("shape"))
    document = extended(
        h.workspace(h.channel("SR", [130], *samples)),
        new("mass", 123, (110, 125)),
        poi="mass",
        expressions={"shape": "exp(-(mass - 125)**2 / 50)"},
    )
    record = record_of(document, {(0, 0): []})
    assert record["questions"] == ["fit"]
    assert "fit:mass" in record["points"][0]["results"]


def test_a_first_point_without_signal_does_not_decide():
    record = record_of(background(), {(0, 0): [], (1, 0): signal(20)})
    assert record["questions"] == ["exclusion"]
    assert record["points"][0]["results"]["CLs_obs"]["value"] == 1
    json.dumps(record, allow_nan=False)
