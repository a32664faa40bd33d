"""The methods of a `Workspace` that return an edited one. Their work is done in `edit/`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from histlike._util.arguments import check_argument, checked
from histlike._util.errors import ArgumentError, listing, suggestion
from histlike._util.files import stem
from histlike._util.progress import shown
from histlike._util.values import one_or_many
from histlike.workspace.edit.binning import Request
from histlike.workspace.edit.blind import Part, blind, unblind
from histlike.workspace.edit.combination import are_labels, combine_all
from histlike.workspace.edit.common import Edit, sort
from histlike.workspace.edit.decorrelate import By, decorrelate
from histlike.workspace.edit.merge import merge_samples
from histlike.workspace.edit.patterns import expanded
from histlike.workspace.edit.prune import prune
from histlike.workspace.edit.rebin import rebin
from histlike.workspace.edit.rename import Names, rename
from histlike.workspace.edit.scale import scale
from histlike.workspace.edit.scheme import Correlate, Scheme
from histlike.workspace.edit.smooth import smooth
from histlike.workspace.edit.subject import Subject
from histlike.workspace.edit.symmetrize import Symmetry, symmetrize
from histlike.workspace.files import refuse_repeated_input

if TYPE_CHECKING:
    from histlike.workspace.document import Source, Workspace


class Editable(ABC):
    """The edits of a `Workspace`. Each returns a new one, whose `notes` say what was done.

    Except in `prune` and `rename`, `channels` takes names, patterns such as "SR*" and roles,
    `samples` takes names and patterns, and `modifiers` also takes the side file's groups. None
    stands for all. `histlike.compare` shows what an edit does to the results.
    """

    __slots__ = ()

    @property
    @abstractmethod
    def origin(self) -> str: ...

    @property
    @abstractmethod
    def files(self) -> tuple[Path, ...]: ...

    @abstractmethod
    def _subject(self) -> Subject: ...

    @staticmethod
    @abstractmethod
    def _loaded(source: "Source") -> "Workspace": ...

    @abstractmethod
    def _edited(
        self, edit: Edit, origin: str, *others: "Workspace", measurement: str | None = None
    ) -> "Workspace": ...

    @shown
    def blind(
        self,
        channels: Iterable[str],
        *,
        bins: Iterable[int] | None = None,
        between: tuple[float, float] | None = None,
    ) -> "Workspace":
        """Return the workspace with more counts blinded. They stay in it, and nothing uses them.

        - `channels`: names, patterns such as "SR*", or roles.
        - `bins`: the bins to blind in each of those, counted from 0. By default all.
        - `between`: a range of the observable to blind, ends included, or the bins that overlap it.
        """
        subject = self._subject()
        part = _part(subject, bins, between)
        edit = blind(subject.document, self.origin, channels, part, subject.roles)
        return self._edited(edit, self.origin)

    @shown
    def unblind(
        self,
        channels: Iterable[str] | None = None,
        *,
        bins: Iterable[int] | None = None,
        between: tuple[float, float] | None = None,
    ) -> "Workspace":
        """Return the workspace with blinded counts in use. Nothing else lifts the mark.

        - `channels`: names, patterns such as "SR*", or roles. By default every blinded channel.
        - `bins`: the bins to unblind in each of those, counted from 0. By default all.
        - `between`: a range of the observable to unblind, or the bins that lie wholly within it.
        """
        subject = self._subject()
        part = _part(subject, bins, between)
        edit = unblind(subject.document, self.origin, channels, part, subject.roles)
        return self._edited(edit, self.origin)

    @shown
    def prune(
        self,
        *,
        channels: Iterable[str] = (),
        samples: Iterable[str] = (),
        modifiers: Iterable[str] = (),
        modifier_types: Iterable[str] = (),
        measurements: Iterable[str] = (),
        below: float | None = None,
    ) -> "Workspace":
        """Return the workspace without the named parts. Its `notes` list the side effects.

        - `channels`, `samples`, `modifiers`, `modifier_types`, `measurements`: names to remove.
        - `below`: also remove each normsys and histosys that changes its sample by less than this
          fraction in every bin. `histlike.compare` shows what that does to the results.
        """
        asked = {"channel": channels, "sample": samples, "measurement": measurements}
        asked |= {"modifier": modifiers, "modifier type": modifier_types}
        edit = prune(self._subject().document, self.origin, asked, below)
        return self._edited(edit, f"{self.origin} after pruning")

    @shown
    def sort(self) -> "Workspace":
        """Return the workspace with every list ordered by name, and modifiers then by type."""
        return self._edited(sort(self._subject().document), self.origin)

    @shown
    def rename(
        self,
        *,
        channels: Names | None = None,
        samples: Names | None = None,
        modifiers: Names | None = None,
        measurements: Names | None = None,
    ) -> "Workspace":
        """Return the workspace with new names. Each option maps old names to new, all at once.

        An old name may be a pattern. Each * or ? in its new name then takes what the pattern's
        matched, as in {"ATLAS_*": "*"} or {"*": "*_2018"}.
        """
        subject, asked = self._subject(), {"channel": channels or {}, "sample": samples or {}}
        asked |= {"modifier": modifiers or {}, "measurement": measurements or {}}
        edit = rename(subject.document, self.origin, subject.presentation, asked)
        default = expanded("measurement", asked["measurement"], [subject.default])
        return self._edited(
            edit, f"{self.origin} after renaming", measurement=default.get(subject.default)
        )

    @checked
    def combine(
        self,
        *others: "Source",
        join: str = "none",
        merge_channels: bool = False,
        correlate: Correlate = None,
        separate: Iterable[str] | None = None,
        labels: Iterable[str] | None = None,
        prefix_channels: bool = False,
    ) -> "Workspace":
        """Combine this workspace, the leftmost, with others. Its `notes` list what is correlated.

        - `join`: for a channel or measurement that two have, "none" raises an error, "outer"
          needs them to agree, and "left outer" or "right outer" lets that side win.
        - `merge_channels`: unite the samples of channels that have the same name.
        - `correlate`: share only the POIs and these names, patterns or groups. A mapping such as
          {"JES": ["JET_JES", "scale_j"], "pdf*": []} also gives differing names a common one.
        - `separate`: do not share these, even if they are POIs or `correlate` selects them.
        - `labels`: a word for each workspace, which goes after the names that it does not share.
          By default the names of the files, or else 1, 2 and so on.
        - `prefix_channels`: put each workspace's label before the names of its channels.

        With `correlate`, `separate` or `prefix_channels`, the default measurements become one.
        """
        refuse_repeated_input(*others)
        loaded = [self._loaded(each) for each in others]
        every: list[Editable] = [self, *loaded]
        if labels is None:
            labels = [stem(each.files[0]) for each in every if each.files]
            if not are_labels(labels, len(every)):
                labels = [str(number) for number, _ in enumerate(every, 1)]
        has_scheme = correlate is not None or separate is not None or prefix_channels
        scheme = Scheme(correlate, separate, prefix_channels) if has_scheme else None
        subjects, words = [each._subject() for each in every], one_or_many(labels)
        edit = combine_all(subjects, words, join, merge_channels, scheme)
        origin = f"the combination of {' and '.join(each.origin for each in every)}"
        return self._edited(edit, origin, *loaded)

    @checked
    def rebin(
        self,
        channels: Iterable[str] | None = None,
        *,
        merge: int | None = None,
        edges: Iterable[float] | None = None,
        mc_precision: float | None = None,
        min_yield: float | None = None,
        samples: Iterable[str] | None = None,
        drop: Iterable[int] = (),
    ) -> "Workspace":
        """Return the workspace with fewer bins. One that holds a blinded bin is blinded.

        - `merge`: join this many neighbours.
        - `edges`: keep only these edges, and drop the bins outside them. A channel without edges
          has 0, 1, 2 and so on. The events of an unbinned channel are binned.
        - `mc_precision`, `min_yield`: join bins, from the last one down, until the background in
          each has at most this relative MC error, and at least this many events.
        - `samples`: those that count for that, if not all that no POI scales.
        - `drop`: bins to remove first, counted from 0.
        """
        given = None if edges is None else [float(each) for each in edges]
        request = Request(merge, given, mc_precision, min_yield, samples, [*map(int, drop)])
        edit = rebin(self._subject(), channels, request)
        return self._edited(edit, f"{self.origin} after rebinning")

    @checked
    def smooth(
        self,
        modifiers: Iterable[str] | None = None,
        *,
        channels: Iterable[str] | None = None,
        samples: Iterable[str] | None = None,
        bandwidth: float | None = None,
    ) -> "Workspace":
        """Return the workspace with histosys smoothed by LOWESS. Each template keeps its total.

        - `channels`, `samples`: smooth only there.
        - `bandwidth`: the distance in bins at which a neighbour's weight reaches 0. By default
          cross-validation chooses it, among those whose change the MC errors explain.
        """
        edit = smooth(self._subject(), modifiers, channels, samples, bandwidth)
        return self._edited(edit, f"{self.origin} after smoothing")

    @checked
    def symmetrize(
        self,
        modifiers: Iterable[str] | None = None,
        *,
        method: str = "average",
        channels: Iterable[str] | None = None,
        samples: Iterable[str] | None = None,
    ) -> "Workspace":
        """Return the workspace with opposite shifts on the two sides of normsys and histosys.

        - `method`: both sides move by the "average", (up − down)/2, by the "largest" shift in each
          bin, or by that of the "up" or the "down" side.
        - `channels`, `samples`: symmetrize only there.
        """
        how: Symmetry = _choice("method", method, Symmetry)
        edit = symmetrize(self._subject(), modifiers, channels, samples, how)
        return self._edited(edit, f"{self.origin} after symmetrizing")

    @checked
    def decorrelate(
        self,
        modifiers: Iterable[str],
        *,
        by: str = "channel",
        channels: Iterable[str] | None = None,
        samples: Iterable[str] | None = None,
    ) -> "Workspace":
        """Return the workspace with each of some parameters split into independent ones.

        - `by`: "channel", "sample", "bin" or "shape-norm". The parts of "JES" are then called
          "JES_SR", "JES_ttbar", "JES_SR_bin0", or "JES_shape" and "JES_norm".
        - `channels`, `samples`: split it only there. Elsewhere it stays one, under its name.
        """
        edit = decorrelate(self._subject(), modifiers, _choice("by", by, By), channels, samples)
        return self._edited(edit, f"{self.origin} after decorrelating")

    @checked
    def merge_samples(self, samples: Iterable[str], *, into: str) -> "Workspace":
        """Return the workspace with some samples replaced by their sum, in every channel.

        - `into`: the name of the sum, which may be that of one of them.
        """
        edit = merge_samples(self._subject(), samples, into)
        return self._edited(edit, f"{self.origin} after merging samples")

    @checked
    def scale(
        self,
        lumi: float = 1.0,
        *,
        systematics: Mapping[str, float] | None = None,
        mc_stat: float = 1.0,
        samples: Mapping[str, float] | None = None,
        channels: Iterable[str] | None = None,
        keep_data: bool = False,
    ) -> "Workspace":
        """Return a projection of the workspace. Relative uncertainties stay unless they are scaled.

        - `lumi`: the factor on all yields, and on the counts. Blinded counts stay blinded.
        - `systematics`: factors on the sizes of systematics, by name, pattern or group. Of several
          that select one, the last counts.
        - `mc_stat`: the factor on the relative MC errors. 0 removes them.
        - `samples`: further factors on yields, by name or pattern, as for other cross-sections.
        - `channels`: scale the yields and counts only there.
        - `keep_data`: leave the counts as they are, to correct the luminosity of the model.
        """
        edit = scale(
            self._subject(), lumi, samples or {}, systematics or {}, mc_stat, channels, keep_data
        )
        return self._edited(edit, f"{self.origin} after scaling")


def _part(
    subject: Subject, bins: Iterable[int] | None, between: tuple[float, float] | None
) -> Part:
    check_argument("between", between, tuple[float, float] | None)
    return Part(bins, between, {name: subject.edges(name) for name in subject.channels})


def _choice(option: str, value: str, choices: object) -> Any:
    if value not in (words := get_args(choices)):
        raise ArgumentError(
            f"{option} is {value!r}, but must be one of {listing(words)}.{suggestion(value, words)}"
        )
    return value
