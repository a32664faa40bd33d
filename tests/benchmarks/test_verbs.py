"""The benchmark of every verb."""

import pytest
import typer

from histlike.cli.app import app

pytest.importorskip("tabulate")
pytest.importorskip("uproot")
from benchmarks import verbs
from benchmarks.every_verb import VERBS

UNTIMED = {"fetch", "compile"}  # They wait for the network, and for the compiler.


def test_every_command_is_timed():
    timed = {verb.words.split()[0] for verb in VERBS.values() if verb.words}
    assert set(typer.main.get_command(app).commands) - UNTIMED == timed


def test_each_kind_has_a_time_and_a_growth_for_both_ways():
    words = "--verbs inspect --directions bins --ways python command"
    tables = list(verbs.tables(verbs.arguments(words.split())))
    assert len(tables) == len(verbs.KINDS)
    for text in tables:
        name, python, command, growth, _ = text.splitlines()[-1].strip("|").split("|")
        assert (name.strip(), python.strip()[-1], command.strip()[-1]) == ("inspect", "s", "s")
        assert all(float(each) > 0 for each in growth.split("/"))
