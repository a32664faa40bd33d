"""Converting between `pyhf.Model` and `Model`, with a check that the likelihoods agree."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from histlike._util.arguments import checked
from histlike._util.arrays import Floats, read_only
from histlike._util.errors import HistlikeError, listing, require
from histlike._util.values import Json
from histlike.formats.equivalence import NEARLY_ZERO, random_points, rates
from histlike.formats.hs3.dialect import sample_can_be_negative
from histlike.model.model import Model, new_model
from histlike.workspace.datacard_forms import datacard_forms
from histlike.workspace.document import Workspace, load
from histlike.workspace.edit.common import modifiers_of
from histlike.workspace.modifiers import CONSTRAINTS, TYPES
from histlike.workspace.parameters import Parameter, Parameters
from histlike.workspace.structure import Channel, Sample, refuse_shapes
from histlike.workspace.validate.schema import PLAIN

_ANY_LUMI = {"name": "lumi", "inits": [1], "bounds": [[0, 10]], "auxdata": [1], "sigmas": [1]}
_CHECKED_POINTS = 3


@checked
def from_pyhf(pdf: Any, data: ArrayLike) -> Model:
    """Return the model of a `pyhf.Model` and its data, with or without the auxiliary data.

    Starts, bounds, constraints and interpolation codes are those that pyhf compiled. As in every
    model, the rate of an empty bin is clipped at 0, so `clip_bin_data` may be None or 0 to 1e-6.
    """
    config = pdf.config
    _refuse_unsupported(pdf)
    counts, auxdata = np.split(_data_vector(config, data), [config.nmaindata])
    observed = {name: counts[bins] for name, bins in config.channel_slices.items()}
    workspace = _workspace(pdf.spec["channels"], observed, config.poi_name or "")
    measurement = workspace.measurement()
    if list(measurement.parameters.labels) != config.par_names:
        raise HistlikeError("The pyhf model's parameters are not those of its `spec`. Rebuild it.")
    parameters = _compiled_settings(config, measurement.parameters, auxdata)
    appliers = pdf.main_model.modifiers_appliers
    interpolated = {kind for _, kind in config.modifiers} & {"normsys", "histosys"}
    codes = {kind: appliers[kind].interpcode for kind in interpolated}
    measurement = replace(measurement, parameters=parameters, warnings=())
    model = new_model(workspace.channels, measurement, **codes)
    _check_agreement(model, pdf)
    return model


@checked
def to_pyhf(model: Model) -> tuple[Any, list[float]]:
    """Return the `pyhf.Model` and the data, auxiliary data included, as cabinetry takes them.

    pyhf needs finite bounds, so a POI with no upper bound gets pyhf's default of 10.
    Validation regions are left out, with the parameters that only they have. A model with
    blinded counts is refused, as pyhf has no way to leave them unused. If the rate of an empty bin
    can be negative, the pyhf model has `clip_bin_data=0`, which gives it the same likelihood.
    """
    refuse_shapes(model.channels, "pyhf")
    pyhf, model = require("pyhf", "pyhf"), _fitted_part(model)
    p = model.parameters
    if blinded := [channel.name for channel in model.channels if channel.blind]:
        raise HistlikeError(
            f"pyhf cannot keep the counts of {listing(blinded)} blind. Prune those channels from "
            "the workspace or, once the analysis may be unblinded, call its unblind()."
        )
    if beyond := list(_beyond_pyhf(model)):
        raise HistlikeError(
            f"pyhf cannot express {'; '.join(beyond)}. "
            "`histlike convert IN OUT --to pyhf` says what the nearest model would change."
        )
    spec = {
        "channels": [_channel(channel) for channel in model.channels],
        "parameters": [_settings(each, p) for each in p.by_name.values()],
    }
    codes = {
        "normsys": {"interpcode": model.likelihood.choices.normsys},
        "histosys": {"interpcode": model.likelihood.choices.histosys},
    }
    poi = next((name for name in model.pois if name in p.by_name), None)
    clip = 0.0 if _needs_clipping(model) else None
    try:
        pdf = pyhf.Model(
            spec, poi_name=poi, modifier_settings=codes, clip_bin_data=clip, validate=False
        )
    except (AssertionError, ValueError, pyhf.exceptions.InvalidModel) as error:
        raise HistlikeError(
            f"pyhf cannot build this model ({error!r}). It needs a staterror to be on the same "
            "samples in each channel that has it, and to have no / in its name."
        ) from None
    for name, each in p.by_name.items():
        pdf.config.param_set(name).suggested_fixed = p.fixed[each.components].tolist()
    _check_agreement(model, pdf)
    return pdf, model.data.tolist()


def _workspace(channels: list[Json], observed: Mapping[str, Floats], poi: str) -> Workspace:
    """Return a workspace with pyhf's channels. The caller replaces its parameters' settings."""
    has_lumi = any(each["type"] == "lumi" for each in modifiers_of({"channels": channels}))
    settings = {"poi": poi, "parameters": [_ANY_LUMI] * has_lumi}
    observations = [{"name": name, "data": data} for name, data in observed.items()]
    document = {"channels": channels, "observations": observations, "version": PLAIN}
    return load(document | {"measurements": [{"name": "pyhf", "config": settings}]})


def _fitted_part(model: Model) -> Model:
    """Return the model without its validation regions. Each parameter keeps its settings."""
    kept, choices = (
        [each for each in model.channels if not each.validation],
        model.likelihood.choices,
    )
    if len(kept) == len(model.channels) or model.parameters.formulas:  # Formulas are refused later.
        return model
    if not kept:
        raise HistlikeError("Every channel is a validation region, so pyhf would get none.")
    measurement = replace(model.measurement, parameters=model.parameters.without_validation()[0])
    return new_model(kept, measurement, normsys=choices.normsys, histosys=choices.histosys)


def _needs_clipping(model: Model) -> bool:
    """Tell whether a sample can be negative in a bin that has less than one event."""
    measurement = replace(model.measurement, histosys=model.likelihood.choices.histosys)
    return any(
        sample_can_be_negative(sample, empty, measurement)
        for channel in model.channels
        if (empty := np.flatnonzero(channel.observed < 1).tolist())
        for sample in channel.samples
    )


def pyhf_twice_nll(pdf: Any, theta: Floats, data: Floats) -> float:
    with np.errstate(all="ignore"):
        return -2 * float(as_array(pdf.logpdf(theta, data))[0])


def same_value(ours: float, theirs: float, pdf: Any, data: Floats) -> bool:
    """Tell whether our −2 ln L agrees with that of the pyhf model `pdf`.

    pyhf's sum of n ln ν loses digits as n grows. A `clip_bin_data` of ε adds 2ε in an empty bin,
    and a few times that in a bin of Asimov data whose count is ε.
    """
    allowed = 1e-9 * (1 + abs(ours)) + 1e-13 * float(np.abs(data).sum())
    floor = pdf.main_model.clip_bin_data or 0
    allowed += 20 * floor * np.count_nonzero(data[: pdf.config.nmaindata] <= floor)
    return bool(np.isfinite(ours) and abs(ours - theirs) <= allowed)


def as_array(tensor: Any) -> Floats:
    """Return a list, or a tensor of any of pyhf's backends, as a new array."""
    if not isinstance(tensor, np.ndarray | list | tuple):
        tensor = require("pyhf", "pyhf").tensorlib.tolist(tensor)
    return np.array(tensor, dtype=np.float64)


def _refuse_unsupported(pdf: Any) -> None:
    main = pdf.main_model
    if custom := sorted({kind for _, kind in pdf.config.modifiers} - TYPES.keys()):
        raise HistlikeError(f"histlike has no modifier type {listing(custom)}.")
    if main.clip_sample_data is not None:
        raise HistlikeError(
            "The pyhf model clips every sample, and histlike only those that have a histosys. "
            'Build it without clip_sample_data, or load a workspace that sets "clip_samples".'
        )
    if not 0 <= (main.clip_bin_data or 0) <= NEARLY_ZERO:
        raise HistlikeError(
            f"The pyhf model clips its rates at {main.clip_bin_data:g}, and histlike clips at 0. "
            f"Build it with a clip_bin_data of None, or from 0 to {NEARLY_ZERO:g}."
        )
    if pdf.batch_size is not None:
        raise HistlikeError("The pyhf model is batched. Build it without a batch_size.")


def _data_vector(config: Any, data: ArrayLike) -> Floats:
    vector, n_bins = as_array(data), config.nmaindata
    if vector.shape == (n_bins,):
        return np.concatenate([vector, config.auxdata])
    if vector.shape != (n_bins + config.nauxdata,):
        raise HistlikeError(
            f"The data have the shape {vector.shape}, but the model has {n_bins} bins and "
            f"{config.nauxdata} auxiliary data. Give the bins, or both."
        )
    return vector


def _compiled_settings(config: Any, layout: Parameters, observed: Floats) -> Parameters:
    sigma, tau, auxdata = np.zeros((3, config.npars))
    for name in config.auxdata_order:
        paramset, span = config.param_set(name), config.par_slice(name)
        if paramset.pdf_type == "poisson":
            tau[span] = paramset.factors
        else:
            sigma[span] = paramset.width()
    if np.count_nonzero((sigma > 0) | (tau > 0)) != len(observed):
        raise HistlikeError("The pyhf model has a constraint whose width is not positive.")
    auxdata[(sigma > 0) | (tau > 0)] = observed
    lower, upper = np.array(config.suggested_bounds(), dtype=np.float64).T
    arrays = {"lower": lower.copy(), "upper": upper.copy(), "sigma": sigma, "tau": tau}
    arrays |= {"auxdata": auxdata, "init": np.array(config.suggested_init(), dtype=np.float64)}
    arrays["fixed"] = np.array(config.suggested_fixed(), dtype=bool)
    frozen: dict[str, Any] = {key: read_only(array) for key, array in arrays.items()}
    return replace(layout, **frozen)


def _check_agreement(model: Model, pdf: Any) -> None:
    """Raise an error if the likelihoods differ at random points, as for a subclassed pyhf model."""
    n_bins = pdf.config.nmaindata
    for theta, counts in random_points(
        model, 1.1 * rates(model, model.nominal) + 1, _CHECKED_POINTS
    ):
        data = np.concatenate([counts, model.data[n_bins:]])
        # Without clip_bin_data, pyhf adds 2ν for an empty bin whose rate ν is negative.
        with np.errstate(all="ignore"):
            negative = np.minimum(as_array(pdf.expected_actualdata(theta)), 0).sum()
        theirs = pyhf_twice_nll(pdf, theta, data) - 2 * negative
        if not same_value(ours := model.twice_nll(theta, data=data), theirs, pdf, data):
            raise HistlikeError(
                f"At a test point pyhf has −2 ln L = {theirs:.10g} and histlike {ours:.10g}. The "
                "pyhf model may be customised or edited, or have a normsys factor of 0."
            )


def _beyond_pyhf(model: Model) -> Iterator[str]:
    p = model.parameters
    if p.expressions:
        yield f"the formulas for {listing(p.expressions)}"
    if samples := {s.name: None for c in model.channels for s in c.samples if s.terms.names}:
        yield f"the terms of {listing(samples)}"
    if gaussian := [each.name for each in model.channels if each.uncertainties is not None]:
        yield f"the Gaussian channels {listing(gaussian)}"
    clipped = [
        channel.name
        for channel in model.channels
        if channel.clip_samples and any(sample.histosys.names for sample in channel.samples)
    ]
    if clipped:
        yield f"the clipping of samples in {listing(clipped)}"
    yield from datacard_forms(model.channels, p)
    changed = [
        name
        for name, each in p.by_name.items()
        if CONSTRAINTS[p.constraint_of(name)] is not TYPES[each.types[0]].constraint
    ]
    if changed:
        yield f"the constraints of {listing(changed)}"


def _settings(parameter: Parameter, p: Parameters) -> Json:
    settings = p.settings(parameter.components)
    for bounds, init in zip(settings["bounds"], settings["inits"], strict=True):
        bounds[0] = min(-10, init) if bounds[0] == -np.inf else bounds[0]
        bounds[1] = max(10, init) if bounds[1] == np.inf else bounds[1]
    keys = set(TYPES[parameter.types[0]].settings) - {"fixed"}  # which `to_pyhf` sets bin by bin
    return {"name": parameter.name} | {key: settings[key] for key in keys}


def _channel(channel: Channel) -> Json:
    return {"name": channel.name, "samples": [_sample(sample) for sample in channel.samples]}


def _sample(sample: Sample) -> Json:
    modifiers = [
        (each.name, each.type, None if each.uncertainties is None else each.uncertainties.tolist())
        for each in sample.factors
    ]
    modifiers += [
        (name, kind, {f"hi{suffix}": hi, f"lo{suffix}": lo})  # type: ignore[misc]
        for kind, suffix, of in (
            ("normsys", "", sample.normsys),
            ("histosys", "_data", sample.histosys),
        )
        for name, hi, lo in zip(of.names, of.hi.tolist(), of.lo.tolist(), strict=True)
    ]
    return {
        "name": sample.name,
        "data": sample.nominal.tolist(),
        "modifiers": [{"name": n, "type": kind, "data": data} for n, kind, data in modifiers],
    }
