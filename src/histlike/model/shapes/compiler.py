"""From the shapes of each channel to the parts of its block.

An argument that is a formula becomes a formula of the model that has no name. An unbinned channel
gets a hidden channel, whose bins are the variables of its `EventTerm`. So does the guard of each
density that can turn negative.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from histlike.engine.parts import Part
from histlike.engine.structs import Index
from histlike.model.shapes.records import ChannelShapes, Form, Hidden, Leaf, Term
from histlike.model.shapes.signs import may_be_negative
from histlike.workspace.formula import Formula, parse, quote_name
from histlike.workspace.parameters import Parameters
from histlike.workspace.shapes import Argument, Observable, Shape
from histlike.workspace.structure import Channel, Factor, Sample, Variations

_UNNAMED = "\1"  # No parameter or channel has a name that begins so.
_NO_VARIATIONS = Variations((), np.empty(0), np.empty(0))


def is_hidden(channel: Channel) -> bool:
    return channel.name.startswith(_UNNAMED)


class Shapes:
    """The shapes of a model. Its hidden channels are to follow its own."""

    def __init__(self, channels: Sequence[Channel], parameters: Parameters) -> None:
        self.formulas: dict[str, Formula] = {}
        self.hidden: list[Channel] = []
        self._parameters = parameters
        self._in_bins: dict[int, ChannelShapes] = {}  # by channel
        self._terms: dict[int, Hidden] = {}  # by hidden channel
        first_set = 0
        for c, channel in enumerate(channels):
            if channel.observable is None:
                continue
            spectrum = self._spectrum(channel, channel.observable)
            if spectrum.terms and channel.n_bins > 1:
                self._in_bins[c] = spectrum
            hidden = [Hidden(spectrum, c, first_set, False)] * (channel.events is not None)
            first_set += channel.n_bins * len(hidden)
            for leaf in (leaf for leaf in spectrum.leaves if leaf.needs_guard):
                alone = ChannelShapes(spectrum.edges[[0, -1]], [leaf], [Term(0, 0, 1.0, None)])
                hidden.append(Hidden(alone, c, 0, True))
            for each in hidden:
                self._terms[len(channels) + len(self.hidden)] = each
                self.hidden.append(_hidden_channel(channel, each.spectrum, each.is_guard))

    def _spectrum(self, channel: Channel, observable: Observable) -> ChannelShapes:
        leaves, terms = dict[Leaf, int](), list[Term]()
        for s, sample in enumerate(channel.samples):
            if sample.shape is None or not (sample.total or channel.events):
                continue
            switch = (sample.choice,) if sample.choice else ()
            for choice, shape in enumerate(
                sample.shape.parts.values() if switch else [sample.shape]
            ):
                for share, simple in shape.terms():
                    signed = may_be_negative(simple, observable, self._parameters)
                    leaf = Leaf(*self._form(simple, observable), switch, choice, signed)
                    density, fraction = leaves.setdefault(leaf, len(leaves)), self._named(share)
                    if isinstance(fraction, str):
                        terms.append(Term(s, density, sample.total, fraction))
                    else:
                        terms.append(Term(s, density, sample.total * fraction, None))
        return ChannelShapes(observable.edges, list(leaves), terms)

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
        self.formulas[name := _UNNAMED + argument.text] = argument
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
        if not (self._in_bins or self._terms):
            return
        from histlike.model.shapes.parts import event_term, shape_bins  # which import the kernels

        first_sample, first_bin = sample_start[channels.start], bin_start[channels.start]
        for c, spectrum in self._in_bins.items():
            if c in channels:
                inputs = input_of[[value[name] for name in spectrum.variables]]
                yield shape_bins(spectrum, sample_start[c] - first_sample, inputs)
        for c, hidden in self._terms.items():
            if c in channels:
                bins = range(*bin_start[hidden.channel : hidden.channel + 2])
                samples = range(sample_start[c] - first_sample, sample_start[c + 1] - first_sample)
                yield event_term(hidden, bins, bin_start[c] - first_bin, samples)


def _hidden_channel(channel: Channel, spectrum: ChannelShapes, is_guard: bool) -> Channel:
    """Return the channel whose rates are each density's coefficient, and then the arguments."""
    arguments = spectrum.arguments
    unit = np.eye(len(spectrum.leaves) + len(arguments))

    def times(name: str | None) -> tuple[Factor, ...]:
        return (Factor(name, "normfactor", None),) if name else ()

    samples, bare = [], Sample("", np.empty(0), _NO_VARIATIONS, _NO_VARIATIONS, ())
    for term in spectrum.terms:
        own = bare if is_guard else channel.samples[term.sample]
        nominal, factors = term.scale * unit[term.density], own.factors + times(term.fraction)
        samples.append(Sample(own.name, nominal, own.normsys, _NO_VARIATIONS, factors))
    for name, nominal in zip(arguments, unit[len(spectrum.leaves) :], strict=True):
        samples.append(Sample(name, nominal, _NO_VARIATIONS, _NO_VARIATIONS, times(name)))
    return Channel(_UNNAMED + channel.name, tuple(samples), np.zeros(len(unit)))
