"""What it costs to fit a model whose free factors have become 20 formulas."""

from collections.abc import Iterator, Mapping
from functools import partial

import histlike as hl
from benchmarks.peers import best_time, timed
from benchmarks.report import duration

MODELS = ("1Lbb/700_250", "4top/workspace", "sbottom/600_280_150", "ttbar/workspace")


def reparameterised(workspace: hl.Workspace) -> hl.Workspace:
    """Make each factor that fits above 0 a squared coupling, and add ratios up to 20 formulas."""
    model = workspace.model()
    fit, factors = hl.fit(model), model.parameters.labelled(~model.parameters.constrained)
    names = [name for name in factors if fit[name] > 0]
    formulas = {name: f"k{i}**2" for i, name in enumerate(names)}
    for j in range(20 - len(names)):
        formulas[f"ratio{j}"] = f"{names[j % len(names)]} / (0.75*k{j % len(names)}**2 + 0.25)"
    document = workspace.to_json() | {"version": "histlike-1"}
    config = document["measurements"][0]["config"]
    config["expressions"] = formulas
    config["parameters"] = [each for each in config["parameters"] if each["name"] not in names] + [
        {"name": f"k{i}", "inits": [1], "bounds": [[0, 10]]} for i in range(len(names))
    ]
    return hl.load(document)


def cost_of_formulas(workspaces: Mapping[str, hl.Workspace]) -> Iterator[list[str]]:
    for name in filter(workspaces.__contains__, MODELS):
        both = workspaces[name], reparameterised(workspaces[name])
        calls = [partial(hl.fit, each.model()) for each in both]
        if abs(calls[0]().twice_nll - calls[1]().twice_nll) > 1e-3:
            raise SystemExit(f"With formulas, {name} has another minimum.")
        plain, extended = (best_time(call, timed(call)[0]) for call in calls)
        yield [name, duration(plain), duration(extended), f"{extended / plain:.2f}"]
