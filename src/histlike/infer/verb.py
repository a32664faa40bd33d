"""What every verb does before and after its own work."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from histlike._util.arguments import checked, shared_keywords
from histlike._util.blas import serial_blas
from histlike._util.errors import ArgumentError
from histlike.infer.options import FitKeywords, ToyKeywords
from histlike.infer.problem import Problem
from histlike.infer.result import FittedResult
from histlike.model.model import Model
from histlike.workspace.document import Workspace

_P = ParamSpec("_P")
_R = TypeVar("_R", bound=FittedResult)


def as_model(source: Model | Workspace) -> Model:
    """Return a model as it is, or compile a workspace's default measurement."""
    if not isinstance(source, Model | Workspace):
        raise ArgumentError(
            f"Expected a Model or a Workspace, as from histlike.load, but found {source!r:.60}."
        )
    return source if isinstance(source, Model) else source.model()


def within(problem: Problem, public: Callable[..., _R], *args: Any, **kwargs: Any) -> _R:
    """Do the work of a verb on a problem that is set up, and which takes its warnings.

    The verb must make all its fits through that problem, and not by passing its options on.
    """
    result: _R = inspect.unwrap(public)(problem, *args, **kwargs)
    return result


def verb(
    work: Callable[Concatenate[Problem, _P], _R],
) -> Callable[Concatenate[Model | Workspace, _P], _R]:
    """Turn a function of a `Problem` into a public function of a model or a workspace.

    The public function checks its arguments, and sets the problem up with the shared options
    that `work` declares as `**options`. It adds the problem's warnings and minimiser to the result.
    """
    keywords, signature = shared_keywords(work), inspect.signature(work)

    @wraps(work)
    def call(model: Model | Workspace, *args: Any, **kwargs: Any) -> _R:
        with serial_blas:
            shared = {name: kwargs[name] for name in keywords.__annotations__ if name in kwargs}
            problem = Problem(as_model(model), shared)
            result = work(problem, *args, **kwargs)
        return problem.completed(result)

    first, *rest = signature.parameters.values()
    first = first.replace(name="model", annotation="Model | Workspace")
    call.__signature__ = signature.replace(parameters=[first, *rest])  # type: ignore[attr-defined]
    documented = work, *([ToyKeywords] if keywords is ToyKeywords else []), FitKeywords
    call.__doc__ = "\n\n".join(inspect.cleandoc(each.__doc__ or "") for each in documented)
    return cast("Callable[Concatenate[Model | Workspace, _P], _R]", checked(call))
