"""Fast, careful inference on HistFactory likelihoods.

>>> import histlike as hl
>>> model = hl.load("workspaces/counting.json").model()
>>> hl.limit(model).observed < 10
True
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that reading a workspace does not wait for numba.
_MODULES = {
    "errors": ("FitError", "HistlikeError", "WorkspaceError"),
    "infer.cls": ("CLsResult", "cls"),
    "infer.fit": ("FitResult", "fit"),
    "infer.limit": ("LimitResult", "limit"),
    "infer.significance": ("SignificanceResult", "significance"),
    "model.model": ("Model",),
    "workspace.document": ("Workspace", "load"),
    "workspace.summary": ("inspect", "validate"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'histlike' has no attribute {name!r}")
    return getattr(importlib.import_module(f"histlike.{_HOMES[name]}"), name)
