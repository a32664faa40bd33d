import importlib
import pkgutil
import typing

import helpers as h
import pytest

import histlike as hl
from histlike._util.result import Result
from histlike.present.registry import REGISTRY, plot_function, table_function


def result_classes():
    for module in pkgutil.walk_packages(hl.__path__, "histlike."):
        if not module.name.endswith(("__main__", "spey_plugin")):
            importlib.import_module(module.name)
    classes = Result.__subclasses__()
    for each in classes:
        classes += each.__subclasses__()
    own = (each for each in classes if each.__module__.startswith("histlike."))
    return [each for each in own if each is not hl.FittedResult]


def test_every_result_has_functions_that_are_written_for_it():
    classes = result_classes()
    assert {each.__name__ for each in classes} == REGISTRY.keys()
    for each in classes:
        result, has_plot = object.__new__(each), REGISTRY[each.__name__][1]
        for function in table_function(result), *([plot_function(result)] if has_plot else []):
            assert isinstance(result, typing.get_type_hints(function)["result"]), function


def test_a_result_is_shown_whichever_module_defines_its_class():
    result = hl.poisson_interval(3)
    subclass = type("Mine", (type(result),), {"__module__": "analysis"})
    assert hl.table(subclass(**vars(result))) == hl.table(result)


def test_a_result_without_a_plot_is_refused():
    with pytest.raises(hl.HistlikeError, match="no plot of a Validation"):
        hl.plot(hl.validate(h.EXAMPLES / "counting.json"))
