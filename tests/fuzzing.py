"""The search for damaged input that gives neither a sound result nor a `HistlikeError`.

HISTLIKE_FUZZ=50 searches 50 times as long, and then also reports an attempt that is slow.
"""

import json
import math
import time
from pathlib import Path
from random import Random

import pytest
from mutations import EFFORT

import histlike as hl

_SLOW_SECONDS = 3 if EFFORT > 1 else math.inf


def search(attempt, count):
    """Report a seed for each kind of fault. Some damage must pass, and some must be refused."""
    faults, outcomes = {}, set()
    for seed in range(count * EFFORT):
        started = time.process_time()
        try:
            attempt(Random(seed))
            outcomes.add("passed")
        except hl.HistlikeError as error:
            outcomes.add("refused")
            if len(max(str(error).split("\n"), key=len)) > 5000 or not str(error).strip():
                faults.setdefault("a message that nobody can read", f"seed {seed}: {error!r:.200}")
        except Exception as error:
            place = pytest.ExceptionInfo.from_exception(error).traceback
            ours = [each for each in place if "histlike" in Path(each.path).parts] or place
            where = f"{type(error).__name__} at {Path(ours[-1].path).name}:{ours[-1].lineno + 1}"
            faults.setdefault(where, f"seed {seed}: {error!r:.160}")
        if seed and (seconds := time.process_time() - started) > _SLOW_SECONDS:
            faults[f"{seconds:.1f} s"] = f"seed {seed}"
    assert not faults, "\n".join(f"{where}, {what}" for where, what in faults.items())
    assert outcomes == {"passed", "refused"}


def shown(result):
    """Return a result, once it has given strict JSON and a table."""
    json.dumps(result.to_json(), allow_nan=False)
    str(result)
    return result


def fitted(workspace):
    """Return a fit, whose −2 ln L must be finite."""
    result = shown(hl.fit(workspace.model()))
    assert math.isfinite(result.twice_nll)
    return result
