"""The reference of the Python interface as MyST Markdown, from the docstrings."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import histlike as hl
from histlike import build
from histlike.infer.options import FitKeywords, ToyKeywords

# The heading for the functions of each package. The first prefix that fits a module counts.
TOPICS = {
    "histlike.workspace": "Workspaces",
    "histlike.infer.hypotest": "Limits and significance",
    "histlike.infer.measure": "Fits and measurements",
    "histlike.infer": "Reviews, toys and other intervals",
    "histlike.searches": "Searches",
    "histlike.publishing": "Publishing",
    "histlike.present": "Plots, tables and the report",
    "histlike.formats": "Other formats",
    "histlike.engine": "Installation",
}
MAIN_CLASSES = (hl.Workspace, hl.Model, hl.Release, hl.Patchset)
# Most verbs end their docstrings with these lists of options, which the page gives once.
SHARED = {"options-of-the-fit": FitKeywords, "options-of-toys": ToyKeywords}

Attribute = tuple[str, str, str]  # its name, its type and its meaning

_DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
_FIELD = re.compile(r"^((?:    # .*\n)*)    (\w+): (.*?)(?: = .*?)?(?:  # (.*))?$", re.MULTILINE)


def functions() -> str:
    """Return the functions by topic, and the options that they share."""
    topics = defaultdict(list)
    for name, each in _public(hl):
        if inspect.isfunction(each):
            prefix = next(prefix for prefix in TOPICS if each.__module__.startswith(prefix))
            topics[prefix].append(_function("function", name, each))
    parts = [_module("histlike")]
    for prefix, title in TOPICS.items():
        parts += [f"## {title}", *topics[prefix]]
    for label, keywords in SHARED.items():
        title = label.replace("-", " ").capitalize()
        parts.append(f"({label})=\n## {title}\n\n{inspect.getdoc(keywords)}")
    return "\n\n".join(parts)


def classes() -> str:
    return "\n\n".join([_module("histlike"), *map(_class, MAIN_CLASSES)])


def builder() -> str:
    entries = [
        _class(each) if inspect.isclass(each) else _function("function", name, each)
        for name, each in _public(build)
    ]
    return "\n\n".join([_module("histlike.build"), *entries])


def results() -> str:
    """Return the types of results, those of their entries, and the errors."""
    groups = {"Results": [], "Their entries": [], "Errors": []}
    for _, each in sorted(_types().items()):
        if each not in MAIN_CLASSES:
            title = "Results" if issubclass(each, hl.Result) else "Their entries"
            groups["Errors" if issubclass(each, Exception) else title].append(_class(each))
    sections = ("\n\n".join([f"## {title}", *entries]) for title, entries in groups.items())
    return "\n\n".join([_module("histlike"), *sections])


@functools.cache
def _types() -> dict[str, type]:
    """Return the public classes by name, and those of the fields of results."""
    public = {name: each for name, each in _public(hl) if inspect.isclass(each)}
    entries = {}
    for result in (each for each in public.values() if issubclass(each, hl.Result)):
        names = vars(inspect.getmodule(result))
        for _, hint, _ in _fields(result, _field_names(result)):
            found = filter(inspect.isclass, map(names.get, re.findall(r"\w+", hint)))
            entries |= {each.__name__: each for each in found if _field_names(each)}
    return entries | public


def _public(module: Any) -> list[tuple[str, Any]]:
    return [(name, getattr(module, name)) for name in sorted(module.__all__, key=str.lower)]


def _module(name: str) -> str:
    return f"```{{py:currentmodule}} {name}\n```"


def _directive(kind: str, signature: str, body: str, depth: int = 4) -> str:
    """Return a directive. One that holds others needs a longer fence than they have."""
    return f"{'`' * depth}{{py:{kind}}} {signature}\n\n{body}\n{'`' * depth}"


def _markdown(docstring: str | None) -> str:
    text = docstring or ""
    for label, keywords in SHARED.items():
        link = f"It takes the [{label.replace('-', ' ')}](#{label})."
        text = text.replace(inspect.getdoc(keywords), link)
    text = text.replace("(#options-of-toys).\n\nIt takes", "(#options-of-toys) and")
    # Docstrings have no emphasis, so a star outside code belongs to a pattern or a formula.
    pieces = re.split(rf"({_DOCTEST.pattern}|`[^`]*`)", text, flags=re.MULTILINE)
    pieces[::2] = [re.sub(r"([*<])", r"\\\1", each) for each in pieces[::2]]
    return _DOCTEST.sub(r"```pycon\n\g<0>\n```", "".join(pieces))


def _function(kind: str, name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty, name="options" if each.name == "_" else each.name)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    returned = getattr(signature.return_annotation, "__name__", signature.return_annotation)
    arrow = f" -> {returned}" if returned in hl.__all__ else ""
    call = f"{name}{inspect.Signature(parameters)}{arrow}"
    return _directive(kind, call, _markdown(inspect.getdoc(function)))


def _class(kind: type) -> str:
    docstring = inspect.cleandoc(kind.__doc__ or "")
    if docstring.startswith(f"{kind.__name__}("):  # written by dataclass or NamedTuple
        docstring = ""
    bases = [each for each in kind.__mro__[1:] if each.__name__ in hl.__all__]
    parts = [_markdown(docstring)]
    if bases:
        parts.append(f"It is a kind of {{py:class}}`{bases[0].__name__}`.")
    inherited = {name for base in bases for name in (*dir(base), *_field_names(base))}
    fields = [name for name in _field_names(kind) if name not in inherited]
    members = _members(kind, {*inherited, *fields})
    attributes = [*_fields(kind, fields), *_properties(members)]
    parts.append("\n".join(_attribute(*each) for each in attributes))
    for name, each in members.items():
        if inspect.isfunction(each) and inspect.getdoc(each):
            parts.append(_function("method", name, each))
    return _directive("class", kind.__name__, "\n\n".join(parts), depth=5)


def _field_names(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind) if not each.name.startswith("_")]
    return list(getattr(kind, "_fields", ()))


def _own_classes(kind: type) -> list[type]:
    return [each for each in kind.__mro__ if each.__module__.startswith("histlike")]


def _fields(kind: type, names: list[str]) -> Iterator[Attribute]:
    """Yield each field with the type and the comment that it has in the source."""
    source = "".join(textwrap.dedent(inspect.getsource(each)) for each in _own_classes(kind)[::-1])
    found = {name: (hint, beside or above) for above, name, hint, beside in _FIELD.findall(source)}
    for name in names:
        hint, comment = found[name]
        yield name, hint, comment.replace("    # ", "")


def _members(kind: type, skipped: set[str]) -> dict[str, Any]:
    members = {name: each for base in _own_classes(kind)[::-1] for name, each in vars(base).items()}
    return {name: members[name] for name in sorted({*members} - skipped) if name[0] != "_"}


def _properties(members: dict[str, Any]) -> Iterator[Attribute]:
    for name, each in members.items():
        if isinstance(each, property | functools.cached_property):
            source = inspect.getsource(each.fget if isinstance(each, property) else each.func)
            yield name, re.search(r'-> "?(.*?)"?:', source)[1], inspect.getdoc(each) or ""


def _attribute(name: str, hint: str, meaning: str) -> str:
    """Return an item of a list, in which public types are links."""
    words = (
        f"{{py:class}}`{word}`" if word in _types() else re.sub(r"([][_])", r"\\\1", word)
        for word in re.split(r"(\w+)", hint)
    )
    item = f"- **`{name}`** ({''.join(words)})"
    return f"{item}: {' '.join(_markdown(meaning).split())}" if meaning else item
