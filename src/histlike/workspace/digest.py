"""The hash by which a patchset names its background workspace."""

import hashlib
import json

from histlike.errors import HistlikeError, suggestion
from histlike.workspace.values import Json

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
