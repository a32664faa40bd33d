"""New names from patterns, such as "ATLAS_*" to "*"."""

import re
from collections.abc import Collection, Mapping

from histlike._util.errors import WorkspaceError

_WILDCARD = re.compile(r"[*?]")


def expanded(
    noun: str, asked: Mapping[str, str], known: Collection[str], spared: Collection[str] = ()
) -> dict[str, str]:
    """Return new names by old name. Each * or ? in a new name takes what the old one's matched.

    A name that is given as it is comes before any pattern, and a pattern before later ones. No
    pattern takes a `spared` name. What matches nothing is left in, for the caller to report.

    >>> expanded("modifier", {"ATLAS_*": "*", "*": "*_18", "mu": "mu"}, ["ATLAS_JES", "mu", "k"])
    {'ATLAS_JES': 'JES', 'k': 'k_18', 'mu': 'mu'}
    """
    patterns = {
        old: new
        for old, new in asked.items()
        if old not in known and isinstance(new, str) and _WILDCARD.search(str(old))
    }
    names: dict[str, str] = {}
    for old, new in patterns.items():
        pieces = _WILDCARD.split(new)
        if len(pieces) - 1 > len(_WILDCARD.findall(old)):
            raise WorkspaceError(
                f"The new name {new!r} has more wildcards than the {noun} pattern {old!r}. "
                "Each takes the text that the pattern's matched, in order, so give at most as many."
            )
        regex = re.escape(old).replace(r"\*", "(.*)").replace(r"\?", "(.)")
        matches = (re.fullmatch(regex, name, re.DOTALL) for name in known if name not in spared)
        found = {
            match[0]: pieces[0] + "".join(map(str.__add__, match.groups(), pieces[1:]))
            for match in filter(None, matches)
        }
        names = (found or {old: new}) | names
    by_name = {old: new for old, new in asked.items() if old not in patterns}
    return {old: names[old] for old in sorted(names) if old not in by_name} | by_name
