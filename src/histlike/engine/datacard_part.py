"""The part that runs `templates` and `additions`. Other models never compile their kernels."""

from functools import cache

from histlike.engine import additions, parts, templates
from histlike.engine.jit import routine
from histlike.engine.linalg import fill
from histlike.engine.state import BlockState


class DatacardPart(parts.Part):
    """It has no tables or buffers of its own, because `kinks` and `Evaluator` read them too."""

    def link(self, n_shared: int) -> parts.Link:
        return _link()


@cache
def _link() -> parts.Link:
    return parts.linked(_run, parts.PartState())


@routine
def _run(state: parts.PartState, block: BlockState, task: int, first: int, stop: int) -> float:
    if task == parts.FINISH_RATES:
        templates.reshape_templates(block)
        rates, cells = block.by_row, block.model.cells
        fill(rates, 0.0)
        for c in range(len(cells.bin)):
            rates[cells.bin[c]] += block.cell[c]
        additions.add_to_rates(block, rates)
    if task == parts.BEGIN_GRADIENT:
        additions.pull_back_additions(block)
    if task == parts.BEGIN_GRADIENT or task == parts.BEFORE_KINKS:
        templates.fill_mean_residuals(block)
    if task == parts.ADD_JACOBIAN:
        templates.add_template_slopes(block, first, stop)
        additions.add_addition_slopes(block, first, stop)
    if task == parts.ADD_HALF_HESSIAN:
        templates.add_template_products(block)
        additions.add_addition_products(block)
    return 0.0
