"""From HS3 to a workspace document."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from histlike._util.errors import listing
from histlike._util.values import Json
from histlike.formats.hs3.dialect import UNBOUNDED, can_be_negative
from histlike.formats.hs3.modifiers import Modifiers
from histlike.formats.hs3.node import MAX_BINS, Node
from histlike.formats.hs3.shapes_in import ParametricChannel
from histlike.formats.hs3.variables import Variables, entry_of, names_in
from histlike.workspace.files import RawWorkspace
from histlike.workspace.modifiers import TYPES
from histlike.workspace.presentation import ChannelStyle, Presentation
from histlike.workspace.side_file import read_side_file
from histlike.workspace.validate.schema import PLAIN, with_version


class Imported(NamedTuple):
    document: Json
    presentation: Presentation  # the bin edges
    variables: Mapping[str, str]  # ROOT's name for each label
    warnings: tuple[str, ...]

    def raw(self, origin: str) -> RawWorkspace:
        side = read_side_file(self.presentation, self.document)
        return RawWorkspace(self.document, origin, side, warnings=self.warnings)


def read_hs3(root: Node, *, from_xml: bool = False) -> Imported:
    """Return the first analysis that is not on Asimov data, with any others on its likelihood."""
    likelihoods, warnings = root.by_name("likelihoods") or _implied_likelihood(root), []
    analyses = list(root.each("analyses")) or [
        root._replace(value={"name": name, "likelihood": name}) for name in likelihoods
    ]
    for analysis in analyses:
        if (name := analysis.get("likelihood")).text not in likelihoods:
            raise name.error(f"There is no likelihood {name.text!r}, only {listing(likelihoods)}.")
    observed = [a for a in analyses if not _is_asimov(likelihoods[a.get("likelihood").text])]
    chosen = (observed or analyses)[0].get("likelihood").text
    if others := [each.name for each in observed if each.get("likelihood").text != chosen]:
        warnings.append(
            f"Only the likelihood {chosen!r} is read, not those of the analyses {listing(others)}. "
            "To read another, put it first among the analyses."
        )
    analyses = [each for each in analyses if each.get("likelihood").text == chosen]
    try:
        measurements = [_analysis(root, a, likelihoods[chosen], from_xml) for a in analyses]
    except RecursionError:
        raise root.error("A distribution or a function in it contains itself.") from None
    return merge_measurements(measurements, warnings)


def _implied_likelihood(root: Node) -> dict[str, Node]:
    """Pair the one model and the one dataset of a RooWorkspace that has no ModelConfig."""
    distributions, datasets = root.by_name("distributions"), list(root.by_name("data"))
    users = [*distributions.values(), *root.each("functions")]
    used = {name for each in users for name in names_in(each.value | {"name": None})}
    pdfs = [name for name in distributions if name not in used]
    internal = root.get("misc", {}).get("ROOT_internal", {})
    models, combined = (
        list(internal.get(f"combined_{key}", {}).members()) for key in ("distributions", "datasets")
    )
    is_paired = len(pdfs) == len(datasets) == 1
    if len(models) == len(combined) == 1:  # a RooSimultaneous
        (_, model), (stem, _) = models[0], combined[0]
        named = [f"{stem}_{label.text}" for label in model.each("labels")]
        if is_paired := sorted(named) == sorted(datasets):
            pdfs, datasets = [each.text for each in model.each("distributions")], named
    if not is_paired:
        raise root.error(
            "It is HS3, but has no likelihood that pairs its distributions with data. Export a "
            "RooWorkspace that has a ModelConfig and a dataset, or just one model and one dataset."
        )
    return {"main": root._replace(value={"name": "main", "distributions": pdfs, "data": datasets})}


def merge_measurements(measurements: list[Imported], warnings: list[str]) -> Imported:
    """Return the first import, with the measurements of all others that have the same samples."""
    first, kept = measurements[0], []
    channels = first.document["channels"]
    for each in measurements:
        pairs = list(zip(channels, each.document["channels"], strict=True))
        if all(ours["samples"] == theirs["samples"] for ours, theirs in pairs):
            channels = [theirs | ours for ours, theirs in pairs]  # Either may need clipping.
            kept += each.document["measurements"]
            warnings += each.warnings
        else:
            name = each.document["measurements"][0]["name"]
            warnings.append(f"Measurement {name!r} is left out: it needs other modifiers.")
    document = with_version(first.document | {"channels": channels, "measurements": kept})
    return first._replace(document=document, warnings=tuple(dict.fromkeys(warnings)))


def _is_asimov(likelihood: Node) -> bool:
    return all("asimov" in str(each.value).lower() for each in likelihood.each("data"))


def _analysis(root: Node, analysis: Node, likelihood: Node, from_xml: bool) -> Imported:
    known = Variables(root, analysis, from_xml)
    originals = root.get("misc", {}).get("histlike", {}).get("names", {})
    modifiers = Modifiers(
        known, lambda name: originals.get(name, name).text, _alphas_are_free(root)
    )
    channels, observations, styles, parametric = [], [], {}, []
    for pdf, data in _pairs(root, likelihood, known):
        if pdf.kind != "histfactory_dist":
            parametric.append(ParametricChannel(pdf, data, _label(root, pdf, data), modifiers))
            channels.append(parametric[-1].channel)
            observations.append(parametric[-1].observation)
            continue
        name = modifiers.original(pdf.name.removeprefix("model_"))
        counts = data.get("contents").numbers() if data.kind == "binned" else _binned(data, pdf)
        if not counts:
            raise data.error("This dataset has no bins.")
        channels.append({"name": name, "samples": modifiers.samples(pdf, name, len(counts))})
        observations.append({"name": name, "data": counts})
        if edges := _edges(pdf, len(counts)):
            styles[name] = ChannelStyle(edges=edges)
    for each in parametric:
        each.add_shapes()
    groups = modifiers.finish(likelihood)
    warnings = [*modifiers.warnings, *_truncation_warnings(known)]
    labels = {v: label for g in groups for v, label in zip(g.variables, g.labels, strict=True)}
    named = [each.text for each in analysis.each("parameters_of_interest")]
    pois = [labels.get(name, modifiers.original(name)) for name in named]
    config: Json = {"poi": " ".join(pois), "parameters": []}
    for group in groups:
        is_new = group.name in modifiers.declared
        entry = entry_of(group, known, is_new or group.name in pois, warnings)
        config["parameters"] += [entry] * (is_new or len(entry) > 1)
    extras = {"expressions": modifiers.formulas, "interpolation": modifiers.interpolation}
    config |= {key: value for key, value in extras.items() if value}
    document = {
        "channels": _with_clipping(channels, config),
        "observations": observations,
        "measurements": [{"name": modifiers.original(analysis.name), "config": config}],
        "version": PLAIN,
    }
    variables = {label: variable for variable, label in labels.items()}
    return Imported(document, Presentation(channels=styles), variables, tuple(warnings))


def _with_clipping(channels: list[Json], config: Json) -> list[Json]:
    """Set `clip_samples` on each channel in which ROOT's clipping can change a yield."""
    ranges = {each["name"]: each["bounds"][0] for each in config["parameters"] if "bounds" in each}
    ranges |= dict.fromkeys(config.get("expressions", ()), (-UNBOUNDED, UNBOUNDED))
    code = config.get("interpolation", {}).get("histosys", "code4p")

    def is_clipped(sample: Json) -> bool:
        found = [each for each in sample["modifiers"] if each["type"] == "histosys"]
        hi, lo = ([each["data"][key] for each in found] for key in ("hi_data", "lo_data"))
        ends = [ranges.get(each["name"], TYPES["histosys"].bounds) for each in found]
        return bool(found) and can_be_negative(sample["data"], hi, lo, ends, code)

    return [
        c | {"clip_samples": True} if any(map(is_clipped, c["samples"])) else c for c in channels
    ]


def _truncation_warnings(known: Variables) -> Iterator[str]:
    if names := [name for name in known.truncated if not known.is_constant(name)]:
        yield (
            f"The Gaussian constraints of {listing(names)} are so wide that ROOT truncates them "
            "to the range of their global observables. histlike does not, so its fit may differ."
        )


def _alphas_are_free(root: Node) -> bool:
    """Tell whether a modifier that names no constraint has none, as from HS3 0.3 on."""
    version = str(root.get("metadata", {}).get("hs3_version", "0.2").value)
    return not version.startswith(("0.1", "0.2"))


def _pairs(root: Node, likelihood: Node, known: Variables) -> Iterator[tuple[Node, Node]]:
    pdfs, datasets = list(likelihood.each("distributions")), list(likelihood.each("data"))
    if len(pdfs) != len(datasets) or not pdfs:
        raise likelihood.error("A likelihood needs distributions, and a dataset for each.")
    all_data = root.by_name("data")
    for pdf_name, data_name in zip(pdfs, datasets, strict=True):
        pdf = _looked_up(pdf_name, known.distributions, "distribution")
        if (data := _looked_up(data_name, all_data, "dataset")).kind not in ("binned", "unbinned"):
            raise data.error(
                f"The dataset {data.name!r} has the type {data.kind!r}, which is not supported. "
                "histlike has 'binned' and 'unbinned'."
            )
        yield pdf, data


def _label(root: Node, pdf: Node, data: Node) -> str:
    """Return the name of a channel: its state of ROOT's category, or else its distribution's."""
    internal = root.get("misc", {}).get("ROOT_internal", {})
    for stem, combined in internal.get("combined_datasets", {}).members():
        for label in combined.each("labels"):
            if data.name == f"{stem}_{label.text}":
                return label.text
    return pdf.name.removeprefix("model_")


def _looked_up(name: Node, among: Mapping[str, Node], noun: str) -> Node:
    if name.text not in among:
        raise name.error(f"There is no {noun} {name.text!r}, only {listing(among)}.")
    return among[name.text]


def _binned(data: Node, pdf: Node) -> list[float]:
    """Count weighted events in the model's bins. ROOT exports the data on several axes so."""
    axes = list(pdf.each("axes"))
    edges = [axis.edges(axis.get("nbins", 0).number) for axis in axes]
    names = [each.name for each in data.each("axes")]
    if not axes or sorted(names) != sorted(each.name for each in axes):
        raise data.error(f"These events are in {listing(names)}, and {pdf.name!r} is not.")
    if math.prod(map(len, edges)) > MAX_BINS:
        raise pdf.error(f"These axes have more than {MAX_BINS:,} bins.")
    entries = [each.numbers(len(names)) for each in data.each("entries")]
    weights = data.get("weights", [1.0] * len(entries)).numbers(len(entries))
    events = np.reshape(entries, (-1, len(names)))[:, [names.index(each.name) for each in axes]]
    counts: list[float] = np.histogramdd(events, edges, weights=weights)[0].ravel().tolist()
    return counts


def _edges(pdf: Node, n_bins: int) -> tuple[float, ...]:
    """Return the edges of a single axis, unless they only count the bins."""
    axes = list(pdf.each("axes"))
    if len(axes) != 1 or not (axes[0].has("edges") or axes[0].has("max")):
        return ()
    edges = axes[0].edges(n_bins)
    if len(edges) != n_bins + 1 or axes[0].get("nbins", n_bins).number != n_bins:
        raise axes[0].error(f"This axis does not have the {n_bins} bins of the channel's data.")
    return () if edges == list(range(n_bins + 1)) else tuple(edges)
