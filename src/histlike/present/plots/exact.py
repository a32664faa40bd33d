"""The belt of an exact interval."""

from histlike.infer.exact.interval import ExactIntervalResult
from histlike.present.figure import Figure
from histlike.present.plots.belt import draw_belt
from histlike.present.plotting import draw


@draw.register
def _exact(result: ExactIntervalResult) -> Figure:
    lower, upper = result.lower, result.upper
    if lower is None or upper is None:
        return draw_belt(result.belt, [], note="The interval is empty.")
    raised = "The upper end is that of their tables." * (upper > result.pieces[-1][1])
    return draw_belt(result.belt, [(lower, upper)], note=raised)
