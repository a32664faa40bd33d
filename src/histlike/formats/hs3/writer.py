"""From a workspace to HS3, in the form that ROOT imports."""

import math
from collections.abc import Mapping
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from histlike._util.errors import HistlikeError, listing
from histlike._util.values import Json, unused_name
from histlike.formats.hs3.dialect import CODES, OPEN_END, UNBOUNDED, Identifiers
from histlike.formats.hs3.shapes_out import (
    ParametricWriter,
    has_shapes,
    names_read,
    refuse_unwritable,
)
from histlike.formats.hs3.tformula import to_tformula
from histlike.formats.hs3.variables import close
from histlike.workspace.datacard_forms import datacard_forms
from histlike.workspace.formula import BINARY_FUNCTIONS, FUNCTIONS, inputs_of
from histlike.workspace.parameters import Measurement, Parameter
from histlike.workspace.structure import Channel, Factor, Sample

if TYPE_CHECKING:
    from histlike.workspace.document import Workspace

_BINNED = ["BinnedLikelihood", "GenerateBinned"]
_NO_CONSTRAINT = 1e8  # as the width of a Gaussian, because ROOT gives every α one
# ROOT takes leading errors of 0 for those of unweighted events. The square of this is 0 as well.
_NO_ERROR = 1e-200
# What a normfactor cannot be called, because ROOT has another use for the name.
_RESERVED = {
    *("x", "nominalLumi", "lumiConstraint", "channelCat", "weightVar", "simPdf"),
    *("ModelConfig", "obsData", "asimovData", *FUNCTIONS, *BINARY_FUNCTIONS),
}


class Exported(NamedTuple):
    document: Json
    variables: Mapping[str, str]  # ROOT's name for each label


def write_hs3(workspace: "Workspace", measurement: str | None = None) -> Exported:
    """Return one measurement, by default the first, as an HS3 document."""
    if gaussian := [each.name for each in workspace.channels if each.uncertainties is not None]:
        raise HistlikeError(
            f"HistFactory's bins are Poisson, but those of {listing(gaussian)} are Gaussian. "
            "Keep this workspace as JSON."
        )
    if any(sample.terms.names for each in workspace.channels for sample in each.samples):
        raise HistlikeError("HS3 has no terms. `histlike convert` writes each as a sample.")
    chosen = workspace.measurement(measurement)
    p = chosen.parameters
    if derived := [name for name in p.formulas if p.by_name[name].types != ("normfactor",)]:
        raise HistlikeError(
            f"In measurement {chosen.name!r} a formula gives the α of {listing(derived)}, which "
            "ROOT cannot import. Keep this workspace as JSON."
        )
    if forms := list(datacard_forms(workspace.channels, p)):
        raise HistlikeError(
            f"ROOT's HistFactory cannot express {'; '.join(forms)}. Keep this workspace as JSON, "
            "or first write the nearest HistFactory model with `histlike convert IN OUT --to pyhf`."
        )
    for channel in filter(has_shapes, workspace.channels):
        refuse_unwritable(channel)
    writer = _Writer(workspace, chosen)
    return Exported(writer.document(), dict(zip(writer.p.labels, writer.variables, strict=True)))


class _Writer:
    def __init__(self, workspace: "Workspace", measurement: Measurement) -> None:
        self.workspace, self.measurement, self.p = workspace, measurement, measurement.parameters
        self.safe = Identifiers()
        self.channels = self._channel_names()
        # A bin with no uncertainty is fixed, and its width of 1 is only a placeholder.
        widths = np.where(self.p.tau > 0, np.maximum(self.p.tau, 1e-300) ** -0.5, self.p.sigma)
        self.widths = np.where(self.p.fixed & (widths == 1), 0, widths)
        self.staterrors = {each.name: self._native_staterror(each) for each in workspace.channels}
        taken: dict[str, None] = {}
        for name in chain.from_iterable(map(self._variables, self.p.by_name.values())):
            taken[unused_name(name, taken.__contains__)] = None
        self.variables = list(taken)
        self.parametric: dict[str, ParametricWriter] = {}
        for channel in workspace.channels:
            if (observable := channel.observable) and has_shapes(channel):
                # Each channel has a variable of its own, because their ranges may differ.
                x = self.safe.avoiding(observable.name, lambda n: n in taken or n in _RESERVED)
                taken[x] = None
                writer = ParametricWriter(observable, x, self.safe, self._variable)
                self.parametric[channel.name] = writer

    def _channel_names(self) -> dict[str, str]:
        """Return channel names that stay unique when ROOT joins them to other names with "_"."""
        names, taken = {}, set[tuple[str, str]]()

        def joined(name: str, channel: Channel) -> set[tuple[str, str]]:
            factors = (each for sample in channel.samples for each in sample.factors)
            per_bin = [each for each in factors if self.p.by_name[each.name].first_in_channel]
            samples = [self.safe(each.name) for each in channel.samples]
            return {
                *(("sample last", f"{name}_{each}") for each in samples),
                *(("sample first", f"{each}_{name}") for each in samples),
                *(("per bin", f"{name}_{self.safe(each.name)}") for each in per_bin),
            }

        for channel in self.workspace.channels:

            def clashes(name: str, channel: Channel = channel) -> bool:
                # The model of a channel called "model" would have the name of its own sum.
                return name == "model" or not taken.isdisjoint(joined(name, channel))

            self.safe(channel.name)  # so that no sample takes the name from it
            names[channel.name] = self.safe.avoiding(channel.name, clashes)
            taken.update(joined(names[channel.name], channel))
        return names

    def document(self) -> Json:
        name, channels = self.safe(self.measurement.name), self.workspace.channels
        labels = list(self.channels.values())
        models, data = [f"model_{each}" for each in labels], [f"obsData_{each}" for each in labels]
        pois = [self._variable(poi) for poi in self.measurement.pois if poi in self.p.labels]
        scalars = [each for each in self.p.by_name.values() if self._has_own_constraint(each)]
        in_products = self._write_parametric(scalars)
        apart = [self._constraint(each)["name"] for each in scalars if not each.is_modifier]
        apart = [each for each in apart if each not in in_products]
        binned = [each for each in channels if each.name not in self.parametric]
        parametric = self.parametric.values()
        likelihood = {"name": name, "distributions": models, "data": data}
        domains = self._domains(name, pois)
        analysis: Json = {"name": name, "likelihood": name, "parameters_of_interest": pois}
        # The standard asks for one domain, and ROOT for those that sort the parameters by role.
        analysis |= {"domain": domains[0]["name"], "domains": [d["name"] for d in domains[1:]]}
        category = {"index_cat": "channelCat", "indices": [*range(len(labels))], "labels": labels}
        document = {
            "metadata": {"hs3_version": "0.2"},
            "analyses": [analysis],
            "likelihoods": [likelihood | ({"aux_distributions": apart} if apart else {})],
            "distributions": [
                *map(self._channel, binned),
                *(pdf for each in parametric for pdf in each.distributions),
                *map(self._constraint, scalars),
            ],
            "functions": [*self._functions(scalars), *(f for e in parametric for f in e.functions)],
            "data": [{"name": n} | self._data(c) for n, c in zip(data, channels, strict=True)],
            "domains": domains,
            "parameter_points": [{"name": "default_values", "parameters": self._values()}],
        }
        return document | {
            "misc": {
                "ROOT_internal": {
                    "ModelConfigs": {name: {"mcName": "ModelConfig", "pdfName": "simPdf"}},
                    "attributes": {
                        f"{self.channels[c.name]}_model": {"tags": _BINNED} for c in binned
                    },
                    "combined_datasets": {"obsData": category},
                    "combined_distributions": {"simPdf": category | {"distributions": models}},
                },
                "histlike": {"version": 2, "names": self.safe.changed},
            }
        }

    def _write_parametric(self, constrained: list[Parameter]) -> set[str]:
        """Write the channels with shapes, and return the constraints that multiply them."""
        written: set[str] = set()
        for channel in self.workspace.channels:
            if writer := self.parametric.get(channel.name):
                read = inputs_of(self.p.formulas, set(names_read(channel)))
                own = [self._constraint(each)["name"] for each in constrained if each.name in read]
                writer.model(channel, self.channels[channel.name], self.measurement.normsys, own)
                written.update(own)
        return written

    def _data(self, channel: Channel) -> Json:
        if channel.name in self.parametric:
            return self.parametric[channel.name].data(channel)
        contents = channel.observed.tolist()
        return {"type": "binned", "axes": self._axes(channel), "contents": contents}

    def _native_staterror(self, channel: Channel) -> str | None:
        """Return the one staterror that ROOT can rebuild from the errors of a channel's samples."""
        uses: dict[str, list[tuple[Json, Json]]] = {}
        for sample in channel.samples:
            for factor in sample.factors:
                if factor.type == "staterror":
                    uses.setdefault(factor.name, []).append((sample.nominal, factor.uncertainties))
        for name, pairs in uses.items():
            yields, errors = np.swapaxes(np.array(pairs), 0, 1)
            total = yields.sum(axis=0)
            found = np.sqrt(np.sum(errors**2, axis=0)) / np.where(total > 0, total, np.inf)
            if close(found.tolist(), self.widths[self._span(name, channel)].tolist()):
                return name
        return None

    def _span(self, name: str, channel: Channel) -> slice:
        first = self.p.by_name[name].first_in_channel[channel.name]
        return slice(first, first + channel.n_bins)

    def _variables(self, parameter: Parameter) -> list[str]:
        kind, name = parameter.types[0], self.safe(parameter.name)
        if kind == "normfactor":
            is_free = parameter.name in self.p.formulas or not self.p.fixed[parameter.components[0]]
            reserved = _RESERVED | {"Lumi"} if is_free else _RESERVED
            return [self.safe.avoiding(parameter.name, reserved.__contains__)]
        if not parameter.first_in_channel:
            return ["Lumi" if kind == "lumi" else f"alpha_{name}"]
        if kind != "staterror":
            return [f"gamma_{name}_bin_{index}" for index in range(len(parameter.components))]
        return [
            f"gamma_{'stat' if self.staterrors[c.name] == parameter.name else name}_"
            f"{self.channels[c.name]}_bin_{index}"
            for c in self.workspace.channels
            if c.name in parameter.first_in_channel
            for index in range(c.n_bins)
        ]

    def _variable(self, label: str) -> str:
        return self.variables[self.p.index(label)]

    def _axes(self, channel: Channel) -> list[Json]:
        edges = self.workspace.presentation.channel(channel.name).edges
        edges = tuple(channel.observable.edges.tolist()) if channel.observable else edges
        counted = {"min": 0.0, "max": float(channel.n_bins), "nbins": channel.n_bins}
        name = {"name": f"obs_x_{self.channels[channel.name]}"}
        return [name | ({"edges": list(edges)} if edges else counted)]

    def _channel(self, channel: Channel) -> Json:
        pdf: Json = {"name": f"model_{self.channels[channel.name]}", "type": "histfactory_dist"}
        samples = [self._sample(sample, channel) for sample in channel.samples]
        # ROOT exports the constraint of a staterror with the modifier, but imports it from here.
        for modifier in (each for sample in samples for each in sample["modifiers"]):
            if modifier["type"] == "staterror":
                pdf["staterror"] = _constraint_keys(modifier["constraint"])
        return pdf | {"axes": self._axes(channel), "samples": samples}

    def _sample(self, sample: Sample, channel: Channel) -> Json:
        data = {"contents": sample.nominal.tolist()}
        modifiers = [self._factor(factor, channel) for factor in sample.factors]
        for factor in sample.factors:
            if factor.name == self.staterrors[channel.name] and factor.uncertainties is not None:
                data["errors"] = _errors(sample.nominal.tolist(), factor.uncertainties.tolist())
        for kind, of in ("normsys", sample.normsys), ("histosys", sample.histosys):
            code = getattr(self.measurement, kind)
            for name, hi, lo in zip(of.names, of.hi.tolist(), of.lo.tolist(), strict=True):
                if kind == "histosys":
                    hi, lo = {"contents": hi}, {"contents": lo}
                modifier = self._scalar(name, kind) | {"data": {"hi": hi, "lo": lo}}
                if code != next(iter(CODES[kind])):  # ROOT reads a number, and pyhs3 a name.
                    modifier["interpolation"] = CODES[kind][code][0]
                    modifier["data"]["interpolation"] = code
                modifiers.append(modifier)
        return {"name": self.safe(sample.name), "data": data, "modifiers": modifiers}

    def _scalar(self, name: str, kind: str) -> Json:
        variable = self._variable(name)
        shown = variable if kind == "normfactor" else variable.removeprefix("alpha_")
        modifier = {"name": shown, "type": kind, "parameter": variable}
        if self._has_own_constraint(self.p.by_name[name]):
            modifier["constraint_name"] = f"{variable}Constraint"
        index = self.p.index(name)
        if kind != "normfactor" and self.p.sigma[index] == 1 and self.p.auxdata[index] == 0:
            modifier["constraint"] = "Gauss"  # which in the standard is the unit Gaussian
        return modifier

    def _factor(self, factor: Factor, channel: Channel) -> Json:
        if factor.name in self.p.formulas:
            return {"name": self._variable(factor.name), "type": "custom"}
        if factor.type in ("normfactor", "lumi"):
            return self._scalar(factor.name, "normfactor")
        span = self._span(factor.name, channel)
        modifier: Json = {"name": self.safe(factor.name), "parameters": self.variables[span]}
        if not self.p.constrained[span].any():
            return modifier | {"type": "shapefactor"}
        modifier |= _constraint_keys("Poisson" if self.p.tau[span].any() else "Gauss")
        if factor.name == self.staterrors[channel.name]:
            return modifier | {"type": "staterror"}
        return modifier | {"type": "shapesys", "data": {"vals": self.widths[span].tolist()}}

    def _has_own_constraint(self, parameter: Parameter) -> bool:
        first = parameter.components.start
        is_constrained = self.p.sigma[first] > 0 or self.p.tau[first] > 0
        is_alpha = parameter.types[0] in ("normsys", "histosys")
        return not parameter.first_in_channel and bool(is_alpha or is_constrained)

    def _constraint(self, parameter: Parameter) -> Json:
        index = parameter.components.start
        name = self.variables[index]
        pdf: Json = {"name": f"{name}Constraint"}
        if self.p.tau[index]:
            mean = {"mean": f"{name}_poisMean", "integer": False}
            return pdf | {"type": "poisson_dist", "x": f"nom_{name}"} | mean
        sigma = float(self.p.sigma[index]) or _NO_CONSTRAINT
        return pdf | {"type": "gaussian_dist", "x": name, "mean": f"nom_{name}", "sigma": sigma}

    def _functions(self, constrained: list[Parameter]) -> list[Json]:
        functions: list[Json] = [
            {
                "name": self._variable(name),
                "type": "generic_function",
                "expression": to_tformula(formula, self._variable),
            }
            for name, formula in self.p.formulas.items()
        ]
        for index in (each.components.start for each in constrained):
            if tau := float(self.p.tau[index]):
                name = self.variables[index]
                product = {"type": "product", "factors": [name, tau]}
                functions.append({"name": f"{name}_poisMean"} | product)
        return functions

    def _observables(self) -> dict[str, int]:
        """Return ROOT's global observables, our auxiliary data, with their positions."""
        has_one = self.widths > 0
        for each in filter(self._has_own_constraint, self.p.by_name.values()):
            has_one[each.components] = True
        return {f"nom_{self.variables[i]}": int(i) for i in np.flatnonzero(has_one)}

    def _values(self) -> list[Json]:
        p = self.p
        rows = zip(self.variables, p.init.tolist(), p.fixed.tolist(), p.derived, strict=True)
        values = [(name, init, fixed) for name, init, fixed, derived in rows if not derived]
        values += [(name, float(p.auxdata[i]), True) for name, i in self._observables().items()]
        values += [(each.x, each.ends["min"], False) for each in self.parametric.values()]
        return [{"name": name, "value": value, "const": fixed} for name, value, fixed in values]

    def _domains(self, analysis: str, pois: list[str]) -> list[Json]:
        p, ranges = self.p, {}
        for i in np.flatnonzero(~p.derived).tolist():
            ranges[self.variables[i]] = _range(float(p.lower[i]), float(p.upper[i]), p.init[i])
        free = [self.variables[i] for i in np.flatnonzero(~p.fixed)]
        observables = self._observables()
        # ROOT normalises a constraint within this range, so it must cut nothing off.
        for name, i in observables.items():
            reach = 20 * float(max(p.sigma[i], 1) + abs(p.auxdata[i]))
            ranges[name] = (
                {"min": 0.0, "max": UNBOUNDED} if p.tau[i] else {"min": -reach, "max": reach}
            )
        ranges |= {each.x: each.ends for each in self.parametric.values()}
        members = {
            "default_domain": list(ranges),
            f"{analysis}_nuisance_parameters": [name for name in free if name not in pois],
            f"{analysis}_global_observables": list(observables),
            f"{analysis}_parameters_of_interest": [name for name in pois if name in ranges],
        }
        return [
            {
                "name": name,
                "type": "product_domain",
                "axes": [{"name": n} | ranges[n] for n in names],
            }
            for name, names in members.items()
        ]


def _constraint_keys(word: str) -> Json:
    """Return both keys: the standard, pyhs3 and ROOT 6.34 read the first, ROOT 6.40 the second."""
    return {"constraint": word, "constraint_type": word}


def _errors(nominal: list[float], errors: list[float]) -> list[float]:
    return [error or _NO_ERROR * bool(y) for y, error in zip(nominal, errors, strict=True)]


def _range(lower: float, upper: float, start: float) -> Json:
    far = OPEN_END if abs(start) < OPEN_END / 2 else UNBOUNDED
    ends = {"min": lower, "max": upper}
    return {k: end if abs(end) < UNBOUNDED else math.copysign(far, end) for k, end in ends.items()}
