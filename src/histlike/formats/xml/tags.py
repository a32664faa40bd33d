"""The elements of HistFactory XML, each of which knows its place for a complaint."""

import math
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from histlike._util.errors import WorkspaceError, listing

_CONSTRAINTS = {"Gaussian": "Gauss", "Gauss": "Gauss", "Poisson": "Poisson", "Pois": "Poisson"}


class Tag:
    """An element whose complaints say where it is."""

    def __init__(self, element: Element, where: str) -> None:
        self.element, self.tag = element, element.tag
        self.words = (element.text or "").split()
        name = f' Name="{element.get("Name")}"' if "Name" in element.attrib else ""
        self.where = f"{where} <{element.tag}{name}>"

    def validation_error(self, complaint: str) -> WorkspaceError:
        return WorkspaceError(f"{self.where} {complaint}")

    def children(self, *known: str) -> list["Tag"]:
        children = [Tag(child, self.where) for child in self.element]
        for child in children:
            if child.tag not in known:
                raise child.validation_error(f"is not supported here. Expected {listing(known)}.")
        return children

    def all(self, tag: str) -> list["Tag"]:
        return [Tag(child, self.where) for child in self.element.findall(tag)]

    def text(self, key: str, default: str | None = None) -> str:
        if (value := self.element.get(key, default)) is None:
            raise self.validation_error(f"has no {key}. Add that attribute.")
        return value

    def number(self, key: str, default: str | None = None) -> float:
        return self.parsed(self.text(key, default), key)

    def parsed(self, text: str, key: str) -> float:
        try:
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        raise self.validation_error(f"has {text!r} in {key}. Give a finite number such as 1.05.")

    def flag(self, key: str, default: bool) -> bool:
        if (word := self.text(key, str(default)).lower()) not in ("true", "false"):
            raise self.validation_error(f"has {key}={word!r}. Give True or False.")
        return word == "true"

    def constraint(self, default: str) -> str:
        if (word := self.text("ConstraintType", default)) not in _CONSTRAINTS:
            raise self.validation_error(
                f"has the ConstraintType {word!r}. Give Gaussian or Poisson."
            )
        return _CONSTRAINTS[word]


def parse_xml(content: bytes, origin: str, root: str) -> Element:
    try:
        element = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise WorkspaceError(f"Cannot read {origin} as XML: {error}.") from None
    if element.tag != root:
        raise WorkspaceError(f"{origin} holds a <{element.tag}>. Name the file with the <{root}>.")
    return element
