"""A workspace's background shape at each order of its family of functions."""

from histlike._util.errors import HistlikeError, listing
from histlike._util.values import Json, unused_name
from histlike.workspace.document import Workspace, with_shape
from histlike.workspace.formula import quote_name
from histlike.workspace.shapes import Observable
from histlike.workspace.structure import Channel, Sample

FAMILIES = ("bernstein", "chebyshev", "exponential", "power")
MAX_ORDER = 20
_REACH = 1000.0  # The coefficients are bounded this far out, where no fit is likely to end.


def by_order(workspace: Workspace, sample: str | None, max_order: int) -> dict[str, Workspace]:
    """Return the workspace with one sample's shape at each order from 0, by a name for that."""
    if not 1 <= max_order <= MAX_ORDER:
        raise HistlikeError(f"The highest order is {max_order}. Give one from 1 to {MAX_ORDER}.")
    owner, varied = _varied(workspace, sample)
    assert varied.shape is not None
    assert owner.observable is not None
    taken = {*workspace.measurement().parameters.by_name, owner.observable.name}
    names = [unused_name(f"{varied.name}_c{k + 1}", taken.__contains__) for k in range(max_order)]
    kind, found = varied.shape.type, {}
    start = {"inits": [float(kind == "bernstein")], "bounds": [[-_REACH, _REACH]]}
    for order in range(max_order + 1):
        shape = _shape(kind, names[:order], owner.observable)
        settings = [{"name": name} | start for name in names[:order]]
        found[f"order {order}"] = with_shape(workspace, owner.name, varied.name, shape, settings)
    return found


def _varied(workspace: Workspace, sample: str | None) -> tuple[Channel, Sample]:
    signal = workspace.measurement().signal_factors
    found = {
        f"{owner.name}/{each.name}": (owner, each)
        for owner in workspace.channels
        for each in owner.samples
        if each.shape and each.shape.type in FAMILIES
        if sample in (each.name, f"{owner.name}/{each.name}")
        or not (sample or signal & {factor.name for factor in each.factors})
    }
    if len(found) > 1:
        raise HistlikeError(
            f"The order of {listing(found)} could be varied. Choose one with --sample, or sample=."
        )
    if not found:
        which = f" {sample!r}" if sample else ""
        raise HistlikeError(
            f"{workspace.origin} has no background sample{which} with a shape of the types "
            f"{listing(FAMILIES)}. For another function, give a workspace for each order."
        )
    return next(iter(found.values()))


def _shape(kind: str, names: list[str], observable: Observable) -> Json:
    coefficients = list(map(quote_name, names))
    if kind == "bernstein":
        return {"type": kind, "coefficients": [1, *coefficients]}
    if kind == "chebyshev" or not names:
        return {"type": "chebyshev", "coefficients": coefficients}
    x, low, high = quote_name(observable.name), observable.low, observable.high
    scaled = f"(2*({x} - {low!r})/({high!r} - {low!r}) - 1)"
    if kind == "power":
        scaled = f"(2*log({x}/{low!r})/log({high!r}/{low!r}) - 1)"
    exponent = " + ".join(f"{c}*{scaled}**{k}" for k, c in enumerate(coefficients, start=1))
    return {"type": "formula", "density": f"exp({exponent})"}
