"""Every verb that takes a workspace, through Python and as a command, with no peer."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import histlike as hl
from benchmarks.commands import measure
from benchmarks.peers import best_time, timed
from benchmarks.report import duration

TOYS = {"toys": 200, "seed": 1}


def _on_model(verb, **options):
    return lambda workspace, model: verb(model, **options)


def _report(workspace, model):
    with TemporaryDirectory() as folder:
        hl.report(workspace, Path(folder, "report.html"), workers=1)


def _first_systematic(model):
    return model.parameters.labelled(model.likelihood.systematics)[0]


# A command's words, and the same in Python. {poi} and {other} are parameters of the model.
VERBS = {
    "validate": lambda workspace, model: hl.validate(workspace.to_json()),
    "inspect": lambda workspace, model: hl.inspect(workspace),
    "sort": lambda workspace, model: workspace.sort(),
    "digest": lambda workspace, model: workspace.digest(),
    "prune -t staterror": lambda workspace, model: workspace.prune(modifier_types=["staterror"]),
    "diff workspace.json": lambda workspace, model: hl.diff(workspace, workspace),
    **{
        name: _on_model(getattr(hl, name))
        for name in ("fit", "cls", "limit", "significance", "interval", "scan", "pulls")
    },
    "contour -x {poi} -y {other}": lambda workspace, model: hl.contour(
        model, model.pois[0], _first_systematic(model)
    ),
    "impacts --workers 1": _on_model(hl.impacts, workers=1),
    **{
        name: _on_model(getattr(hl, name))
        for name in ("breakdown", "correlations", "gof", "yields", "check")
    },
    "cls --toys 200 --workers 1": _on_model(hl.cls, workers=1, **TOYS),
    "coverage --toys 200 --workers 1": _on_model(hl.coverage, workers=1, **TOYS),
    "report -o report.html --workers 1": _report,
}


def every_verb(workspaces: Mapping[str, hl.Workspace]) -> Iterator[list[str]]:
    """Yield a row for each verb: its time in Python and as a process, on each workspace."""
    with TemporaryDirectory() as scratch:
        for name, workspace in workspaces.items():
            Path(scratch, name).mkdir()
            Path(scratch, name, "workspace.json").write_text(json.dumps(workspace.to_json()))
        for words, function in VERBS.items():
            row = [f"`{words.split(' -')[0].split()[0]}`" + " with 200 toys" * ("--toys" in words)]
            for name, workspace in workspaces.items():
                model = workspace.model()
                call = partial(function, workspace, model)
                filled = words.format(poi=model.pois[0], other=_first_systematic(model))
                process = measure(f"histlike {filled} workspace.json", f"{scratch}/{name}")
                row += [duration(best_time(call, timed(call)[0])), duration(process.seconds)]
            yield row
