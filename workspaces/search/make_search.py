"""Write an invented search for a particle of mass m1 that decays to an invisible one of mass m2."""

import json
import math
from pathlib import Path

import histlike as hl

HERE = Path(__file__).parent
SPECTRUM_PEAKS = (120, 300, 600)  # the mass gap that each bin of the signal region favours


def normsys(name, size):
    return {"name": name, "type": "normsys", "data": {"hi": 1 + size, "lo": 1 - size}}


def normfactor(name):
    return {"name": name, "type": "normfactor", "data": None}


def sample(name, data, *modifiers):
    return {"name": name, "data": data, "modifiers": list(modifiers)}


def cross_section(m1):
    return float(f"{0.6 * (m1 / 200) ** -3:.4g}")  # pb


def entry(m1, m2):
    gap = m1 - m2
    shares = [math.exp(-(math.log(gap / peak) ** 2) / 0.4) for peak in SPECTRUM_PEAKS]
    yields = [round(900 * cross_section(m1) * share * gap / (gap + 300), 3) for share in shares]
    signal = sample("signal", yields, normfactor("mu"), normsys("jet_scale", 0.05))
    return {
        "metadata": {"name": f"signal_{m1}_{m2}", "values": [m1, m2]},
        "patch": [{"op": "add", "path": "/channels/0/samples/1", "value": signal}],
    }


top = normfactor("top_norm")
background = {
    "channels": [
        {"name": "SR", "samples": [sample("top", [120, 38, 11], top, normsys("jet_scale", 0.1))]},
        {"name": "CR", "samples": [sample("top", [900], top)]},
    ],
    "observations": [{"name": "SR", "data": [117, 41, 13]}, {"name": "CR", "data": [915]}],
    "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": []}}],
    "version": "1.0.0",
}
masses = range(200, 1001, 100)
patchset = {
    "metadata": {
        "description": "Invented signals for histlike's manual",
        "digests": {"sha256": hl.load(background).digest()},
        "labels": ["m1", "m2"],
        "references": {"hepdata": "ins0000000"},
    },
    "patches": [entry(m1, m2) for m1 in masses for m2 in range(0, min(m1, 401), 50)],
    "version": "1.0.0",
}
(HERE / "BkgOnly.json").write_text(json.dumps(background, indent=1) + "\n")
(HERE / "patchset.json").write_text(json.dumps(patchset) + "\n")
rows = ["m1,m2,SR[0],SR[1],SR[2],sys_jet_scale"]
for each in patchset["patches"]:
    numbers = *each["metadata"]["values"], *each["patch"][0]["value"]["data"], 0.05
    rows.append(",".join(map(str, numbers)))
(HERE / "signals.csv").write_text("\n".join(rows) + "\n")
table = "".join(f"{m1},{cross_section(m1)}\n" for m1 in masses)
(HERE / "cross_sections.csv").write_text(f"m1,cross-section in pb\n{table}")
