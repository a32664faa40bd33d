"""Terms as samples of their own, for the programs that have no terms."""

from histlike._util.errors import HistlikeError, listing
from histlike.formats.equivalence import compare_likelihoods
from histlike.workspace.document import Workspace, without_terms


def as_samples(workspace: Workspace, by_sign: bool) -> tuple[Workspace, list[str]]:
    """Return the same likelihood without terms, and a note if there were any."""
    names = {s.name: None for each in workspace.channels for s in each.samples if s.terms.names}
    if not names:
        return workspace, []
    clips = any(channel.clip_samples for channel in workspace.channels)
    opening = f"The terms of {listing(names)} cannot be written as samples of their own."
    samples = (sample for channel in workspace.channels for sample in channel.samples)
    if any(each.terms.names and each.counted.names for each in samples):
        raise HistlikeError(f"{opening} No two can share a poisson_staterror. Keep it as JSON.")
    expanded = without_terms(workspace, by_sign or clips)
    for name in workspace.measurement_names:
        before, after = workspace.model(name), expanded.model(name)
        labels = {label: label for label in before.labels}
        if changes := compare_likelihoods(before, after, labels).changes:
            raise HistlikeError(f"{opening} {' '.join(changes)} Keep this workspace as JSON.")
    return expanded, [f"Each term of {listing(names)} is written as a sample of its own."]
