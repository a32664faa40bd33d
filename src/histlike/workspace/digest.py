"""The digest of a workspace, by which a patchset identifies its background."""

import hashlib
import json

from histlike._util.errors import HistlikeError, suggestion
from histlike._util.values import Json
from histlike.workspace.marks import MARKS, marks_of, mask_counts, without_marks
from histlike.workspace.validate.schema import with_version

# The SHAKE functions have no length of their own.
ALGORITHMS = tuple(sorted(hashlib.algorithms_guaranteed - {"shake_128", "shake_256"}))


def digest(document: Json, algorithm: str = "sha256") -> str:
    """Return the hexadecimal hash of a JSON document, as pyhf computes it.

    White space and the order of keys do not count. The order of lists does, and 1 differs from 1.0.

    >>> digest({"b": 1, "a": 2}, "md5") == digest({"a": 2, "b": 1}, "md5")
    True
    """
    if algorithm not in ALGORITHMS:
        raise HistlikeError(
            f"There is no hash algorithm {algorithm!r}, only {', '.join(ALGORITHMS)}."
            f"{suggestion(str(algorithm), ALGORITHMS)}"
        )
    text = json.dumps(document, sort_keys=True, ensure_ascii=False)
    # JSON can spell half a surrogate pair, which strict UTF-8 refuses.
    data = text.encode("utf-8", "surrogatepass")
    return hashlib.new(algorithm, data, usedforsecurity=False).hexdigest()


def workspace_digest(document: Json, algorithm: str) -> str:
    """Return the hash of a workspace without its marks, and with null for each blinded count.

    A hash of the counts would give them away to anyone who tries a few small numbers.
    """
    if any(marks_of(document)):
        document = with_version(without_marks(mask_counts(document)))
    return digest(document, algorithm)


def has_digest(document: Json, algorithm: str, declared: str) -> bool:
    """Tell whether a workspace has a declared hash, now or before it was given its marks."""
    if workspace_digest(document, algorithm) == declared.lower():
        return True
    subsets = (MARKS, (), *zip(MARKS)) if any(marks_of(document)) else ()
    earlier = (without_marks(document, keys) for keys in subsets)
    return any(
        digest(v, algorithm) == declared.lower() for e in earlier for v in (with_version(e), e)
    )
