"""The HTML file, which holds its style, its scripts and its data."""

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

import histlike
from histlike.present.latex import escaped
from histlike.present.page.values import plain

# These share one scope. Each may use those before it as it loads, and any other afterwards.
_SCRIPTS = (
    *("dom", "numbers", "data", "export", "table"),
    *("chart", "profiles", "rows", "stacks", "templates"),
    *("parameter", "region", "comparison", "questions", "evidence", "search", "main"),
)
_COMPACT: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}


def document(data: dict[str, Any], **texts: Any) -> str:
    """Return the page. `texts` are what the template shows without any script."""
    script = "\n".join(['"use strict";', *(_asset(f"scripts/{name}.js") for name in _SCRIPTS)])
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = _COMPACT
    # The scripts write LaTeX by the rules of `histlike.table`, one character at a time.
    characters = sorted(set(json.dumps(data, **_COMPACT) + script))
    latex = {each: own for each in characters if (own := escaped(each)) != each}
    return environment.from_string(_asset("report.html.jinja")).render(
        plain(texts),
        attention=data["attention"],
        pseudo_data=data["pseudoData"],
        data=data | {"latex": latex},
        version=histlike.__version__,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        # The page allows this one script and no other.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
