"""Parts of a block whose kernels are compiled, and linked, only for a model that has them.

The block calls each of its parts through a function pointer, with a task. A part does the tasks of
a yield form or those of a data term, and ignores the others.
"""

from typing import TYPE_CHECKING, Any

from histlike.engine.jit import address_of, inline
from histlike.engine.native.pointers import by_address
from histlike.engine.structs import Struct

if TYPE_CHECKING:
    from histlike.engine.evaluator import Dataset
    from histlike.engine.shapes.events import EventSet

# A yield form writes nominal yields, and adds to the gradient and to the Jacobian.
FILL_NOMINAL, ADD_GRADIENT, ADD_JACOBIAN = range(3)
# A data term returns its value, writes its `Rows`, and whitens its rows of the Jacobian.
DATA_VALUE, FILL_RESIDUALS, WHITEN = range(3, 6)
# Either adds what Gauss-Newton lacks to the Hessian, to which its transpose is then added.
ADD_HALF_HESSIAN = 6
# A yield form that completes the others changes the rates, which it finds in `by_row`. It may also
# prepare what the gradient and the kinks read.
FINISH_RATES, BEGIN_GRADIENT, BEFORE_KINKS = range(7, 10)


class PartState(Struct):
    """The buffers of a part."""

    def load(self, data: "Dataset | None") -> None:
        """Take what the part needs from a dataset. Without data, nothing is fitted."""

    def expected_events(self) -> list["EventSet"]:
        """Return the Asimov data that the part adds, for the point that was last evaluated."""
        return []


class Link(Struct):
    """A `routine` of (state, block, task, first sample, stop sample), and its first argument."""

    function: int
    state: PartState


class Part(Struct):
    """The tables of a part."""

    def link(self, n_shared: int) -> Link:
        """Return new buffers, in a block with so many shared parameters, and their routine."""
        raise NotImplementedError

    def offset(self, data: "Dataset") -> float:
        """Return the constant that the part's value leaves out of −ln L."""
        return 0.0


def linked(routine: Any, state: PartState) -> Link:
    return Link(address_of(routine), state)


@by_address
def _run_at(function: int, state: Any, block: Any, task: int, first: int, stop: int) -> float:
    raise NotImplementedError


@inline
def run_parts(block: Any, task: int, first: int = 0, stop: int = 0) -> float:
    """Have each part of a `BlockState` do a task, and return the sum of their values."""
    total = 0.0
    for number in range(len(block.links)):
        link = block.links[number]
        total += _run_at(link.function, link.state, block, task, first, stop)
    return total
