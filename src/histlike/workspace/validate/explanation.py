"""Explaining why a value violates a schema. This module is imported only when one does.

jsonschema finds the violations, and each message takes its remedy from the "description" in the
schema. jsonschema takes microseconds for every number, so it skips what jsonschema-rs accepts.
"""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, cast

import jsonschema_rs
from jsonschema import Draft202012Validator, ValidationError, validators

from histlike._util.errors import listing, suggestion
from histlike._util.values import Json, JsonPath, describe, is_finite
from histlike.workspace.validate.faults import ENTRY_NOUNS, LARGEST, TOO_LARGE, Fault

_TYPE_WORDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a finite number",
    "object": "an object",
    "string": "a string",
}
# Python's parser reads NaN and Infinity, which jsonschema would take for numbers. JSON has neither.
_JSON_TYPES = Draft202012Validator.TYPE_CHECKER.redefine("number", lambda _, x: is_finite(x))


class Explainer:
    """The faults of values against one schema, which has no keyword "prefixItems"."""

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._quick: dict[int, jsonschema_rs.Validator] = {}  # by the `id` of a subschema
        keywords = {"items": self._check_items, "$ref": self._check_reference}
        kind = validators.extend(Draft202012Validator, keywords, type_checker=_JSON_TYPES)
        self.validator = kind(schema)

    def faults(self, value: Json, sanitized: Json) -> Iterator[Fault]:
        """Yield the faults of a value, given also the copy that `schema.sanitized` makes."""
        for error in self.validator.iter_errors(sanitized):
            yield from self._explain(error, value)

    def _accepts(self, rule: Json, value: Json) -> bool:
        if id(rule) not in self._quick:
            context = {key: self._schema[key] for key in ("$schema", "$defs")}
            self._quick[id(rule)] = jsonschema_rs.validator_for(context | {"allOf": [rule]})
        return self._quick[id(rule)].is_valid(value)

    def _check_items(self, validator: Any, rule: Json, value: Json, _: Json) -> Iterator[Any]:
        for index, item in enumerate(value if type(value) is list else ()):
            if not self._accepts(rule, item):
                yield from validator.descend(item, rule, path=index)

    def _check_reference(self, validator: Any, name: str, value: Json, _: Json) -> Iterator[Any]:
        if not self._accepts(rule := self._definition(name), value):
            yield from validator.descend(value, rule, schema_path="$ref")

    def _definition(self, reference: str) -> Json:
        return self._schema["$defs"][reference.rpartition("/")[2]]

    def _explain(self, error: ValidationError, found: Json) -> Iterator[Fault]:
        path: JsonPath = tuple(error.absolute_path)
        try:
            found = reduce(getitem, path, found)
        except KeyError:  # A key is no text, and so the copy has another.
            found = error.instance
        *route, keyword = error.absolute_schema_path
        rule, remedy = self._follow(route)
        field = _field(path)
        inside = f" in {field}" if field else ""

        if keyword == "required":
            # There is an error for each missing key, and only its message tells which.
            key = next(key for key in rule["required"] if error.message.startswith(repr(key)))
            _, remedy = self._follow([*route, "properties", key])
            yield Fault(path, f"has no {key!r}{inside}. {remedy}")
        elif keyword == "additionalProperties":
            known, given = rule["properties"], cast(dict[str, Json], error.instance)
            for key in (key for key in given if key not in known):
                remedy = suggestion(key, known) or f" Remove it: the keys are {listing(known, 8)}."
                yield Fault(path, f"has the unknown key {key!r}{inside}.{remedy}")
        else:
            finding = f"has {describe(found)} as {field}" if field else f"is {describe(found)}"
            misspelt = keyword == "enum" and type(found) is str and len(rule["enum"]) > 1
            hint = suggestion(found, rule["enum"]) if misspelt else ""
            yield Fault(path, f"{finding}{_need(str(keyword), rule)}.{hint} {remedy}")

    def _follow(self, route: list[str | int]) -> tuple[Json, str]:
        """Return the subschema at the end of a path through the schema, and the remedy there.

        The remedy is the nearest description, which is always a noun phrase, as an instruction.
        """
        rule, description = self._schema, self._schema["description"]
        for step in route:
            rule = self._definition(rule["$ref"]) if step == "$ref" else rule[step]
            if type(rule) is dict and type(rule.get("description")) is str:
                description = rule["description"]
        return rule, f"Give {description[0].lower()}{description[1:]}"


def _field(path: JsonPath) -> str:
    """Return the end of a path, below the named entry that holds it, as in 'hi_data[2]'."""
    indices = ""
    for key in reversed(path):
        if isinstance(key, str):
            return "" if indices and key in ENTRY_NOUNS else key + indices
        indices = f"[{key}]{indices}"
    return indices


def _need(keyword: str, rule: Json) -> str:
    match keyword:
        case "type":
            return f", where {_TYPE_WORDS[rule['type']]} belongs"
        case "minimum" | "maximum" if abs(rule[keyword]) >= LARGEST:
            return f", {TOO_LARGE}"
        case "minimum":
            return ", which cannot be negative"
        case "exclusiveMinimum":
            return ", which must be positive"
    return ""
