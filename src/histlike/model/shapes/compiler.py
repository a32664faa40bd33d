"""From the shapes of each channel to the parts of its block.

An argument that is a formula becomes a formula of the model that has no name. An unbinned channel
gets a hidden channel, whose bins are the variables of its `EventTerm`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike.engine.parts import Part
from histlike.engine.shapes.bins import ShapeBins
from histlike.engine.shapes.density import Density
from histlike.engine.shapes.unbinned import EventTerm
from histlike.engine.structs import Index, index
from histlike.model.shapes.library import Form, program_of
from histlike.model.tables import starts
from histlike.workspace.formula import Formula, parse, quote_name
from histlike.workspace.parameters import Parameters
from histlike.workspace.shapes import Argument, Observable, Shape
from histlike.workspace.structure import Channel, Factor, Sample, Variations

_NO_VARIATIONS = Variations((), np.empty(0), np.empty(0))


class _Leaf(NamedTuple):
    """A density. Variables are given by name."""

    form: Form
    arguments: tuple[float | str, ...]
    switch: tuple[str, ...]
    choice: int


class _Term(NamedTuple):
    sample: int  # in its channel
    density: int
    scale: float
    fraction: str | None


class _Spectrum(NamedTuple):
    """The shapes of one channel."""

    edges: Floats
    leaves: list[_Leaf]
    terms: list[_Term]

    @property
    def arguments(self) -> list[str]:
        """The variables that the densities read."""
        given = (each for leaf in self.leaves for each in (*leaf.arguments, *leaf.switch))
        return list(dict.fromkeys(each for each in given if isinstance(each, str)))

    @property
    def variables(self) -> list[str]:
        fractions = (term.fraction for term in self.terms if term.fraction)
        return list(dict.fromkeys([*self.arguments, *fractions]))


class Shapes:
    """The shapes of a model. Its hidden channels are to follow its own."""

    def __init__(self, channels: Sequence[Channel], parameters: Parameters) -> None:
        self.formulas: dict[str, Formula] = {}
        self.hidden: list[Channel] = []
        self._parameters = parameters
        self._in_bins: dict[int, _Spectrum] = {}  # by channel
        self._unbinned: dict[int, tuple[_Spectrum, int, int]] = {}  # by hidden channel
        first_set = 0
        for c, channel in enumerate(channels):
            if channel.observable is None:
                continue
            spectrum = self._spectrum(channel, channel.observable)
            if spectrum.terms and channel.n_bins > 1:
                self._in_bins[c] = spectrum
            if channel.events is not None:
                self._unbinned[len(channels) + len(self.hidden)] = spectrum, c, first_set
                self.hidden.append(_hidden_channel(channel, spectrum))
                first_set += channel.n_bins

    def _spectrum(self, channel: Channel, observable: Observable) -> _Spectrum:
        leaves, terms = dict[_Leaf, int](), list[_Term]()
        for s, sample in enumerate(channel.samples):
            if sample.shape is None or not (sample.total or channel.events):
                continue
            switch = (sample.choice,) if sample.choice else ()
            for choice, shape in enumerate(
                sample.shape.parts.values() if switch else [sample.shape]
            ):
                for share, simple in shape.terms():
                    leaf = _Leaf(*self._form(simple, observable), switch, choice)
                    density, fraction = leaves.setdefault(leaf, len(leaves)), self._named(share)
                    if isinstance(fraction, str):
                        terms.append(_Term(s, density, sample.total, fraction))
                    else:
                        terms.append(_Term(s, density, sample.total * fraction, None))
        return _Spectrum(observable.edges, list(leaves), terms)

    def _form(self, shape: Shape, observable: Observable) -> tuple[Form, tuple[float | str, ...]]:
        given = dict(shape.arguments) | {str(k): c for k, c in enumerate(shape.coefficients)}
        if shape.density is not None:
            given = {name: parse(quote_name(name)) for name in shape.names}
        arguments = tuple(map(self._named, given.values()))
        varied = tuple(k for k, each in enumerate(arguments) if isinstance(each, str))
        where = observable.low, observable.high, shape.density, observable.name
        return Form(shape.type, tuple(given), varied, *where), arguments

    def _named(self, argument: Argument) -> float | str:
        """Return a number, or else the name of the parameter or formula that gives an argument."""
        if not isinstance(argument, Formula):
            return argument
        parameter = self._parameters.by_name.get(argument.names[0])
        if len(argument.nodes) == 1 and parameter and not parameter.first_in_channel:
            return parameter.name
        self.formulas[name := f"\1{argument.text}"] = argument  # No parameter has such a name.
        return name

    def reads(self, first: int, stop: int) -> list[str]:
        """Return the variables of the bin integrals in a range of channels."""
        spectra = (each for c, each in self._in_bins.items() if first <= c < stop)
        return [name for spectrum in spectra for name in spectrum.variables]

    def parts(
        self,
        channels: range,
        sample_start: Sequence[int],
        bin_start: Sequence[int],
        value: Mapping[str, int],
        input_of: Index,
    ) -> Iterator[Part]:
        """Yield the parts of the block of some channels, whose input of each value is given."""
        first_sample, first_bin = sample_start[channels.start], bin_start[channels.start]
        for c, spectrum in self._in_bins.items():
            if c in channels:
                inputs = input_of[[value[name] for name in spectrum.variables]]
                yield self._bins(spectrum, sample_start[c] - first_sample, inputs)
        for c, (spectrum, shown, first_set) in self._unbinned.items():
            if c in channels:
                variables = [*[""] * len(spectrum.leaves), *spectrum.arguments]
                yield EventTerm(
                    edges=spectrum.edges,
                    densities=tuple(self._density(leaf, variables) for leaf in spectrum.leaves),
                    first_bin=bin_start[shown],
                    first_set=first_set,
                    first_row=bin_start[c] - first_bin,
                    first_sample=sample_start[c] - first_sample,
                    stop_sample=sample_start[c + 1] - first_sample,
                    n_variables=len(variables),
                )

    def _bins(self, spectrum: _Spectrum, first_sample: int, inputs: Index) -> ShapeBins:
        variables, terms = spectrum.variables, spectrum.terms
        samples, counts = np.unique([term.sample for term in terms], return_counts=True)
        return ShapeBins(
            edges=spectrum.edges,
            densities=tuple(self._density(leaf, variables) for leaf in spectrum.leaves),
            input=inputs,
            sample=index(first_sample + samples),
            term_start=index(starts(counts)),
            density=index([term.density for term in terms]),
            scale=np.array([term.scale for term in terms]),
            fraction=index([1 + variables.index(t.fraction) if t.fraction else 0 for t in terms]),
        )

    def _density(self, leaf: _Leaf, variables: list[str]) -> Density:
        kind = leaf.form.type
        is_signed = kind in ("formula", "chebyshev")
        is_signed |= kind == "bernstein" and any(map(self._may_be_negative, leaf.arguments))
        return Density(
            program=program_of(leaf.form),
            arguments=np.array([np.nan if isinstance(a, str) else a for a in leaf.arguments]),
            variable=index([variables.index(a) for a in leaf.arguments if isinstance(a, str)]),
            switch=index([variables.index(name) for name in leaf.switch]),
            choice=leaf.choice,
            is_signed=is_signed or kind == "bernstein",
            has_margin=is_signed and kind != "formula",
        )

    def _may_be_negative(self, argument: float | str) -> bool:
        if not isinstance(argument, str):
            return argument < 0
        if argument in self.formulas or argument in self._parameters.formulas:
            return True
        return bool(self._parameters.lower[self._parameters.index(argument)] < 0)


def _hidden_channel(channel: Channel, spectrum: _Spectrum) -> Channel:
    """Return the channel whose rates are each density's coefficient, and then the arguments."""
    arguments = spectrum.arguments
    unit = np.eye(len(spectrum.leaves) + len(arguments))

    def times(name: str | None) -> tuple[Factor, ...]:
        return (Factor(name, "normfactor", None),) if name else ()

    samples = []
    for term in spectrum.terms:
        own = channel.samples[term.sample]
        nominal, factors = term.scale * unit[term.density], own.factors + times(term.fraction)
        samples.append(Sample(own.name, nominal, own.normsys, _NO_VARIATIONS, factors))
    for name, nominal in zip(arguments, unit[len(spectrum.leaves) :], strict=True):
        samples.append(Sample(name, nominal, _NO_VARIATIONS, _NO_VARIATIONS, times(name)))
    return replace(channel, samples=tuple(samples), observed=np.zeros(len(unit)), observable=None)
