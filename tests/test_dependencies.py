"""The dependencies that pyproject.toml declares."""

import ast
import os
import re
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


def test_every_library_that_a_test_may_skip_without_is_installed_for_the_tests():
    """Otherwise that test would never run."""
    wanted = {canonicalize_name(Requirement(line).name) for line in OPTIONAL + EXTRAS["test"]}
    wanted |= {canonicalize_name(each.name) for each in REQUIREMENTS}
    for file in (h.REPOSITORY / "tests").rglob("*.py"):
        for package in re.findall(r'importorskip\(\s*"(\w+)', file.read_text(encoding="utf-8")):
            assert canonicalize_name(package) in wanted, file


def test_a_missing_reference_file_fails_a_test_unless_all_are_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(h, "SHARED", tmp_path / "shared")
    with pytest.raises(pytest.skip.Exception):
        h.published("model.json")
    h.SHARED.mkdir()
    with pytest.raises(BaseException, match=r"has no published/model\.json") as caught:
        h.published("model.json")
    assert caught.type is pytest.fail.Exception
