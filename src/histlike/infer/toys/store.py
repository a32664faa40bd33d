"""The files in which toys are kept, to resume a run or to pool several."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from histlike._util.errors import HistlikeError
from histlike._util.journal import Journal
from histlike._util.values import Json, member
from histlike.engine.evaluator import Dataset
from histlike.infer.toys.throw import Ensemble, Outcome, ToyGenerator

_FORMAT = "histlike-toys"
# Version 1 holds toys thrown at one hypothesis each. Version 2 may also hold weighted toys.
UNWEIGHTED, WEIGHTED = 1, 2


def header(generator: ToyGenerator, data: Dataset, blind: bool) -> dict[str, Any]:
    """Return what two runs must have in common for their toys to be pooled."""
    model = generator.model
    inputs = [
        *data[:2],
        *generator.bounds,
        generator.left_out,
        [generator.poi, blind],
        model.nominal,
    ]
    digest = hashlib.sha256(model.likelihood.fingerprint.encode())
    for numbers in inputs:
        # Single precision, as Asimov data differ in their last digits from machine to machine.
        digest.update(np.nan_to_num(np.array(numbers, dtype="<f4"), nan=-1).tobytes())
    return {"format": _FORMAT, "model": digest.hexdigest(), "sampling": generator.sampling}


def seed_of(journal: Journal, wanted: Json, purpose: str) -> int:
    """Return the seed of a file of toys, after checking that they belong to this question."""
    found, seed = journal.header, member(journal.header, "seed")
    if journal.is_new:
        problem = "there is no such file, or it is empty"
    elif member(found, "format") != _FORMAT or type(seed) is not int or seed < 0:
        problem = "it is not a file of toys"
    elif found.get("version") not in (UNWEIGHTED, WEIGHTED):
        problem = "a later histlike wrote it"
    elif found.get("model") != wanted["model"]:
        problem = "its toys are of a different model, or other data, bounds or fixed parameters"
    elif found.get("sampling") != wanted["sampling"]:
        problem = f"its sampling is {found.get('sampling')!r}, not {wanted['sampling']!r}"
    else:
        return seed
    raise HistlikeError(f"Cannot {purpose} {journal.path}: {problem}. Name another file.")


def are_weighted(journals: Sequence[Journal]) -> bool:
    """Tell whether a run that reads these files, which may be none, has weighted toys."""
    paths = {journal.header["version"]: journal.path for journal in journals}
    if len(paths) > 1:
        raise HistlikeError(
            f"Cannot pool {paths[UNWEIGHTED]} with {paths[WEIGHTED]}: the first is of version 1, "
            "whose toys have no weights. Merge the files of each version on their own."
        )
    return UNWEIGHTED not in paths


def record(ensemble: Ensemble, number: int, outcome: Outcome) -> Json:
    return {
        "ensemble": [*ensemble[:3], *ensemble.nodes],
        "batch": number,
        "toys": len(outcome.statistics),
        "retried": outcome.retried,
        "statistics": base64.b64encode(outcome.statistics.astype("<f8").tobytes()).decode(),
    }


def batches(journal: Journal) -> Iterator[tuple[Ensemble, int, Outcome]]:
    for each in journal.records:
        with suppress(ValueError, LookupError, TypeError):
            statistics = np.frombuffer(base64.b64decode(each["statistics"]), "<f8")
            outcome = Outcome(statistics.reshape(each["toys"], -1), int(each["retried"]))
            statistic, mu, hypothesis, *nodes = each["ensemble"]
            yield Ensemble(statistic, mu, hypothesis, tuple(nodes)), int(each["batch"]), outcome
