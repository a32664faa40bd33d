"""The dependencies that pyproject.toml declares."""

import ast
import os
import sys
import tomllib
from importlib import metadata

import helpers as h
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECT = tomllib.loads((h.REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
OPTIONAL = [line for extra in sorted(Requirement(*EXTRAS["all"]).extras) for line in EXTRAS[extra]]
REQUIREMENTS = [
    each for each in map(Requirement, PROJECT["dependencies"] + OPTIONAL) if each.name != "histlike"
]


def imported_packages():
    for file in (h.REPOSITORY / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_every_imported_library_is_declared():
    declared = {canonicalize_name(each.name) for each in REQUIREMENTS}
    providers = metadata.packages_distributions()
    for package in set(imported_packages()) - sys.stdlib_module_names - {"histlike"}:
        assert declared & set(map(canonicalize_name, providers.get(package, [package]))), package


def test_each_library_has_a_lower_bound_and_no_upper_bound():
    for requirement in REQUIREMENTS:
        assert [bound.operator for bound in requirement.specifier] == [">="], requirement


@pytest.mark.skipif("HISTLIKE_LOWEST" not in os.environ, reason="for `make test-lowest`")
def test_the_installed_versions_are_the_lower_bounds():
    """The resolver silently takes a later version if a bound conflicts with another library's."""
    bounds = {r.name: Version(bound.version) for r in REQUIREMENTS for bound in r.specifier}
    assert {name: Version(metadata.version(name)) for name in bounds} == bounds
