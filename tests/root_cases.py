"""Small XML and HS3 models, each about one thing that ROOT reads in a way of its own.

`convert/root_answers.json` holds what ROOT 6.40 makes of each. `test_against_root.py` checks that,
and renews the file if HISTLIKE_RENEW is set.
"""

import io
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import uproot

import histlike as hl
from histlike.formats.hs3.node import Node
from histlike.formats.hs3.reader import read_hs3
from histlike.formats.xml.reader import import_xml

ANSWERS = Path(__file__).parent / "convert" / "root_answers.json"
HISTOGRAMS = {
    "data": [62, 41],
    "sig": [5, 8],
    "bkg": [50, 30],
    "small": [4, 3],
    "neg": [-2, 3],
    "hi": [56, 31],
    "lo": [47, 26],
    "rel": [0.1, 0.15],
    "half": [0.1, 0],
    "minus": [0.1, -0.1],
    "zero": [0, 0],
    "start": [1.2, 0.8],
    "data2": [[62, 41, 20], [30, 25, 9]],
    "sig2": [[5, 8, 1], [2, 3, 4]],
    "bkg2": [[50, 30, 20], [25, 22, 6]],
    "hi2": [[56, 31, 20], [26, 25, 7]],
    "rel2": [[0.1, 0.15, 0.05], [0.12, 0.08, 0.14]],
    "reg/data": [70, 35],
    "reg/bkg": [55, 25],
}
MU = '<NormFactor Name="mu" Val="1" Low="0" High="10"/>'
K = '<NormFactor Name="k" Val="1" Low="0.5" High="3"/>'
NORM = '<OverallSys Name="n" High="1.2" Low="0.7"/>'
OTHER = '<OverallSys Name="o" High="1.1" Low="0.95"/>'
HISTO = '<HistoSys Name="n" HistoNameHigh="hi" HistoNameLow="lo"/>'
STAT = '<StatError Activate="True"/>'


def sample(name, *modifiers, histogram=None, more=""):
    head = f'<Sample Name="{name}" HistoName="{histogram or name}" {more}>'
    return f"{head}{''.join(modifiers)}</Sample>"


def channel(*parts, name="SR", data='<Data HistoName="data"/>'):
    return f'<Channel Name="{name}" InputFile="h.root">{data}{"".join(parts)}</Channel>'


def xml(*modifiers, settings="", samples="", channels=(), top="", lumi=(1, 0.05), **more):
    """Return the text of each file, for a signal and a background that has the modifiers."""
    first = channel(samples, sample("sig", MU), sample("bkg", *modifiers), **more)
    files = {f"c{i}.xml": text for i, text in enumerate([first, *channels])}
    inputs = "".join(f"<Input>{name}</Input>" for name in files)
    measurement = f'<Measurement Name="m" Lumi="{lumi[0]}" LumiRelErr="{lumi[1]}"><POI>mu</POI>'
    body = f"{top}{inputs}{measurement}{settings}</Measurement>"
    return files | {"top.xml": f'<Combination OutputFilePrefix="out">{body}</Combination>'}


def term(kind, uncertainty=None):
    width = "" if uncertainty is None else f' RelativeUncertainty="{uncertainty}"'
    return f'<ConstraintTerm Type="{kind}"{width}>n</ConstraintTerm>'


def setting(name, attributes):
    return f"<ParamSetting {attributes}>{name}</ParamSetting>"


def shapesys(histogram, kind="Gaussian"):
    return f'<ShapeSys Name="s" HistoName="{histogram}" ConstraintType="{kind}"/>'


def function(expression, dependents=None, *modifiers):
    dependents = dependents or "mu[1,0,10]," * ("mu" in expression) + "k[1,0.5,3]"
    top = f'<Function Name="f" Expression="{expression}" Dependents="{dependents}"/>'
    return xml('<NormFactor Name="f" Val="1" Low="0" High="10"/>', *modifiers, top=top)


def stat_config(kind, threshold):
    return f'<StatErrorConfig RelErrorThreshold="{threshold}" ConstraintType="{kind}"/>'


def control(*modifiers):
    return [channel(sample("bkg", *modifiers), name="CR", data='<Data HistoName="hi"/>')]


def on_two_axes(*modifiers, **more):
    files = xml(*modifiers, **more).items()
    return {name: re.sub(r'(HistoName\w*="\w+)', r"\g<1>2", text) for name, text in files}


NEGATIVE = '<HistoSys Name="f" HistoNameHigh="small" HistoNameLow="neg"/>'
FLAT = '<HistoSys Name="f" HistoNameHigh="neg" HistoNameLow="neg"/>'
XML = {
    "clipped-sample": xml(NORM, samples=sample("small", NEGATIVE)),
    "clipped-nominal": xml(NORM, samples=sample("neg", FLAT)),
    "negative-sample-without-histosys": xml(NORM, samples=sample("neg", OTHER)),
    "file-in-histo-path": xml(data='<Data HistoName="data" HistoPath="h.root:/reg/"/>'),
    "histo-path-of-sample": xml(samples=sample("b", histogram="bkg", more='HistoPath="reg"')),
    "two-axes": on_two_axes(HISTO.replace('"lo"', '"bkg"')),
    "gammas-on-two-axes": on_two_axes(
        shapesys("rel"), STAT, settings=setting("gamma_s_bin_1_0", 'Const="True"')
    ),
    "shapesys-all-zero": xml(shapesys("zero")),
    "shapesys-all-zero-poisson": xml(shapesys("zero", "Poisson")),
    "shapesys-half-zero": xml(shapesys("half")),
    "shapesys-negative-width": xml(shapesys("minus", "Poisson")),
    "shapesys-on-negative-sample": xml(samples=sample("neg", shapesys("rel", "Poisson"))),
    "shapesys-on-two-samples": xml(shapesys("rel"), samples=sample("small", shapesys("rel"))),
    "shapesys-in-two-channels": xml(shapesys("rel"), channels=control(shapesys("rel"))),
    "shapefactor-start": xml('<ShapeFactor Name="s" HistoName="start" Const="True"/>'),
    "staterror-default": xml(STAT, samples=sample("small", STAT)),
    "staterror-threshold": xml(STAT, samples=stat_config("Gaussian", 0.16)),
    "staterror-two-configs": xml(STAT, samples=stat_config("Gauss", 1) + stat_config("Pois", 0)),
    "staterror-histogram": xml('<StatError Activate="True" HistoName="rel"/>'),
    "staterror-twice": xml(STAT, '<StatError Activate="False"/>'),
    "staterror-negative-total": xml(samples=sample("neg", STAT)),
    "noconstraint-overallsys": xml(NORM, OTHER, settings=term("NoConstraint")),
    "noconstraint-histosys": xml(HISTO, settings=term("NoConstraint")),
    "noconstraint-both": xml(NORM, OTHER, HISTO, settings=term("NoConstraint")),
    "noconstraint-with-uncertainty": xml(NORM, settings=term("NoConstraint", 0.1)),
    "uniform": xml(NORM, HISTO, settings=term("Uniform", 1)),
    "lognormal": xml(NORM, OTHER, settings=term("LogNormal", 0.3)),
    "lognormal-with-histosys": xml(NORM, HISTO, settings=term("LogNormal", 0.2)),
    "lognormal-held": xml(
        NORM, settings=setting("alpha_n", 'Val="0.5" Const="True"') + term("LogNormal", 0.3)
    ),
    "gamma": xml(NORM, OTHER, settings=term("Gamma", 0.3)),
    "gamma-unconfined": xml(
        NORM,
        settings=term("Gamma", 0.1),
        top='<Function Name="f" Expression="nom_beta_n" Dependents="nom_beta_n[100,0,300]"/>',
    ),
    "wide-gaussian": xml(shapesys("start")),
    "unknown-constraint": xml(NORM, settings=term("Gaussian", 0.3)),
    "normfactor-twice": xml(K, K),
    "normfactor-defined-twice": xml(K, channels=control(K.replace('"3"', '"2"'))),
    "normfactor-named-lumi": xml('<NormFactor Name="Lumi" Val="1" Low="0" High="3"/>'),
    "normfactor-named-alpha": xml(
        NORM, samples=sample("small", '<NormFactor Name="alpha_n" Val="1" Low="-3" High="3"/>')
    ),
    "histosys-twice": xml(HISTO, HISTO),
    "overallsys-zero": xml('<OverallSys Name="n" High="1.5" Low="0"/>'),
    "nominal-lumi": xml(settings=setting("nominalLumi", 'Val="1.04"')),
    "nominal-alpha": xml(NORM, settings=setting("nom_alpha_n", 'Val="0.6"')),
    "nominal-gamma": xml(shapesys("rel"), settings=setting("nom_gamma_s_bin_0", 'Val="1.1"')),
    "setting-in-lower-case": xml(K, settings=setting("k", 'Const="true"')),
    "setting-not-const": xml(
        K, settings=setting("k", 'Const="True"') + setting("k", 'Const="False"')
    ),
    "lumi-scale": xml(NORM, lumi=(1.2, 0.05)),
    "lumi-exact": xml(NORM, lumi=(1.2, 0)),
    "not-by-theory": xml(
        samples=sample("small", more='NormalizeByTheory="False"'), lumi=(1.2, 0.05)
    ),
    "integer-division": function("k+1/2+7/2*mu/10+(1+2)/4+1./4-7/(0-2)"),
    "integer-power": function("k+2^2/8+pow(2,2)/8+3**2/2"),
    "integer-functions": function("k+abs(3)/2+max(1,3)/2+TMath::Abs(3)/2+min(3,4)/2"),
    "power-precedence": function("9-k^2+k^-1+2^k^2/8+-mu^2"),
    "positions": function("@0*@1+x[1]/3", "mu[1,0,10],k[1,0.5,3]"),
    "functions": function("TMath::Max(k,mu)*min(k,1.1)+TMath::Erf(k)+log10(k)+TMath::Pi()/pi"),
    "more-functions": function("asin(k/4)+acos(k/4)*cosh(k)/9+sinh(k)/9+sq(k)+TMath::E()/9"),
    "constant-dependent": function("k*c", "k[0.5,3],c[1.1]"),
    "dependent-alpha": function("1+alpha_n/20", "alpha_n[0,-3,3]", NORM),
    "dependent-lumi": function("Lumi", "Lumi[1,0.5,2]"),
}


def hs3(*modifiers, functions=(), distributions=(), values=(), ranges=(), nominal=None, **more):
    """Return the text of an HS3 file, for a signal and a background that has the modifiers."""
    axes = [{"name": "obs_x_SR", "min": 0, "max": 2, "nbins": 2}]
    signal = [{"name": "mu", "type": "normfactor", "parameter": "mu"}]
    data = nominal or {"contents": [50, 30], "errors": [5, 4]}
    samples = [
        {"name": "sig", "data": {"contents": [5, 8]}, "modifiers": signal},
        {"name": "bkg", "data": data, "modifiers": list(modifiers)},
    ]
    pdf = {"name": "model_SR", "type": "histfactory_dist", "axes": axes, "samples": samples}
    category = {"index_cat": "channelCat", "indices": [0], "labels": ["SR"]}
    ranges = [{"name": "mu", "min": 0, "max": 10}, *ranges]
    observables = [each for each in ranges if each["name"].startswith("nom")]
    domains = {"default_domain": ranges, "m_global_observables": observables}
    analysis = {"name": "m", "likelihood": "m", "parameters_of_interest": ["mu"]}
    document = {
        "metadata": {"hs3_version": "0.2"},
        "distributions": [pdf | more, *distributions],
        "functions": list(functions),
        "data": [{"name": "obsData_SR", "type": "binned", "axes": axes, "contents": [62, 41]}],
        "likelihoods": [{"name": "m", "distributions": ["model_SR"], "data": ["obsData_SR"]}],
        "analyses": [analysis | {"domains": ["m_global_observables"]}],
        "domains": [{"name": n, "type": "product_domain", "axes": a} for n, a in domains.items()],
        "parameter_points": [
            {"name": "default_values", "parameters": [{"name": "mu", "value": 1}, *values]}
        ],
        "misc": {
            "ROOT_internal": {
                "ModelConfigs": {"m": {"mcName": "ModelConfig", "pdfName": "simPdf"}},
                "combined_datasets": {"obsData": category},
                "combined_distributions": {"simPdf": category | {"distributions": ["model_SR"]}},
            }
        },
    }
    return {"model.json": json.dumps(document)}


def generic(expression, *more):
    return hs3(
        {"name": "f", "type": "custom"},
        functions=[{"name": "f", "type": "generic_function", "expression": expression}, *more],
        values=[{"name": "k", "value": 1}],
        ranges=[{"name": "k", "min": 0.5, "max": 3}],
    )


def gammas(kind, **more):
    return {"name": "s", "type": kind, "parameters": ["g0", "g1"]} | more


def constrained(modifier, pdf, start, ends, observable):
    """Return a model with a named constraint, and the range of its global observable `nom`."""
    name = modifier["parameter"]
    ranges = {name: ends, "nom": observable}
    return hs3(
        modifier | {"constraint_name": "c"},
        distributions=[{"name": "c"} | pdf],
        values=[{"name": name, "value": start}, {"name": "nom", "value": 0.9, "const": True}],
        ranges=[{"name": n, "min": lower, "max": upper} for n, (lower, upper) in ranges.items()],
    )


def lognormal(x, mu, observable=(-99, 99)):
    pdf = {"type": "lognormal_dist", "x": x, "mu": mu, "sigma": 0.2}
    return constrained(FACTOR, pdf, 1, (0.1, 5), observable)


NORMSYS = {"name": "n", "type": "normsys", "parameter": "alpha_n", "data": {"hi": 1.2, "lo": 0.7}}
HISTOSYS = NORMSYS | {"type": "histosys"}
HISTOSYS["data"] = {"hi": {"contents": [56, 31]}, "lo": {"contents": [47, 2]}}
FACTOR = {"name": "k", "type": "normfactor", "parameter": "k"}
WIDTHS = {"data": {"vals": [0.1, 0.15]}}
HS3 = {
    "clipped-sample": hs3(HISTOSYS),
    "undeclared-normfactor": hs3(FACTOR),
    "normfactor-without-range": hs3(FACTOR, values=[{"name": "k", "value": 1.1}]),
    "normfactor-without-value": hs3(FACTOR, ranges=[{"name": "k", "min": 0.5, "max": 3}]),
    "alpha-without-range": hs3(NORMSYS, values=[{"name": "alpha_n", "value": 0.1}]),
    "normfactor-twice": hs3(FACTOR, FACTOR),
    "normfactor-of-another-name": hs3(FACTOR | {"name": "other"}),
    "normfactor-gauss": hs3(FACTOR | {"constraint": "Gauss"}),
    "normsys-twice": hs3(NORMSYS, NORMSYS),
    "histosys-twice": hs3(
        HISTOSYS | {"data": {"hi": {"contents": [56, 31]}, "lo": {"contents": [47, 28]}}},
        HISTOSYS | {"name": "o"},
    ),
    "normsys-negative": hs3(NORMSYS | {"data": {"hi": 1.5, "lo": -0.2}}),
    "normsys-code-1": hs3(NORMSYS | {"interpolation": 1}),
    "histosys-code-0": hs3(HISTOSYS | {"interpolation": 0}),
    "normsys-lognormal": hs3(NORMSYS | {"constraint": "LogNormal"}),
    "alpha-of-other-width": constrained(
        NORMSYS,
        {"type": "gaussian_dist", "x": "alpha_n", "mean": "nom", "sigma": 0.5},
        0,
        (-5, 5),
        (-99, 99),
    ),
    "lognormal-with-factor-as-mu": lognormal("nom", "k", (1e-9, 999)),
    "lognormal-of-factor": lognormal("k", 0.1),
    "lognormal-with-global-observable": lognormal("k", "nom", (-9, 9)),
    "staterror-listed-below-threshold": hs3(
        gammas("staterror"), values=[{"name": "g0", "value": 1}], staterror={"relThreshold": 0.5}
    ),
    "shapesys-listed-without-width": hs3(
        gammas("shapesys", constraint="Poisson", data={"vals": [0.1, 0]}),
        values=[{"name": "g1", "value": 1}],
        ranges=[{"name": "g1", "min": 0, "max": 4}],
    ),
    "staterror-default": hs3(gammas("staterror")),
    "staterror-gauss-on-modifier": hs3(gammas("staterror", constraint_type="Gauss")),
    "staterror-gauss-on-channel": hs3(gammas("staterror"), staterror={"constraint_type": "Gauss"}),
    "staterror-negative-error": hs3(
        gammas("staterror"), nominal={"contents": [50, 30], "errors": [5, -4]}
    ),
    "staterror-leading-zero": hs3(
        gammas("staterror"), nominal={"contents": [50, 30], "errors": [0, 4]}
    ),
    "staterror-without-errors": hs3(gammas("staterror"), nominal={"contents": [50, 30]}),
    "shapesys-default": hs3(gammas("shapesys", **WIDTHS)),
    "shapesys-poisson": hs3(gammas("shapesys", constraint="Poisson", **WIDTHS)),
    "shapesys-with-range": hs3(
        gammas("shapesys", constraint="Poisson", **WIDTHS),
        values=[{"name": "g0", "value": 1}],
        ranges=[{"name": "g0", "min": 0.2, "max": 4}],
    ),
    "shapesys-all-zero": hs3(gammas("shapesys", constraint_type="Gauss", data={"vals": [0, 0]})),
    "shapesys-all-zero-declared": hs3(
        gammas("shapesys", constraint_type="Gauss", data={"vals": [0, 0]}),
        values=[{"name": "g0", "value": 1}, {"name": "g1", "value": 1, "const": False}],
        ranges=[{"name": "g0", "min": 0, "max": 4}, {"name": "g1", "min": 0, "max": 4}],
    ),
    "shapesys-without-data": hs3(gammas("shapesys")),
    "shapesys-const": hs3(gammas("shapesys", constraint_type="Const", **WIDTHS)),
    "shapefactor": hs3(gammas("shapefactor")),
    "integer-division": generic("k+1/2"),
    "max": generic("max(k,mu)*min(k,1.1)"),
}
CASES = {f"xml-{n}": files for n, files in XML.items()} | {f"hs3-{n}": f for n, f in HS3.items()}
# Here histlike keeps to what the file says, and ROOT does not. These words are in the warning.
DIFFERENT = {
    "xml-gamma": "confines the count",
    "xml-wide-gaussian": "truncates them",
    "hs3-histosys-code-0": "ignores the interpolation code0",
    "hs3-normfactor-gauss": "ignores the 'constraint' of a normfactor",
    "hs3-normfactor-of-another-name": "ignores the 'parameter' of a normfactor",
    "hs3-staterror-leading-zero": "ignores errors of 0 or less",
    "hs3-staterror-gauss-on-modifier": "ignores the constraint of a staterror",
}


def write(files, folder):
    """Write a case's files, and return the path of its model."""
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text)
    if file.endswith(".xml"):
        (folder / "h.root").write_bytes(_root_file())
    return folder / file


@cache
def _root_file():
    with uproot.recreate(stream := io.BytesIO()) as histograms:
        for key, values in HISTOGRAMS.items():
            histograms[key] = (
                np.array(values, dtype=float),
                *(np.arange(n + 1.0) for n in np.shape(values)),
            )
        return stream.getvalue()


def assert_agrees(model, variables, answer, bounds=True):
    """Check a model against ROOT's answer. `variables` has ROOT's name for each label."""
    p = model.parameters
    free = {variables[label]: p.index(label) for label in p.labelled(~p.fixed)}
    columns, ranges = np.array(answer["points"]).T, np.array(list(answer["free"].values()))
    names = list(answer["free"])
    for index, name in enumerate(names):
        if f"log({name})" in free:  # which stands in for a log-normal parameter
            names[index], columns[index], bounds = f"log({name})", np.log(columns[index]), False
    assert sorted(names) == sorted(free)
    at = [free[name] for name in names]
    if bounds:
        ours = np.clip(np.column_stack([p.lower[at], p.upper[at]]), -1e30, 1e30)
        np.testing.assert_allclose(ours, ranges, rtol=1e-6, atol=1e-9)
    thetas = np.tile(p.init, (columns.shape[1], 1))
    thetas[:, at] = columns.T
    ours = [model.twice_nll(theta) for theta in thetas]
    assert np.isfinite(ours).all()
    np.testing.assert_allclose(np.diff(ours), np.diff(answer["nll"]), rtol=1e-6, atol=1e-4)


def assert_read_as(path, answer):
    is_xml = path.suffix == ".xml"
    imported = import_xml(path) if is_xml else read_hs3(Node(json.loads(path.read_text()), "it"))
    assert_agrees(hl.load(path).model(), imported.variables, answer)
